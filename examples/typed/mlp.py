layers, tokens, width = 2, 4096, 768


def weight(*shape):
    return nn.Parameter(torch.randn(shape, dtype=torch.float16))


x = torch.randn(tokens, width, dtype=torch.float16)
for _ in range(layers):
    up, down = weight(4 * width, width), weight(width, 4 * width)
    hidden = F.gelu(F.linear(F.layer_norm(x, (width,)), up))
    x = x + F.linear(hidden, down)
