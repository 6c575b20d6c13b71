"""`streamlit run app.py` starts the explorer."""

from fusionviz.ui.page import show

show()
