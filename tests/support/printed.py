"""Runs a printed loop nest one element at a time, knowing nothing but its text."""

import math
import operator
import re
from fractions import Fraction
from itertools import pairwise, product

import ml_dtypes
import numpy as np

_RANGE = r"(\w+) in (.+?) : (.+?)(?=, [dr]\d+ in |$)"


def _python(expression):
    """`sum(x for r0 in a : b, r1 in c : d)` with Python's own loops."""
    while found := re.search(r" for (?=\w+ in (?!range))", expression):
        end, depth = found.end(), 0
        while depth or expression[end] != ")":
            depth, end = depth + {"(": 1, ")": -1}.get(expression[end], 0), end + 1
        ranges = re.findall(_RANGE, expression[found.end() : end])
        loops = "".join(f" for {name} in range({start}, {stop})" for name, start, stop in ranges)
        expression = expression[: found.start()] + loops + expression[end:]
    return expression.replace("[]", "[()]")


class _Elements(dict):
    """A buffer or a tensor. An element that was never written cannot be read."""

    def __getitem__(self, index):
        return super().__getitem__(index if isinstance(index, tuple) else (index,))


class _View:
    def __init__(self, variables, expression, names):
        self._variables, self._code, self._names = (
            variables,
            compile(_python(expression), "view", "eval"),
            names,
        )

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return eval(self._code, self._names, dict(zip(self._variables, index, strict=True)))


def run_printed(text, inputs):
    """`inputs` are arrays by their printed names. Returns every tensor and buffer, as a dict of elements."""
    functions = "exp log sin cos tan tanh sinh cosh sqrt abs sign floor ceil trunc fmod isnan inf hypot"
    functions += " asin acos atan asinh acosh atanh atan2 log1p expm1 log2 log10 copysign nan"
    names = {name: getattr(np, name) for name in functions.split()}
    names |= {"round": np.rint, "erf": math.erf, "prod": math.prod, "xor": np.logical_xor, "bool": bool}
    names |= {"bitand": operator.and_, "bitor": operator.or_, "bitxor": operator.xor}
    names |= {"shl": operator.lshift, "shr": operator.rshift, "float32": np.float64, "float64": np.float64}
    names |= {"quotient": lambda a, b: int(Fraction(a, b)) if b else 0, "float16": np.float16}
    names["bfloat16"] = lambda x: float(ml_dtypes.bfloat16(x))
    names["pow"] = lambda x, y: np.float64(x) ** y
    for bits in 8, 16, 32, 64:
        names[f"uint{bits}"] = lambda x, count=2**bits: int(x) % count
        names[f"int{bits}"] = lambda x, count=2**bits: (int(x) + count // 2) % count - count // 2
    names["where"] = lambda condition, a, b: a if condition else b
    head, _, body = re.sub("  # .*", "", text).partition("\n\n")
    for line in head.splitlines():
        if view := re.fullmatch(r"view (\w+)\[(.*?)\] = (.*)", line):
            names[view[1]] = _View(re.findall(r"\w+", view[2]), view[3], names)
        else:
            name = re.match(r"\w+ (\w+):", line)[1]
            shape = [int(each) for each in re.findall(r"\d+", line.partition("[")[2])]
            given = np.reshape(inputs[name], shape) if name in inputs else []
            names[name] = _Elements((at, _number(each)) for at, each in np.ndenumerate(given))
    for result, old in re.findall(r"^tensor (\w+):.*in the place of (\w+)", text, re.MULTILINE):
        names[result].update(names[old])
    _run(body.splitlines(), names, {})
    return names


def _number(value):
    """Integers stay exact, and floats divide by zero as NumPy's do."""
    return np.float64(value) if isinstance(value, float | np.floating) else int(value)


def _ranges(text, names):
    return {
        name: range(eval(start, names), eval(stop, names)) for name, start, stop in re.findall(_RANGE, text)
    }


def _box(text, names):
    ends = eval(f"[{text.replace(' : ', ', ')}]", names)
    return product(*map(range, ends[::2], ends[1::2]))


def _run(lines, names, region):
    starts = [at for at, line in enumerate(lines) if not line.startswith(" ")]
    for start, end in pairwise([*starts, len(lines)]):
        line, inner = lines[start], [each[2:] for each in lines[start + 1 : end]]
        if found := re.fullmatch(r"(?:parallel )?for (\w+) in (.*):", line):
            for step in eval(found[2], names):
                names[found[1]] = step
                _run(inner, names, region)
        elif found := re.fullmatch("if (.*):", line):
            if eval(found[1], names):
                _run(inner, names, region)
        elif found := re.fullmatch(r"produce (\w+)\[(.*)\]:", line):
            names[found[1]].clear()
            _run(inner, names, _ranges(found[2], names))
        elif found := re.fullmatch(r"load (\w+) = (\w+)\[(.*)\]", line):
            names[found[1]].clear()
            names[found[1]].update({index: names[found[2]][index] for index in _box(found[3], names)})
        elif found := re.fullmatch(r"store (\w+)\[(.*)\] = (\w+)", line):
            names[found[1]].update({index: names[found[3]][index] for index in _box(found[2], names)})
        elif found := re.fullmatch(r"scatter (\w+)\[(.*?)\] ([+*]?)= (.*) for (d0 in .*)", line):
            _scatter(*found.groups(), names)
        elif found := re.fullmatch(r"load (\w+)\[(.*?)\] = (.*)", line):
            _assign(found[1], _ranges(found[2], names), found[3], names)
        else:
            target, indices, symbol, value = re.fullmatch(r"(\w+)\[(.*?)\] ([+*]?)= (.*)", line).groups()
            own = ""
            if (at := value.rfind(" for ")) >= 0 and value.count("(", 0, at) == value.count(")", 0, at):
                value, own = value[:at], value[at + 5 :]
            ranges = region | _ranges(own, names)
            value = f"{target}[{indices}] {symbol} {value}" if symbol else value
            _assign(target, {name: ranges[name] for name in re.findall(r"\w+", indices)}, value, names)


def _scatter(target, indices, symbol, value, over, names):
    ranges, tensor = _ranges(over, names), names[target]
    shape = np.add(max(tensor), 1)
    for index in product(*ranges.values()):
        names.update(zip(ranges, index, strict=True))
        names["place"] = tuple(np.mod(eval(f"[{indices}]", names), shape).astype(int).tolist())
        update = f"{target}[place] {symbol} {value}" if symbol else value
        tensor[names["place"]] = eval(update.replace(f"{target}[{indices}]", f"{target}[place]"), names)


def _assign(target, ranges, value, names):
    code = compile(_python(value), "statement", "eval")
    for index in product(*ranges.values()):
        names.update(zip(ranges, index, strict=True))
        names[target][index] = _number(eval(code, names))
