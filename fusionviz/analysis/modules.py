"""A graph's modules as people think of them: a layer that repeats is one module, with a count."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from fusionviz.analysis.scopes import Path, Scopes


@dataclass(frozen=True, eq=False)
class Module:
    scopes: Scopes
    instances: tuple[Path, ...]
    """The scopes that it stands for. The first is the one that is shown."""
    is_inside_repeat: bool = False

    @property
    def path(self) -> Path:
        return self.instances[0]

    @property
    def title(self) -> str:
        """Its name. A run of repeats, such as `layer.0` to `layer.5`, goes by what their names share."""
        name = scope_name(self.path)
        is_run = len(self.instances) > 1 and self.instances[1][:-1] == self.path[:-1]
        if not is_run:
            return name
        if self.scopes.has_names:
            return name.rstrip("0123456789._") or name
        return f"{name}–{self.instances[-1][-1].removeprefix('block')}"

    @cached_property
    def ops(self) -> tuple[str, ...]:
        """The ops of all its instances, one instance after the other."""
        return tuple(name for path in self.instances for name in self.scopes.members[path])

    @cached_property
    def positions(self) -> NDArray[np.intp]:
        """The places of `ops` in topological order."""
        position = self.scopes.graph.position
        return np.array([position[name] for name in self.ops], np.intp)

    @cached_property
    def children(self) -> list["Module"]:
        """The modules directly inside it, each standing for its counterparts in every instance."""
        members, depth = self.scopes.members, len(self.path) + 1
        place = {name: at for at, name in enumerate(members[self.path])}

        def counterpart(child: Path, instance: Path) -> Path:
            return self.scopes.path[members[instance][place[members[child][0]]]][:depth]

        return [
            Module(
                self.scopes,
                tuple(dict.fromkeys(counterpart(child, each) for each in self.instances for child in run)),
                len(self.instances) > 1,
            )
            for run in runs_of_repeats(self.scopes, self.scopes.children.get(self.path, ()))
        ]


def top_level_modules(scopes: Scopes) -> list[Module]:
    return Module(scopes, ((),)).children


def runs_of_repeats(scopes: Scopes, siblings: Sequence[Path]) -> list[tuple[Path, ...]]:
    """Groups the scopes that follow one another and are alike."""
    return [tuple(run) for _, run in groupby(siblings, scopes.likeness)]


def scope_name(path: Path) -> str:
    """The last part of a path; if that is only a number, the part before it too, as in `h.3`."""
    return ".".join(path[-2:]) if path[-1].isdigit() else path[-1]
