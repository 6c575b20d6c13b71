"""The Streamlit script. It mounts the explorer, which then talks to `server` over a socket of its own.

Edits do not go through Streamlit, because a rerun takes 55 ms or more and drops the events that arrive
meanwhile.
"""

import streamlit as st

from fusionviz.ui.server import static_route

_LOADER = """
export default function ({ data }) {
  const root = new URL(location.pathname.replace(/\\/?$/, "/"), location.href);
  import(new URL(`${new TextDecoder().decode(data)}/main.js`, root)).then((main) => main.start(root));
}
"""


def show() -> None:
    st.set_page_config(page_title="fusionviz", layout="wide")
    # As bytes: for anything else Streamlit imports pandas, to look for data frames.
    st.components.v2.component("fusionviz", js=_LOADER)(data=static_route().encode())
