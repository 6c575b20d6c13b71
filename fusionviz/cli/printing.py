from fusionviz.cli.output import *  # noqa: F403  # FORWARD
