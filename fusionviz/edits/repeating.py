from fusionviz.edits.repeats import *  # noqa: F403  # FORWARD
