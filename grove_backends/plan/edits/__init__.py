"""Edits of a live set: what `kubectl apply` or an undo makes of it, and what that does to pods."""
