"""`streamlit run app.py` starts the explorer."""

import streamlit as st

from fusionviz.ui import page, server

app = st.App(page.show, routes=server.routes(), lifespan=server.lifespan)
