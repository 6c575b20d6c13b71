"""The modules for which tests/formats/version-2 holds schedules. They never change."""

from tests.support.optional import optional

torch = optional("torch")
nn, F = torch.nn, torch.nn.functional


class Mixed(nn.Module):
    """Operators that were opaque, or were several ops, stand between ops whose names are numbered."""

    def forward(self, x, w):
        x = torch.tanh(x.abs().log1p() @ w + 1)
        x = (x.tile(2, 1).movedim(0, 1) * 2).relu().transpose(0, 1)
        x = torch.sigmoid(torch.tensordot(x, w, 1) + x.std(1, keepdim=True))
        x = F.pixel_shuffle((F.glu(x) * 3).reshape(1, 4, 4, 4).exp(), 2)
        x = F.adaptive_avg_pool2d(x.sin() - 1, 3).cos()
        return F.l1_loss(x * x, x) + 1


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.out = nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        query, key, value = self.project(x).view(2, 8, 3, 2, 8).permute(2, 0, 3, 1, 4)
        context = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(context.transpose(1, 2).reshape(2, 8, 16)).relu()


def mixed():
    return Mixed(), (torch.randn(8, 8), torch.randn(8, 8))


def block():
    stem = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(2)
    layers = nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16), nn.SiLU(), Attention()
    return nn.Sequential(*stem, nn.ZeroPad2d((0, 0, 0, 4)), *layers), (torch.randn(2, 3, 6, 6),)


def attention():
    return Attention().bfloat16(), (torch.randn(2, 8, 16).bfloat16(),)


class SharedHeads(nn.Module):
    """A batched product of the model's own stands beside those of its attention."""

    def forward(self, query, key, value):
        context = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        return (context @ context.mT).tanh()


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.grouped = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, padding=1, groups=2)
        self.head = nn.Linear(32, 5)

    def forward(self, x, labels):
        x = F.max_pool2d(self.stem(x).relu(), 3, 2, 1)
        x = F.avg_pool2d(self.grouped(x).relu() + x, 2)
        return F.cross_entropy(self.head(x.flatten(1)), labels)


class Convolutions(nn.Module):
    """The first has only the gradient of its weight, and the others have both."""

    def forward(self, x, first, second):
        return F.conv2d(F.conv2d(F.conv2d(x, first), second, padding=1), second, stride=2)


def convolutions():
    weights = (torch.randn(4, channels, 3, 3, requires_grad=True) for channels in (3, 4))
    return Convolutions(), (torch.randn(2, 3, 9, 9), *weights)


def shared_heads():
    return SharedHeads(), tuple(torch.randn(2, heads, 16, 8, requires_grad=True) for heads in (4, 2, 2))


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), (torch.randn(2, 8, 16),)


def classifier():
    return Classifier(), (torch.randn(2, 3, 16, 16), torch.tensor([1, 4]))


class LongWindow(nn.Module):
    def forward(self, x):
        places = torch.arange(x.shape[-2], device=x.device)
        is_seen = (places <= places[:, None]) & (places > places[:, None] - 1024)
        return F.scaled_dot_product_attention(x.relu(), x, x, is_seen[None, None])


def long_window():
    return LongWindow(), (torch.empty(1, 2, 8192, 64, device="meta"),)
