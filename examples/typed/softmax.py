rows, columns = 4096, 4096
x = torch.randn(rows, columns)

shifted = x - x.amax(dim=-1, keepdim=True)
e = shifted.exp()
y = e / e.sum(dim=-1, keepdim=True)
