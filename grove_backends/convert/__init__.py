"""Turns the workloads of other controllers into PodCliqueSets. It has no client and no clock."""
