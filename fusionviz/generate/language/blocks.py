"""What a decoder-only language model is made of. Each layer is one or two blocks on a residual stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Norm:
    kind: str = "rmsnorm"
    epsilon: float = 1e-6
    gain: Literal["weight", "one plus weight", "none"] = "weight"


@dataclass(frozen=True)
class Rotary:
    size: int
    """How many of a head's elements it turns."""
    is_interleaved: bool = False
    """Whether the two elements of a pair are neighbours, and not half the size apart."""
    factor: float = 1
    """It multiplies the cosines and sines, as YaRN and LongRoPE do."""
    prefix: str = ""
    """It names the frequencies, where layers differ in them."""


@dataclass(frozen=True)
class Attention:
    heads: int
    key_heads: int
    head_size: int
    rotary: Rotary | None = None
    window: int = 0
    chunk: int = 0
    """A token sees only those in its own chunk of so many."""
    qkv_bias: bool = False
    output_bias: bool = False
    head_norm: Norm | None = None
    """On each head of the queries and keys."""
    projection_norm: Norm | None = None
    """On all their heads together."""
    scale: float | None = None
    cap: float = 0
    has_sinks: bool = False
    has_gate: bool = False
    """Whether the queries' projection also gives a gate for the result."""
    temperature: tuple[float, float] | None = None
    """The positions after which the queries grow, and by how much."""
    module: str = "self_attn"


@dataclass(frozen=True)
class Indexer:
    """Scores every cached token cheaply, so that attention reads only the best."""

    heads: int
    head_size: int
    tokens: int
    is_interleaved: bool
    is_own: bool = True
    """If not, the layer reuses the choice of an earlier one."""


@dataclass(frozen=True)
class LatentAttention:
    heads: int
    query_rank: int
    """0 if the queries are projected in one go."""
    rank: int
    plain_size: int
    """The part of a key that is expanded from the latent. The rest is the rotary key, which heads share."""
    value_size: int
    rotary: Rotary
    scale: float
    has_bias: bool = False
    indexer: Indexer | None = None
    module: str = "self_attn"


@dataclass(frozen=True)
class Mamba:
    """The state-space layer of Mamba 2."""

    heads: int
    head_size: int
    groups: int
    state_size: int
    taps: int
    chunk: int
    epsilon: float
    has_bias: bool = False
    has_convolution_bias: bool = True
    module: str = "mixer"


@dataclass(frozen=True)
class GatedDelta:
    """Linear attention by the gated delta rule."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    taps: int
    epsilon: float
    is_packed: bool
    """Whether two projections give all the operands, grouped by key head. Otherwise there are four."""
    module: str = "linear_attn"


@dataclass(frozen=True)
class FeedForward:
    width: int
    activation: str = "silu"
    is_gated: bool = True
    has_bias: bool = False
    limit: float = 0
    """If it is set, the gate and the other half are clamped to it, and one is added to that half."""
    slope: float = 1
    """Of the sigmoid in SiLU."""
    module: str = "mlp"


@dataclass(frozen=True)
class Experts:
    count: int
    active: int
    expert: FeedForward
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    is_normalised: bool = True
    """Whether the chosen experts' scores are scaled to a sum of one."""
    scale: float = 1
    has_router_bias: bool = False
    has_choice_bias: bool = False
    """Whether a bias steers the choice of experts, without changing their scores."""
    scales_input: bool = False
    """Whether a score multiplies the expert's input, and not its result."""
    latent_size: int = 0
    """If it is set, the routed experts work on a projection of this width."""
    shared: FeedForward | None = None
    gates_shared: bool = False
    is_routed_evenly: bool = False
    """Whether no two routes share an expert while another is idle. Otherwise they are drawn at random."""
    module: str = "mlp"


LayerBlock = Attention | LatentAttention | Mamba | GatedDelta | FeedForward | Experts


@dataclass(frozen=True)
class LanguageModel:
    vocabulary: int
    hidden: int
    layers: Sequence[Sequence[LayerBlock]]
    norm: Norm
    is_tied: bool = False
    has_post_norms: bool = False
    positions: int = 0
    """How many positions have a learned embedding."""
    embedding_scale: float = 1
    logit_cap: float = 0
