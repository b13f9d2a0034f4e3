"""Takes over a set that Grove's operator made, with no pod restarted.

The command `adopt` carries out these plans with its user's rights. Its last write stores the
accepted spec, and only then does the operator touch the set. Start reading at `review.py`.
"""
