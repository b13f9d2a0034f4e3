"""A module of checks for each built-in backend's scheduler."""
