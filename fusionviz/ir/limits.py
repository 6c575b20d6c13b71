"""Limits on the size of input. Each is far above real use, and is checked before the work that it bounds."""

MAX_OPS = 250_000
MAX_PAGE_OPS = 50_000
MAX_ELEMENTS = 2**50
"""The limit for one tensor. It keeps every index exact in the 64-bit arrays that price tile candidates."""
MAX_AXES = 16
MAX_NESTING = 64
MAX_JSON_BYTES = 256_000_000
MAX_LOG_BYTES = 256_000_000
MAX_INDEX = 2**63 - 1
