"""What a visitor has chosen in the tabs that study schedules without editing them."""

from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from fusionviz.analysis.comparison import Entry, ranked
from fusionviz.episode import Episode
from fusionviz.fusers.fuser import Decision
from fusionviz.ir.errors import FusionvizError
from fusionviz.workspace.workspace import Bench, State


class Mode(StrEnum):
    """What the canvas shows. The values are the names of the tabs that choose them."""

    EDIT = "Overview"
    PAIR = "Side by side"
    REPLAY = "Replay"
    STEP = "Step mode"


@dataclass
class Studies:
    """Choices are kept by name, and fall back to a default while that name has no schedule."""

    mode: Mode = Mode.EDIT
    left: str | None = None
    right: str | None = None
    replayed: str = "greedy"
    replay_step: int = 0
    _episode: tuple[Bench, Episode] | None = None

    def pair(self, state: State) -> tuple[str, str]:
        """By default, the active schedule and the best fuser's."""
        entries = state.entries
        left = self.left if self.left in entries else next(n for n in entries if entries[n] is state.entry)
        return left, self.right if self.right in entries else ranked(state.fusers)[0]

    def replay(self, state: State) -> tuple[str, Entry, tuple[Decision, ...], int]:
        """The fuser's name, its result, its decisions, and how many of them have been played."""
        name = self.replayed if self.replayed in state.fusers else "unfused"
        entry = state.fusers[name]
        decisions = entry.fusion.decisions if entry.fusion else ()
        return name, entry, decisions, min(self.replay_step, len(decisions))

    def episode(self, state: State) -> Episode:
        """The steps taken so far carry over to other sizes or hardware where they still can be taken."""
        if self._episode is None or self._episode[0] is not state.bench:
            episode = Episode(state.project.graph, hardware=state.project.hardware)
            if self._episode and self._episode[1].graph.fingerprint == episode.graph.fingerprint:
                with suppress(FusionvizError):
                    episode.play(self._episode[1].actions)
            self._episode = state.bench, episode
        return self._episode[1]
