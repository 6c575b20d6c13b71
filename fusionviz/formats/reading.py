from fusionviz.formats.document import *  # noqa: F403  # FORWARD
