"""Contest problems for tests, and the contest's rules followed one step at a time, on the files' own JSON."""

import json
import random
from math import ceil

from fusionviz.formats.contest import read_problem


def problem_of(inputs, *ops, capacity=10**6, bandwidth=10, native=128):
    """An input is (height, width). An op is ("M" or "P", base cost, *ids), and its result the next id."""
    shapes = list(inputs)
    for kind, _, *sources in ops:
        shapes.append((shapes[sources[0]][0], shapes[sources[1 if kind == "M" else 0]][1]))
    return {
        "heights": [height for height, _ in shapes],
        "widths": [width for _, width in shapes],
        "inputs": [sources for _, _, *sources in ops],
        "outputs": [[len(inputs) + op] for op in range(len(ops))],
        "base_costs": [op[1] for op in ops],
        "op_types": ["MatMul" if op[0] == "M" else "Pointwise" for op in ops],
        "fast_memory_capacity": capacity,
        "slow_memory_bandwidth": bandwidth,
        "native_granularity": [native, native],
    }


def contest_graph(*arguments, **hardware):
    return read_problem(problem_of(*arguments, **hardware), "test")


def write_json(folder, name, data):
    (path := folder / f"{name}.json").write_text(json.dumps(data))
    return path


def random_problem(seed, count, extents=(3, 4, 8, 12, 17), native=8):
    """Tensors are reused often, so that kernels have shared inputs, skips and several outputs."""
    rng = random.Random(seed)
    extents = rng.sample(extents, rng.choice([1, 2, 2, 3]))
    shapes = {"i0": (rng.choice(extents), rng.choice(extents))}
    ops = []

    def tensor_with(height=None, width=None):
        shape = height or rng.choice(extents), width or rng.choice(extents)
        known = [name for name in shapes if shapes[name] == shape]
        if known and rng.random() < 0.6:
            return rng.choice(known)
        shapes[name := f"i{len(shapes)}"] = shape
        return name

    last = "i0"
    for op in range(count):
        source = last if rng.random() < 0.6 else rng.choice(list(shapes))
        height, width = shapes[source]
        if rng.random() < 0.5:
            sources = (
                [source, tensor_with(height=width)]
                if rng.random() < 0.7
                else [tensor_with(width=height), source]
            )
            ops.append(("M", rng.choice([10, 100, 300]), *sources))
            shapes[last := f"o{op}"] = shapes[sources[0]][0], shapes[sources[1]][1]
        else:
            ops.append(
                (
                    "P",
                    rng.choice([2, 30]),
                    *dict.fromkeys([source, tensor_with(height, width)][: rng.choice([1, 2])]),
                )
            )
            shapes[last := f"o{op}"] = height, width
    inputs = [name for name in shapes if name[0] == "i"]
    ids = {name: number for number, name in enumerate([*inputs, *(f"o{op}" for op in range(count))])}
    return problem_of(
        [shapes[name] for name in inputs],
        *[(kind, cost, *map(ids.get, sources)) for kind, cost, *sources in ops],
        capacity=rng.choice([1, 2, 4, 12]) * native**2,
        bandwidth=rng.choice([0.5, 2, 8]),
        native=native,
    )


def walk_solution(problem, solution):
    """For each subgraph: latency, elements loaded, elements written and peak. It assumes a valid solution."""
    arriving, results = [], []
    keys = "subgraphs", "granularities", "tensors_to_retain", "traversal_orders"
    for ops, tile, retained, order in zip(*map(solution.get, keys), strict=True):
        results.append(_Subgraph(problem, ops, tile).walk(arriving, retained, order))
        arriving = retained
    return results


