"""Drives the real operator from a replaying API server, at sizes that the sandbox cannot hold."""
