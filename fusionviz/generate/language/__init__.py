"""Language models: an architecture gives blocks, and the blocks give the graph of one step."""
