"""Each translation of an ATen operator, against what PyTorch computes."""

import pytest

import fusionviz
from tests.support.optional import optional
from tests.support.running import wrong_outputs

torch = optional("torch")
F = torch.nn.functional


def views(x, image, index):
    yield from (x.transpose(0, -1), x.mT, x[0].T, x.permute(2, 0, 1).permute(0, 2, 1), x.flatten(1))
    yield from (x[:, None].expand(-1, 3, -1, -1), x.repeat(2, 1, 2, 1), x.repeat_interleave(3, 1))
    yield from (
        x[:, 1:-1, ::2],
        x[-1],
        x.narrow(2, -3, 2),
        *x.split([1, 5], -1),
        *x.chunk(3, 1),
        *x.unbind(0),
    )
    yield from (x.flip(0, 2), torch.cat([x, x[:, :1]], 1), torch.stack([x, -x], -1), x.roll((1, -2), (1, 2)))
    yield from (F.pad(x, (1, 2, -1, 0), value=3.0), x.double(), x.unflatten(2, (2, 3)).squeeze(0))
    yield from (x + torch.arange(2, 14, 2), x * torch.full_like(x, 2), x + x.new_ones(4, 1) + torch.zeros(6))
    yield from (x.slice_scatter(-x[:, :2], 1, 1, 3), x.select_scatter(x[:, 0] * 2, 1, -1))


def arithmetic(x, image, index):
    y, positive = x.flip(1), x.abs() + 0.5
    yield from (
        torch.add(x, y, alpha=2),
        1 - x,
        x / 3,
        index / 2,
        index // 2,
        -index // 2,
        x % 0.7,
        x.fmod(0.7),
    )
    yield from (torch.div(x * 9, 2, rounding_mode="trunc"), x**2, 2**x, x.square(), positive.rsqrt(), x != y)
    yield from (
        (x > 0) & (y < 0) | ~(x >= 1),
        x.clamp(-0.5),
        x.clamp(max=y),
        x.clamp_max(0.2),
        F.relu6(9 * x),
    )
    yield from (F.hardtanh(x, -0.3, 0.4), F.gelu(x), F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.2))
    yield from (F.elu(x, 0.5), F.hardsigmoid(4 * x), F.hardswish(x), F.mish(x), F.silu(x), F.softplus(x, 2))
    yield from (x.masked_fill(y > 0, -9), torch.where(x > 0, 1.0, y), positive.log1p(), x.expm1(), x.exp2())
    yield from (
        positive.log2(),
        x.addcmul(x, y, value=3),
        x.lerp(y, 0.25),
        x.tril(1),
        x.triu(-1),
        (1 / x).isinf(),
    )
    yield from (torch.max(x, y), F.dropout(x, 0.5, training=False) + 1)


def reductions(x, image, index):
    gain, shift = x[0, 0], x[0, 1]
    yield from (x.sum(), x.mean((0, 2), True), x.prod(1), x.logsumexp(-1), x.amax(1), x.argmin(), x.argmax(1))
    yield from (*x.max(1), x.min(), (x > 1).any(1), (x > -2).all(), x.norm(dim=1), x.var(1), x.var(False))
    yield from (*torch.var_mean(x, (1, 2), correction=0, keepdim=True), x.softmax(1), x.log_softmax(-1))
    yield from (F.layer_norm(x, (6,), None, shift), F.layer_norm(x, (4, 6)), F.rms_norm(x, (6,), gain, 0.1))
    yield from (F.group_norm(image, 2, gain[:4], shift[:4]), F.batch_norm(image, None, None, training=True))
    yield from (F.batch_norm(image, shift[:4], gain[:4].abs(), gain[:4], shift[:4]), x.diff(dim=1))
    scores, labels = x.flatten(0, 1), index.flatten()[:8]
    yield from (F.cross_entropy(scores, labels, ignore_index=1), F.nll_loss(scores, labels, reduction="none"))
    yield from (
        F.mse_loss(x, x.flip(0)),
        x + torch.ones(6).cumsum(0),
        x.cumsum(1),
        F.instance_norm(image, weight=gain[:4]),
    )


