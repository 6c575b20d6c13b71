heads, tokens, size = 32, 2048, 128
q = torch.randn(heads, tokens, size, dtype=torch.float16)
k = torch.randn_like(q)
v = torch.randn_like(q)

scores = q @ k.transpose(-2, -1) / math.sqrt(size)
weights = scores.softmax(dim=-1)
y = weights @ v
