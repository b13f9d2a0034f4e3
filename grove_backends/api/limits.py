"""Sizes beyond which input is refused."""

PODS_PER_GANG = 10_000
BYTES_PER_GANG = 1 << 20
PODS_PER_SET = 100_000
# With these two, the largest set fits the chart's memory limit.
PODCLIQUES_PER_SET = 50_000
BYTES_PER_SET = 32 << 20
CLIQUES_PER_SET = 100
# A replica is planned in one go, for each change to it.
CLIQUES_PER_REPLICA = 4_000
BYTES_PER_FILE = 16 << 20
# Of what `convert` reads.
BYTES_PER_OBJECT = 2 << 20
WORKLOADS_PER_CONVERSION = 1_000
# A pod's annotations may take 256 KiB. The rest is for those of the scheduler and the network.
BYTES_PER_HOST_FILE = 240 << 10
# Of the earlier templates that a set keeps only for `rollout undo`.
BYTES_OF_HISTORY = 4 << 20
