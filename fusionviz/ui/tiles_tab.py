"""The selected kernel's tile: what others would cost, and this one at work, step by step."""

import streamlit as st

from fusionviz.ir.errors import RunError
from fusionviz.ir.op_table import Family
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.explore.tile_map import tile_map_html
from fusionviz.render.export.player import step_html
from fusionviz.ui.widgets import as_text, bound
from fusionviz.workspace.session import Session

_STEP_SECONDS = 0.5


def show_tiles(session: Session) -> None:
    state, index = session.workspace.state, session.studied_kernel()
    kernel = state.cost.kernels[index]
    heat_map, player = st.columns([1, 2.4])
    if kernel.tile and not kernel.is_free and session.graph.op[kernel.ops[0]].family is not Family.OPAQUE:
        heat_map.html(tile_map_html(state.bench.model, state.entry, index))
    with player:
        _show_player(session, index)


def _show_player(session: Session, index: int) -> None:
    state, studies = session.workspace.state, session.studies
    try:
        playback = studies.playback(state, index)
    except RunError as error:
        st.info(as_text(f"{kernel_label(index)} cannot be played: {error}."))
        return
    last, was_playing = len(playback.steps) - 1, studies.is_playing

    def go_to(step: int) -> None:
        studies.tile_step, studies.is_playing = min(max(step, 0), last), False

    def toggle() -> None:
        studies.is_playing = not was_playing
        if studies.is_playing and studies.tile_step == last:
            studies.tile_step = 0

    @st.fragment(run_every=_STEP_SECONDS if was_playing else None)
    def frame() -> None:
        studies.is_playing &= studies.tile_step < last
        if studies.is_playing != was_playing:
            st.rerun()
        at = studies.tile_step = min(studies.tile_step + studies.is_playing, last)
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="player"):
            st.html(f'<div class="fv-heading">Tile player: {kernel_label(index)}</div>', width="content")
            st.button("Back", on_click=lambda: go_to(studies.tile_step - 1), disabled=at == 0)
            st.button("Pause" if was_playing else "Play", key="play", on_click=toggle, disabled=not last)
            st.button("Step", on_click=lambda: go_to(studies.tile_step + 1), disabled=at == last)
            if last:
                field = bound("tile-step", at + 1, lambda step: go_to(step - 1))
                st.slider("Step", 1, last + 1, at + 1, label_visibility="collapsed", **field)
        st.html(step_html(state.project.graph, state.cost.kernels[index], playback, at))

    with st.container(gap=None):
        frame()
