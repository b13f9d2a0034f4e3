"""Gathers a number from every JAX process."""

import os

import jax
from jax.experimental import multihost_utils

jax.distributed.initialize(
    num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
    process_id=int(os.environ["JAX_PROCESS_ID"]),
    cluster_detection_method="deactivate",
)
rank = jax.process_index()
total = multihost_utils.process_allgather(rank + 1).sum()
print(f"rank {rank} of {jax.process_count()}: sum {total}")
