"""The operator without some of its pacing, as `--operator` for a run that shows what that is worth.

python -m benchmarks.unpaced NAME[,NAME…] run --http-port {port}
"""

import math
import runpy
import sys

from grove_backends.operator import pacing

# The values that turn each mechanism off.
MECHANISMS: dict[str, dict[str, float]] = {
    "nothing": {},
    "replica-delay": {"PODS_PER_SECOND_OF_DELAY": math.inf},
    "set-delay": {"REPLICAS_PER_SECOND_OF_DELAY": math.inf},
    "status-delay": {"STATUS_DELAY": -math.inf},
    "shared-read": {"SHARED_READ_LIFETIME": -math.inf},
    "small-jobs": {"SMALL_JOB_LINGER": -math.inf, "SMALL_REQUEST_PATIENCE": -math.inf},
    "naps": {"NAP_LATENCY": math.inf, "NAP_PODS": math.inf},
    "busy-server": {"BUSY_SERVER_LATENCY": math.inf},
}


def take_out(names: str) -> None:
    for name in names.split(","):
        if name not in MECHANISMS:
            sys.exit(f"error: no pacing is called {name!r}; use one of {', '.join(MECHANISMS)}")
        for setting, value in MECHANISMS[name].items():
            assert hasattr(pacing, setting), f"pacing has no {setting}"
            setattr(pacing, setting, value)


if __name__ == "__main__":
    take_out(sys.argv.pop(1) if sys.argv[1:] else "")
    runpy.run_module("grove_backends", run_name="__main__")
