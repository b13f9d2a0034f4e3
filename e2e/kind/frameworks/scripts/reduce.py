"""Adds up a number from every MPI process."""

import socket

from mpi4py import MPI

world = MPI.COMM_WORLD
total, hosts = world.allreduce(world.rank + 1), world.gather(socket.gethostname())
if world.rank == 0:
    print(f"sum {total} from {' '.join(hosts)}")
