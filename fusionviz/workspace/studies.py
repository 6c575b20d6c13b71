"""What a visitor has chosen in the tabs that study schedules without editing them."""

from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

from fusionviz.analysis.comparison import Entry, ranked
from fusionviz.episode import Episode
from fusionviz.execute.playing import Playback, play
from fusionviz.formats.action_list import Action
from fusionviz.fusers.fuser import Decision
from fusionviz.ir.errors import FusionvizError
from fusionviz.workspace.workspace import State

_KEPT_EPISODES = 8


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
    dropped_steps: int = 0
    tile_step: int = 0
    is_playing: bool = False
    _playback: tuple[object, Playback] | None = None
    _episodes: list[Episode] = field(default_factory=list)
    """The latest first. Earlier ones are kept, so that undo finds its steps again."""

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

    def playback(self, state: State, index: int) -> Playback:
        """Of the kernel at `index`. Another kernel, or another tile, starts from its first step."""
        played = state.bench, state.cost.kernels[index]
        if self._playback is None or self._playback[0] != played:
            self._playback = played, play(state.project.graph, state.project.schedule, state.cost, index)
            self.tile_step = 0
        return self._playback[1]

    def episode(self, state: State) -> Episode:
        """One for each graph and machine. A new one starts from the steps last taken on the same ops."""
        graph, hardware = state.project.graph, state.project.hardware
        known = next(
            (each for each in self._episodes if each.graph is graph and each.hardware == hardware), None
        )
        episode = known or Episode(graph, hardware=hardware)
        if known is None:
            alike = (each.actions for each in self._episodes if each.graph.fingerprint == graph.fingerprint)
            self.dropped_steps = _play_as_far_as_valid(episode, next(alike, ()))
        elif known is not self._episodes[0]:
            self.dropped_steps = 0
        self._episodes = [episode, *(each for each in self._episodes if each is not episode)][:_KEPT_EPISODES]
        return episode


def _play_as_far_as_valid(episode: Episode, actions: tuple[Action, ...]) -> int:
    """Returns how many actions were left over."""
    for count in range(len(actions), 0, -1):
        with suppress(FusionvizError):
            episode.play(actions[:count])
            break
    return len(actions) - len(episode.actions)
