"""Sizes beyond which input is refused."""

PODS_PER_GANG = 10_000
BYTES_PER_GANG = 1 << 20
PODS_PER_SET = 100_000
CLIQUES_PER_SET = 100
# A replica is planned in one go, which must stay well inside the lease's renew deadline.
CLIQUES_PER_REPLICA = 4_000
BYTES_PER_FILE = 16 << 20
