from fusionviz.project.patterns import *  # noqa: F403  # FORWARD
