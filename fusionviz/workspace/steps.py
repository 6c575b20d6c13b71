"""A project's progress in step mode."""

from collections.abc import Sequence
from contextlib import suppress

from fusionviz.episode import Episode
from fusionviz.formats.action_list import Action
from fusionviz.ir.errors import FusionvizError
from fusionviz.workspace.state import Bench


class Steps:
    """The actions are kept apart from the episode, because another device may allow only the first few."""

    def __init__(self, actions: Sequence[Action] = (), *, is_active: bool = False) -> None:
        self.actions = tuple(actions)
        self.is_active = is_active
        """Whether the Explore view shows step mode."""
        self._past: list[tuple[Action, ...]] = []
        self._future: list[tuple[Action, ...]] = []
        self._played: tuple[Bench, tuple[Action, ...], Episode] | None = None

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    @property
    def can_undo(self) -> bool:
        return bool(self._past or self.actions)

    def episode(self, bench: Bench) -> Episode:
        """An episode that has taken as many of the actions as this device allows."""
        if self._played is None or self._played[0] is not bench:
            episode = Episode(bench.model.graph, hardware=bench.model.hardware)
        elif self._played[1] == self.actions:
            return self._played[2]
        else:
            episode = self._played[2].clone()
        for count in range(len(self.actions), -1, -1):
            with suppress(FusionvizError):
                episode.play(self.actions[:count])
                break
        self._played = bench, self.actions, episode
        return episode

    def take(self, actions: Sequence[Action]) -> None:
        self._past.append(self.actions)
        self.actions, self._future = tuple(actions), []

    def undo(self) -> None:
        """Take the last change back. After a restart, when that is not known, take the last step back."""
        if not self.can_undo:
            raise FusionvizError("There is no step to take back.")
        self._future.append(self.actions)
        self.actions = self._past.pop() if self._past else self.actions[:-1]

    def redo(self) -> None:
        if not self._future:
            raise FusionvizError("There is no step to take again.")
        self._past.append(self.actions)
        self.actions = self._future.pop()