def layers(x, image, index):
    weight, filters = x[0], image[:, :2, :3, :3]
    yield from (
        x @ weight.T,
        x.mT @ x,
        F.linear(x, weight, weight[:, 0]),
        x @ weight[0],
        weight[0] @ weight[1],
    )
    yield from (
        torch.addmm(weight[:, 0], weight, weight.T, beta=2, alpha=3),
        torch.outer(weight[0], weight[1]),
    )
    yield from (
        F.conv2d(image, filters, weight[0, :2], (2, 1), 1, 1, 2),
        F.conv1d(x, x[:, :, :2], padding="same"),
    )
    yield from (
        F.max_pool2d(image, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(image, 3, 1, 1),
        F.avg_pool1d(x, 2),
    )
    yield from (F.adaptive_avg_pool2d(image, (4, 1)), F.interpolate(image, scale_factor=2))
    yield from (F.interpolate(image, (5, 11)), F.interpolate(image, scale_factor=1.7, mode="bilinear"))
    yield from (
        F.interpolate(image, (9, 3), mode="bicubic", align_corners=True),
        torch.einsum("bij,bkj->ikb", x, x),
    )
    yield F.conv_transpose2d(
        image, image[0, :, :6, :6].reshape(4, 3, 4, 3), weight[0], (2, 3), 1, (1, 0), 2, (1, 2)
    )
    attend, keys = F.scaled_dot_product_attention, image[:, :2, :5]
    yield from (attend(x, x, x, is_causal=True), attend(image, keys, keys, scale=0.3, enable_gqa=True))
    yield from (attend(x, x, x, x[0, :, :4]), attend(x, x, x, torch.ones(4, 4, dtype=torch.bool).tril(-1)))


def indexing(x, image, index):
    rows, distinct = index[0, 0], torch.tensor([3, 0])
    yield from (F.embedding(index, x[0]), x.index_select(1, rows), x.gather(1, index[:, :3, :2]), x[:, rows])
    yield from (image[:, rows, rows - 2], image[:, rows, :, rows], x.index_copy(1, distinct, -x[:, :2]))
    yield from (
        x.index_add(2, rows, x[:, :, :3]),
        x.scatter_add(1, index, x),
        x.scatter(2, index[:, :, :1], 7.0),
    )
    yield image.index_put((rows % 2, rows), image[0, :3], accumulate=True)


def writes(x, image, index):
    y = x.clone()
    row, flat = y[1], y.view(-1)
    y.mul_(2).add_(1)
    y[:, 1:3] = 0
    y[0, 0].copy_(x[1, 1])
    flat[::1][-1] += 5
    with torch.no_grad():
        z = row.exp()
    yield from (y, row + 1, flat * 2, z)


def more_views(x, image, index):
    yield from (
        x.tile(2, 1),
        x.movedim(0, -1),
        image.movedim((0, 1), (3, 0)),
        x.repeat_interleave(2),
        x.roll(5),
    )
    yield from (F.pixel_shuffle(image, 2), F.pixel_unshuffle(image, 4), F.channel_shuffle(image, 2))
    yield from (x.diagonal(1, 1, 2), x.diagonal(-1, 2, 0), x.unfold(1, 2, 1), *x.tensor_split(4, 2))
    yield from (F.pad(image, (3, 1, 0, 2), mode) for mode in ("reflect", "replicate", "circular"))
    yield from torch.meshgrid(x[0, 0], x[1, :, 0], indexing="xy")
    yield (1 / (x.abs() * -0.0)).clamp(-2, 2)
    yield from (x + torch.linspace(-1, 2, 6) + torch.eye(4, 6), x.slice_scatter(x[:, :, :2], 2, 1, None, 3))


def eight_bits(x, image, index):
    yield from (
        (300 * x).to(each).float() for each in (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e5m2fnuz)
    )


def more_indexing(x, image, index):
    rows, counts = index[0, 0], torch.tensor([2, 0, 1, 3]) + 0 * index[0, :, 0]
    yield from (x.take(index), x.take_along_dim(index[:1], 2), F.one_hot(index, 5), x.index_fill(1, rows, 2))
    yield from (x.index_add(2, rows, x[:, :, :3], alpha=-2), x.repeat_interleave(counts, 1, output_size=6))
    for reduce in ("sum", "prod", "mean", "amax", "amin"):
        yield from (x.scatter_reduce(1, index, -x, reduce, include_self=each) for each in (True, False))
    yield from (x.index_put((x > 0,), torch.tensor(3.0)), x.index_put((x[..., 0] > 0,), x[0, 0], True))
    apart = image.clone()
    apart[:, torch.tensor([3, 1]), :, torch.tensor([0, 5])] = image[:, :2, 0]
    yield apart


def products(x, image, index):
    weight, filters = x[0], image[:, :, :3, :3]
    yield from (torch.tensordot(x, image[:, :, :6, 0], ([0, 2], [0, 2])), torch.inner(x, weight))
    yield from (torch.addmv(weight[:, 0], weight, weight[0], alpha=2), torch.addbmm(weight[:, :4], x, x.mT))
    yield from (
        F.bilinear(x, x[..., :3], image[0, :, :6, :3], x[0, :, 0]),
        torch.linalg.multi_dot([weight, weight.T, weight[:, :1]]),
    )
    yield from (F.conv2d(image[0], filters), F.conv_transpose1d(weight, filters[0]), F.max_pool2d(x, 2))
    yield from (F.adaptive_avg_pool2d(image, (3, 5)), F.adaptive_avg_pool1d(weight, 9))
    yield from (*F.adaptive_max_pool2d(image, (3, 5), True), *F.adaptive_max_pool2d(x, 2, True))
    five = image.unflatten(1, (2, 2))
    yield F.scaled_dot_product_attention(five, five[:1], five[:1], five[0, :, :1])


def losses(x, image, index):
    y, scores, labels = x.flip(0), x.flatten(0, 1), index.flatten()[:8]
    weight, shares = x[0, 0].abs(), y.softmax(-1)
    yield from (F.l1_loss(x, y), F.smooth_l1_loss(x, y, beta=0.5), F.huber_loss(x, y, "sum", 0.7))
    yield from (
        F.binary_cross_entropy(x.sigmoid(), shares, weight),
        F.kl_div(x, shares.tril(), reduction="batchmean"),
    )
    yield from (
        F.binary_cross_entropy_with_logits(30 * x, shares, weight, pos_weight=weight + 1),
        F.soft_margin_loss(x, y.sign()),
    )
    yield from (F.margin_ranking_loss(x, y, x.sign(), 0.3), F.cross_entropy(scores[0], labels[0]))
    yield from (
        F.cross_entropy(scores, labels, each, ignore_index=1, label_smoothing=0.2) for each in (weight, None)
    )
    yield from (F.hinge_embedding_loss(x, y.sign()), F.cosine_embedding_loss(x[0], x[1], x[0, :, 0].sign()))
    yield F.triplet_margin_loss(x[0], x[1], x[0].flip(0), swap=True)
    yield F.cross_entropy(scores, shares.flatten(0, 1), weight, label_smoothing=0.1)


def aliases(x, image, index):
    y, z, whole = x * 2, x * 3, image[0, 0] + 1
    y[:, :2].reshape(-1).zero_()  # The slice is not contiguous, so these two are copies.
    y.mT.contiguous().add_(1)
    y.to(torch.float32, copy=True).neg_()
    y.double().neg_()
    y[..., 0].ravel().neg_()
    y.contiguous().to(torch.float32).flatten(1)[:, ::5].mul_(7)  # All of these are views.
    first, second = z.chunk(2, -1)
    first.mul_(second)
    z.permute(2, 0, 1)[1:3].unbind(1)[0].sub_(4)
    torch.broadcast_tensors(whole[0], torch.einsum("ij->ji", whole))[1][2].neg_()
    whole.diagonal(1).fill_(5)
    torch.add(x[0, 0], 1, out=z[1, 2])
    with torch.no_grad():
        z[0, 1].neg_()
    flags = x > 0
    flags |= y < -1
    yield from (y, z, second + 0, whole, flags, (x + 1).transpose_(0, 1).add_(1))


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, image, index):
        return tuple(self.function(x, image, index))


