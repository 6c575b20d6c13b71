"""Dataflow under the contest's rules: only outputs are written, and retention lasts one kernel."""

from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.schedule import kernel_label
from fusionviz.tiling.dataflow import Dataflow, LiveRange, Placement


class ContestFlow(Dataflow):
    def retention_obstacle(self, index: int, tensor: str) -> str | None:
        if tensor not in self.kernels[index].ops:
            return f"{kernel_label(index)} does not compute {tensor!r}, and the contest retains only results"
        readers = [reader for reader in self.readers.get(tensor, ()) if reader > index]
        if readers and readers[0] > index + 1:
            following = kernel_label(index + 1)
            return f"the contest retains a tensor for one kernel, and {following} does not read it"
        written = any(tensor in self._outputs(at) for at in range(len(self.kernels)) if at != index)
        if len(readers) > 1 and not written:
            return f"a retained tensor is not written, and {kernel_label(readers[1])} needs {tensor!r} too"
        return super().retention_obstacle(index, tensor)

    def _place(self) -> list[Placement]:
        placements = []
        written: set[str] = set()
        arriving: tuple[str, ...] = ()
        for index, kernel in enumerate(self.kernels):
            for name in self.boundaries[index].reads:
                if name in self.home and name not in written and name not in arriving:
                    reason = self._why_unwritten(name, index)
                    raise ScheduleError(f"kernel {kernel_label(index)}: it reads {name!r}, {reason}")
            stored = tuple(name for name in self._outputs(index) if name not in kernel.retain)
            written.update(stored)
            resident = tuple(dict.fromkeys((*arriving, *kernel.retain)))
            placements.append(Placement(stored, resident, (), tuple(self._copies.get(index, ()))))
            arriving = kernel.retain
        for name in self.graph.outputs:
            if name not in written:
                reason = self._why_unwritten(name, len(placements))
                raise ScheduleError(f"{name!r} is an output of the graph, {reason}")
        return placements

    def _outputs(self, index: int) -> list[str]:
        ops = self.kernels[index].ops
        read = {source for name in ops for source in self.graph.op[name].inputs}
        return [name for name in ops if name not in read]

    def _why_unwritten(self, name: str, before: int) -> str:
        index = max(at for at in range(before) if name in self.kernels[at].ops)
        label = kernel_label(index)
        if name in self.kernels[index].retain:
            return f"which {label} retains, so that it is never written and lasts one kernel only"
        return (
            f"which is ephemeral in {label} and so is never written; "
            "recompute it, or put all its readers in one kernel"
        )

    def _find_live_ranges(self) -> None:
        for index, kernel in enumerate(self.kernels):
            for name in dict.fromkeys(kernel.retain):
                label, last = kernel_label(index), min(index + 1, len(self.kernels) - 1)
                self._check_known(index, name)
                if name not in kernel.ops:
                    raise ScheduleError(f"kernel {label}: {self.retention_obstacle(index, name)}")
                self.live_ranges.setdefault(name, []).append(LiveRange(name, index, last))
                if index + 1 not in self.readers.get(name, ()):
                    self.warnings.append(f"{label} retains {name!r}, which the next kernel does not read")
