"""Spec, observed state and time in; writes and status out. Pure."""
