"""A local control plane with simulated nodes."""
