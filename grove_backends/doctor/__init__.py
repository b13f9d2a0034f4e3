"""The command `doctor`: whether each backend's verdicts hold in one cluster.

`reading` and `canary` talk to the API server. The rest are pure functions of what they saw.
"""
