"""What the `fusionviz` command serves. Its folder goes on `sys.path`, so no module lives here."""

import streamlit as st

from fusionviz.ui import page, server

app = st.App(page.show, routes=server.routes(), lifespan=server.lifespan)