class _Subgraph:
    def __init__(self, problem, ops, tile):
        self.problem, (self.w, self.h, self.k) = problem, tile
        self.maker = {problem["outputs"][op][0]: op for op in ops}
        read = {tensor for op in ops for tensor in problem["inputs"][op]}
        self.outputs = [tensor for tensor in self.maker if tensor not in read]
        self.steps = ceil(max(map(self.longest_sum, self.outputs)) / self.k)

    def shape(self, tensor):
        return self.problem["heights"][tensor], self.problem["widths"][tensor]

    def longest_sum(self, tensor):
        if (op := self.maker.get(tensor)) is None:
            return 1
        sources = self.problem["inputs"][op]
        is_matmul = self.problem["op_types"][op] == "MatMul"
        return self.shape(sources[0])[1] if is_matmul else max(map(self.longest_sum, sources))

    def walk(self, arriving, retained, order):
        rows = max(ceil(self.shape(tensor)[0] / self.h) for tensor in self.outputs)
        columns = max(ceil(self.shape(tensor)[1] / self.w) for tensor in self.outputs)
        whole = sum(self.shape(tensor)[0] * self.shape(tensor)[1] for tensor in {*arriving, *retained})
        latency = loaded = written = peak = 0
        before = set()
        for tile in order or range(rows * columns):
            row, column = divmod(tile, columns)
            for step in range(self.steps):
                self.step, self.slices, self.work, tiles = step, set(), {}, 0
                for tensor in self.outputs:
                    height, width = self.shape(tensor)
                    down = range(row * self.h, min((row + 1) * self.h, height))
                    across = range(column * self.w, min((column + 1) * self.w, width))
                    if down and across:
                        self.ask_tile(tensor, down, across)
                        tiles += len(down) * len(across) * (tensor not in retained)
                entire = {each for each in self.slices if (len(each[1]), len(each[2])) == self.shape(each[0])}
                served = {*arriving, *(each[0] for each in entire)}
                held = {each for each in self.slices if each[0] not in served}
                held |= {each for each in entire if each[0] not in arriving}
                loads = sum(len(down) * len(across) for _, down, across in held - before)
                writes = tiles * (step == self.steps - 1)
                latency += max(
                    sum(self.work.values()), (loads + writes) / self.problem["slow_memory_bandwidth"]
                )
                peak = max(peak, whole + tiles + sum(len(down) * len(across) for _, down, across in held))
                loaded, written, before = loaded + loads, written + writes, held
        return latency, loaded, written, peak

    def ask_tile(self, tensor, down, across):
        is_last = self.step == self.steps - 1
        if (op := self.maker.get(tensor)) is None:
            self.slices |= {(tensor, down, across)} if is_last else set()
            return
        sources, cost = self.problem["inputs"][op], self.problem["base_costs"][op]
        if self.problem["op_types"][op] == "Pointwise":
            self.work[op, "tile"] = cost * is_last
            for source in sources:
                self.ask_tile(source, down, across)
            return
        terms = self.shape(sources[0])[1]
        if part := range(self.step * self.k, min((self.step + 1) * self.k, terms)):
            self.work[op, "tile"] = cost * len(part) / terms
            self.ask_upstream(sources[0], down, part, "tk", len(part))
            self.ask_upstream(sources[1], part, across, "kt", len(part))

    def ask_upstream(self, tensor, down, across, role, depth):
        """`role` says what each axis follows: the tile, k or nothing. A tail's k-slice has a `depth`."""
        if (op := self.maker.get(tensor)) is None:
            self.slices.add((tensor, down, across))
            return
        sources, native = self.problem["inputs"][op], self.problem["native_granularity"][0]
        share = depth / native if depth else ceil(len(down) / native) * ceil(len(across) / native)
        self.work[op, role] = self.problem["base_costs"][op] * share
        if self.problem["op_types"][op] == "Pointwise":
            for source in sources:
                self.ask_upstream(source, down, across, role, depth)
        else:
            terms = range(self.shape(sources[0])[1])
            self.ask_upstream(sources[0], down, terms, role[0] + "-", None)
            self.ask_upstream(sources[1], terms, across, "-" + role[1], None)
