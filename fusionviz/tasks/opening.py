from fusionviz.tasks.loader import *  # noqa: F403  # FORWARD
