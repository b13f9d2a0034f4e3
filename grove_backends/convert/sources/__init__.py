"""A module for each kind that can be converted."""
