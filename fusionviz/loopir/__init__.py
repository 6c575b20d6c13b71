"""A kernel as a symbolic loop nest: `nodes` defines it, `lower` builds it, and the others walk it."""
