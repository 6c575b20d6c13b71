tokens = 8192
x = torch.randn(tokens, 4096, dtype=torch.bfloat16)
w = nn.Parameter(torch.randn(28672, 4096, dtype=torch.bfloat16))

gate, up = (F.rms_norm(x, (4096,)) @ w.T).chunk(2, dim=-1)
y = F.silu(gate) * up
