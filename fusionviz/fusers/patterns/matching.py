from fusionviz.fusers.patterns.matcher import *  # noqa: F403  # FORWARD
