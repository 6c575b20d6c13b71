"""Small teaching graphs on square tensors. The seed picks their activations, and `mixed`'s blocks."""

from fusionviz.generate.builder import Builder


def chain(build: Builder, size: int, length: int) -> None:
    value = build.input("x", size, size)
    for index in range(length):
        if index % 2:
            kind = build.rng.choice(("add", "mul"))
            value = build.op(kind, value, build.weight("bias" if kind == "add" else "scale", size))
        else:
            value = build.activation(value)


def _residual_block(build: Builder, source: str, size: int) -> str:
    hidden = build.activation(build.matmul(source, size, size))
    return build.op("layernorm", build.op("add", build.matmul(hidden, size, size), source))


def residual(build: Builder, size: int, blocks: int) -> None:
    value = build.input("x", size, size)
    for _ in range(blocks):
        value = _residual_block(build, value, size)


def _diamond_block(build: Builder, source: str, size: int, branches: int = 2) -> str:
    top = build.activation(source)
    value, *others = [build.activation(build.matmul(top, size, size)) for _ in range(branches)]
    for other in others or [top]:
        value = build.op("add", value, other)
    return value


def diamond(build: Builder, size: int, branches: int) -> None:
    build.op("layernorm", _diamond_block(build, build.input("x", size, size), size, branches))


def long_skip(build: Builder, size: int, length: int) -> None:
    value = skip = build.op("gelu", build.input("x", size, size), name="skip")
    for index in range(length):
        if index % 3 == 0:
            value = build.matmul(value, size, size)
        else:
            value = build.activation(value) if index % 3 == 1 else build.op("layernorm", value)
    build.op("add", value, skip)


def multi_skip(build: Builder, size: int, skips: int) -> None:
    value, kept = build.input("x", size, size), []
    for _ in range(skips):
        kept.append(build.activation(value))
        value = build.matmul(kept[-1], size, size)
    for skip in reversed(kept):
        value = build.op("add", build.op("layernorm", value), skip)


def _bottleneck_block(build: Builder, source: str, size: int, ratio: int = 4) -> str:
    narrow = max(size // ratio, 1)
    value = build.activation(build.matmul(source, size, narrow, "narrow"))
    value = build.activation(build.matmul(value, narrow, narrow))
    return build.activation(build.op("add", build.matmul(value, narrow, size, "widen"), source))


def bottleneck(build: Builder, size: int, ratio: int, blocks: int) -> None:
    value = build.input("x", size, size)
    for _ in range(blocks):
        value = _bottleneck_block(build, value, size, ratio)


def _dense_block(build: Builder, source: str, size: int) -> str:
    return build.activation(build.linear(source, size, size, "dense"))


def _attention_block(build: Builder, source: str, size: int) -> str:
    scores = build.op("matmul", source, build.op("transpose", source), name="scores")
    return build.op("matmul", build.op("softmax", scores), source, name="context")


def mixed(build: Builder, size: int, blocks: int) -> None:
    kinds = (_residual_block, _diamond_block, _bottleneck_block, _dense_block, _attention_block)
    values = [build.input("x", size, size)]
    for index in range(blocks):
        build.scope = f"block{index}"
        value = build.rng.choice(kinds)(build, values[-1], size)
        if index and (index == blocks - 1 or build.rng.random() < 0.4):
            value = build.op("add", value, build.rng.choice(values[-5:-1]), name="skip")
        values.append(value)
