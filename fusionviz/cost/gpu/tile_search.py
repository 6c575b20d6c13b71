"""Finds a GPU kernel's best tile candidate in few passes, by leaving out those that cannot win."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fusionviz.cost.candidates import OwnDepths, depth_extents
from fusionviz.cost.gpu.candidate_floors import candidate_floors
from fusionviz.cost.gpu.candidates import depth_schemes, gpu_candidates
from fusionviz.cost.scores import (
    BUFFERS,
    FIGURES,
    LATENCY,
    Rows,
    batches,
    best_row,
    price_batch,
    whole_reductions,
)
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.kernel import PlacedKernel, TileSizes

_MOST_WORK = 96
"""Every form is tried if their number times that of the kernel's ops is no more than this."""


class TileSearch:
    """A candidate's *form* is its scheme of depths, its whole reductions and axes, and whether it splits.

    The form decides most branches, so the number of forms decides how many passes it takes to price all.
    """

    def __init__(
        self,
        kernel: PlacedKernel,
        hardware: Hardware,
        given: TileSizes,
        room: int,
        cache_room: int,
        checkpoint: Callable[[], None],
    ) -> None:
        self._kernel, self._hardware, self._checkpoint = kernel, hardware, checkpoint
        self._room, self._cache_room = room, cache_room
        self._grid = gpu_candidates(kernel, hardware, given)
        self._schemes = [tuple((dict(each) | dict(given.depths)).items()) for each in depth_schemes(kernel)]
        self._floors = candidate_floors(kernel, hardware, self._grid) * (1 - 1e-9)
        self._batches = batches(kernel, self._grid)
        self._scores = np.full((len(self._schemes), len(self._grid), len(FIGURES)), np.inf)
        self._is_untried = np.ones(self._scores.shape[:2], bool)
        self._fastest = np.inf
        """The least latency so far of a candidate that fits."""

    def best(self) -> tuple[list[int], OwnDepths]:
        grid, extents, schemes = self._grid, self._kernel.extents, np.arange(len(self._schemes))
        reductions, is_split = whole_reductions(self._kernel, grid), grid[:, -1] > 1
        axes = (grid[:, :-2] >= extents) @ (1 << np.arange(len(extents)))
        forms = len(schemes) * len(
            set(((axes * 2 + is_split) * (reductions.max() + 1) + reductions).tolist())
        )
        if forms * len(self._kernel.body.ops) <= _MOST_WORK:
            self._price(self._is_untried)
        else:
            self._descend(np.broadcast_arrays(schemes[:, None], reductions, is_split, axes))
        scheme, row = self._best_place()
        return grid[row].tolist(), self._schemes[scheme]

    def _descend(self, forms: tuple[NDArray[np.intp], ...]) -> None:
        """Start from the usual forms, and change one part of the best form for as long as that helps."""
        scheme, reductions, *_ = forms
        all_but_longest = np.abs(reductions - (len(depth_extents(self._kernel)) - 1))
        self._price((scheme == 0) & (all_but_longest == all_but_longest.min()))
        before = None
        while (best := self._best_place()) != before:
            before = best
            for part in range(len(forms)):
                best = self._best_place()
                others = [each == each[best] for at, each in enumerate(forms) if at != part]
                self._price(np.logical_and.reduce(others))
        if self._fastest == np.inf:  # A tile that fits may have any form.
            self._price(self._is_untried)

    def _price(self, is_wanted: NDArray[np.bool_]) -> None:
        """Price the wanted candidates, lowest floors first, unless their floor is above the best latency."""
        is_wanted = is_wanted & self._is_untried
        self._is_untried &= ~is_wanted
        pending = [
            (scheme, wanted)
            for scheme, own in enumerate(is_wanted)
            for rows in self._batches
            if len(wanted := rows[own[rows]])
        ]
        while pending:
            scheme, rows = pending.pop(int(np.argmin([self._floors[rows].min() for _, rows in pending])))
            if len(rows := rows[self._floors[rows] <= self._fastest]):
                pending += [(scheme, each) for each in self._pass(scheme, rows)]

    def _pass(self, scheme: int, rows: Rows) -> list[Rows]:
        """Returns the groups that need a pass of their own."""
        self._checkpoint()
        candidates, own = self._grid[rows], self._schemes[scheme]
        scores, dropped = price_batch(self._kernel, self._hardware, candidates, self._cache_room, own)
        self._scores[scheme, rows] = scores
        self._fastest = scores[scores[:, BUFFERS] <= self._room, LATENCY].min(initial=self._fastest)
        return [rows[each] for each in dropped]

    def _best_place(self) -> tuple[int, int]:
        return divmod(best_row(self._scores.reshape(-1, len(FIGURES)), self._room), len(self._grid))
