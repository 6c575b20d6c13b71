"""Texts that use every function that can be typed. Each expression goes after `INPUTS`."""

INPUTS = """
x = torch.randn(2, 4, 6)
z = torch.randn(4, 6)
half = torch.rand(4, 6, dtype=torch.bfloat16)
image = torch.randn(2, 4, 8, 8)
index = torch.randint(0, 4, (2, 3))
w = nn.Parameter(torch.randn(6, 6))
b = torch.nn.Parameter(torch.randn(6) * 0.1)
kernel = nn.Parameter(torch.randn(6, 4, 3, 3))
"""
_UNARY = """neg abs relu floor ceil round trunc sign square exp exp2 expm1 reciprocal sin cos tan tanh erf
sigmoid isnan isinf logical_not sum prod mean var std norm max min amax amin argmax argmin any all flatten
double half bfloat16 int long bool"""
_BINARY = "add sub mul div maximum minimum remainder fmod eq ne lt le gt ge logical_and logical_or max min"
_ACTIVATIONS = "relu6 leaky_relu elu gelu silu mish softplus hardswish hardsigmoid"
_REDUCTIONS = "sum prod mean var std amax amin argmax argmin logsumexp any all"

EXPRESSIONS = [
    *(f"x.{name}()" for name in _UNARY.split()),
    *(f"torch.{name}(x.abs())" for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt")),
    *(f"torch.{name}(x, z)" for name in _BINARY.split()),
    *(f"F.{name}(x)" for name in _ACTIVATIONS.split()),
    *(f"x.{name}(1), half.{name}(dim=-1, keepdim=True)" for name in _REDUCTIONS.split()),
    *(
        f"index {sign} 2, 3 {sign} (index + 1)"
        for sign in ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "==", ">="]
    ),
    *"""
1 - x, 2 / x, -x, x ** 2, 2 ** x, x % 0.7, ~(x > 0) & (z < 1), (x > 0) + 1, (x > 0) * 0.5, ~index
half * 2.5, half + z, half * z.sum(), half * index[0, 0], index * 0.5, index.exp(), index.int().sum()
index.int() + 1, index.int() + index.sum(), half + z.half(), half[:1, :1] + z[:1, :1], (x > 0).sum(0)
torch.add(x, z, alpha=2), torch.div(index, 2, rounding_mode="floor"), x.pow(3), index.floor_divide(2)
torch.where(x > 0, x, 0.0), torch.where(x > 0, 1, 2), torch.where(z > 0, half, 1), x.where(x > 0, z)
x.masked_fill(z > 0, float("-inf")).softmax(-1).isnan()
x.clamp(min=0), x.clip(-0.5, 0.5), index.clamp(max=1.5)
F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.2), F.softplus(x, beta=2), F.dropout(-x, 0.1, training=False)
x.to(torch.float16), x.to("cpu", dtype=torch.float64)
x.type_as(half), half.float(), x.to(half), x.type(torch.int32)
(-x).contiguous().clone().detach().cpu(), x.transpose(0, 1).contiguous().view(4, -1)
x.max(-1).values, x.min(dim=1, keepdim=True)[1], x.sum((0, 2)), half.sum(0, dtype=torch.float32)
x.var(-1, unbiased=False), x.std(1, correction=0), x.norm(dim=-1), x.norm(1, 0), index.cumsum(1), x.cumsum(-1)
F.softmax(x, dim=1), x.log_softmax(-1), F.softmax(half, -1, dtype=torch.float32)
F.layer_norm(x, (6,), b, b), F.rms_norm(x, x.shape[1:], eps=1e-3)
F.rms_norm(x, [6], b), F.group_norm(image, 2)
x @ w.T, x @ b, x.mT @ x, z.mm(w), torch.bmm(x, x.transpose(1, 2)), torch.outer(b, b), half @ half.t()
F.linear(x, w, b), torch.addmm(b, z, w, beta=2), torch.baddbmm(b, x.mT, x), torch.einsum("bij,kj->bki", x, z)
F.scaled_dot_product_attention(image, image, image, is_causal=True)
F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:, :, :5], scale=0.3, enable_gqa=True)
F.scaled_dot_product_attention(x, x, x, torch.ones(4, 4, dtype=torch.bool).tril())
(image @ image).masked_fill(torch.ones(8, 8).triu(1).bool(), -math.inf).softmax(-1), z.tril(-1)
F.conv2d(image, kernel, b, stride=2, padding=1), F.conv2d(image, kernel, padding="same", dilation=(1, 2))
F.conv1d(x, kernel[..., 0]), F.conv3d(image[:, :, None], kernel[:, :, None])
F.conv2d(image, kernel, padding="valid")
F.max_pool2d(image, 2), F.avg_pool2d(image, 3, 2, 1), F.pad(x, (1, 2, -1, 0), value=3.0)
F.embedding(index, z), z[index], x[:, index], z.gather(1, index), x[None, ..., index[0]]
x[0], x[-1, 1:, ::2], x[..., None, 2], x[:, None, :-1], x[1, 2, 3], x[..., : x.size(-1) // 2]
x.view(8, -1), x.reshape((3, 16)), x.flatten(1), x.unflatten(2, (-1, 3)), z.unsqueeze(-1), x[:1].squeeze()
z.view_as(z.T), z.reshape_as(z.T), z.expand_as(x), b.expand(3, -1)
z.broadcast_to((3, 4, 6)), x[:1, :1].squeeze(1)
z.repeat(2, 1, 2), x.repeat_interleave(3, dim=1), x.permute(2, 0, 1), x.flip(0, 2), torch.flip(x, dims=[1])
*x.split(4, -1), *x.split([1, 3], dim=1), *x.chunk(4, 2), *x.unbind(0)
torch.cat([x, -x], -1), torch.concat((z, half)), torch.stack([z, -z], -1), torch.stack((x, x))
x + torch.arange(6), z * torch.arange(1, 4, 0.5)
x + torch.zeros(6) + torch.full((4, 1), 2), x @ torch.ones(6, 40)
x * torch.full_like(x, 2) + torch.ones_like(x) - torch.zeros_like(z)
image * (torch.arange(64).view(8, 8) / 9).cos()
x * x.numel() / x.dim() / len(x.shape) * x.ndim / math.sqrt(max(2, 3)), half.to(x.dtype).to(x.device)
""".strip().splitlines(),
]
PROGRAMS = {
    "functions": """
import torch.nn.functional as G
from math import sqrt
def norm(x, *rest, eps=1e-6, scale=None):
    h = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)
    if scale is None:
        return h
    return h * scale + rest[0]
x: torch.Tensor = torch.randn(3, 8)
y = G.relu(norm(norm(x), 0.5, scale=sqrt(2)))
print(y.shape)
""",
    "in place": """
x = torch.randn(4, 8)
total = alias = torch.zeros(4, 2, dtype=torch.float16)
parts = []
for at in range(0, 8, 2):
    total += x[:, at : at + 2]
    parts = parts + [total * at if at > 2 else -total]
y = torch.cat(parts) + alias.repeat(4, 1)
""",
}
