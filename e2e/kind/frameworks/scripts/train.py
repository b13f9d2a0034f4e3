"""Data-parallel training that knows nothing of the operator."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = 10

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
total = torch.tensor(rank + 1)
dist.all_reduce(total)
print(f"rank {rank} of {size}: sum {total.item()}, pid {os.getpid()}")

model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
checkpoint, first = Path(os.environ.get("CHECKPOINT", "checkpoint.pt")), 0
if checkpoint.exists():
    first, state = torch.load(checkpoint)
    model.load_state_dict(state)
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.05)

for step in range(first + 1, STEPS + 1):
    optimizer.zero_grad()
    (parallel(torch.ones(1)) - rank).square().sum().backward()
    optimizer.step()
    if rank == 0:
        torch.save((step, model.state_dict()), checkpoint)
    dist.barrier()
    # A first run stays here, busy with its peers, so that a test can kill one of them.
    if not first and str(step) == os.environ.get("STAY_AT_STEP"):
        print(f"rank {rank} stays at step {step}")
        while True:
            dist.barrier()
            time.sleep(0.2)

print(f"rank {rank} went from step {first} to weight {model.weight.item():.4f}")
dist.destroy_process_group()
