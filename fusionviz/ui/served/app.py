"""What the `fusionviz` command serves. Its folder goes on `sys.path`, so no module lives here."""

from fusionviz.ui.page import show

show()