def exported(function):
    torch.manual_seed(0)
    inputs = torch.randn(2, 4, 6), torch.randn(2, 4, 8, 8), torch.randint(4, (2, 4, 3))
    return torch.export.export(Function(function), inputs)


@pytest.mark.parametrize(
    "function",
    [
        views,
        more_views,
        arithmetic,
        reductions,
        losses,
        layers,
        products,
        indexing,
        more_indexing,
        writes,
        aliases,
        eight_bits,
    ],
)
def test_operators_give_what_pytorch_gives_as_exported_decomposed_and_saved(function, tmp_path):
    program = exported(function)
    for form, each in {"exported": program, "decomposed": program.run_decompositions()}.items():
        graph = fusionviz.from_torch(each)
        assert (form, graph.opaque_ops, graph.warnings) == (form, (), ())
        assert (form, wrong_outputs(graph)) == (form, [])
        torch.export.save(each, tmp_path / "saved.pt2")
        assert fusionviz.load(tmp_path / "saved.pt2").ops == graph.ops


def test_what_is_not_modelled_is_opaque_and_says_why():
    def unusual(x, image, index):
        yield from (x.sort()[0], torch.linalg.qr(x)[0], x.view(torch.int32))

    graph = fusionviz.from_torch(exported(unusual))
    assert [graph.op[name].label for name in graph.opaque_ops] == ["sort", "linalg_qr", "view"]
    assert "view is opaque, because it reads the bits as another type" in graph.warnings
