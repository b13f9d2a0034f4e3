"""Sizes beyond which input is refused."""

PODS_PER_GANG = 10_000
BYTES_PER_GANG = 1 << 20
PODS_PER_SET = 100_000
CLIQUES_PER_SET = 100
BYTES_PER_FILE = 16 << 20
