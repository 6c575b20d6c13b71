from fusionviz.tasks.measurement import *  # noqa: F403  # FORWARD
