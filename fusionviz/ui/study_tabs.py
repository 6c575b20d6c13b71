"""The controls of Side by side, Replay and Step mode. What they show is on the canvas."""

from functools import partial

import streamlit as st

from fusionviz.cost.tiles import SQUARE_TILES
from fusionviz.episode import Episode
from fusionviz.formats.action_list import Action, actions_data
from fusionviz.formats.text import dump_json
from fusionviz.render.compare.ranking import comparison_row, decision_rows, table_html
from fusionviz.render.units import short_name
from fusionviz.ui.widgets import as_text, bound, choice, reported
from fusionviz.workspace.session import Session

_AUTOMATIC = "Auto"


def show_pair(session: Session) -> None:
    state = session.workspace.state
    entries, names = state.entries, session.studies.pair(state)
    for column, side, name in zip(st.columns(2), ("left", "right"), names, strict=True):
        with column.container(horizontal=True, vertical_alignment="bottom"):
            choice(side.capitalize(), list(entries), name, partial(setattr, session.studies, side))
            adopt = reported(session, partial(session.workspace.continue_from, name))
            st.button(
                "Adopt all of it", key=f"adopt-{side}", on_click=adopt, disabled=entries[name] is state.entry
            )
    st.html(table_html([comparison_row(name, entries) for name in names]))


def show_replay(session: Session) -> None:
    state, studies = session.workspace.state, session.studies
    name, _, decisions, played = studies.replay(state)

    def choose(fuser: str) -> None:
        studies.replayed, studies.replay_step = fuser, 0

    def go_to(step: int) -> None:
        studies.replay_step = step

    with st.container(horizontal=True, vertical_alignment="bottom"):
        choice("Fuser to replay", list(state.fusers), name, choose, width=170)
        st.button("Previous", on_click=go_to, args=(played - 1,), disabled=played == 0)
        st.button("Next", on_click=go_to, args=(played + 1,), disabled=played == len(decisions))
        if decisions:
            st.slider("Decisions made", 0, len(decisions), played, **bound("replay", played, go_to))
    if decisions:
        first = max(played - 3, 0)
        st.html(
            table_html(
                decision_rows(decisions, range(first, min(first + 6, len(decisions)))), played - 1 - first
            )
        )


def show_steps(session: Session) -> None:
    episode = session.studies.episode(session.workspace.state)
    if not episode.observation.done:
        _show_choices(episode)
    with st.container(horizontal=True):
        step = reported(session, lambda: episode.step(_chosen(episode)), over_graph=True)
        st.button("Take this step", type="primary", on_click=step, disabled=episode.observation.done)
        st.button("Step back", on_click=reported(session, episode.back), disabled=not episode.actions)
        st.button("Start again", on_click=reported(session, episode.reset), disabled=not episode.actions)
        keep = reported(session, lambda: session.add_schedule(episode.schedule, "step by step"))
        st.button("Keep as a schedule", on_click=keep, disabled=not episode.actions)
        st.download_button("Download actions", dump_json(actions_data(episode.actions)), "actions.json")
    st.caption(
        "A kernel's last step sets its tile and what it retains. An action list uploaded now plays here."
    )


def _key(episode: Episode, what: str) -> str:
    """New widgets for each step, so that each starts from that step's defaults."""
    return f"step-{hash((episode.graph.fingerprint, episode.actions))}-{what}"


def _show_choices(episode: Episode) -> None:
    seen = episode.observation
    first, second, third = st.columns([3, 4, 5])
    label = f"Where {as_text(short_name(seen.next_op or ''))} goes"
    where = {False: "A new kernel", True: "The open kernel"}
    fuse = first.radio(
        label, where, format_func=where.__getitem__, key=_key(episode, "fuse"), disabled=not episode.actions
    )
    second.segmented_control(
        "Tile", [*SQUARE_TILES, _AUTOMATIC], default=_AUTOMATIC, required=True, key=_key(episode, "tile")
    )
    choices = episode.retainable(fuse)
    kept = [name for name in choices if name in seen.resident]
    third.multiselect("In fast memory afterwards", choices, kept, key=_key(episode, f"retain-{fuse}"))


def _chosen(episode: Episode) -> Action:
    fuse, tile = (st.session_state[_key(episode, what)] for what in ("fuse", "tile"))
    retain = st.session_state.get(_key(episode, f"retain-{fuse}"), ())
    return Action(fuse, None if tile == _AUTOMATIC else tile, tuple(episode.ids[name] for name in retain))
