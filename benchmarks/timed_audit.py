"""The operator, which on its exit writes the CPU seconds that the audit took to a file."""

import atexit
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from grove_backends.plan.cliqueset import report
from grove_backends.plan.gang import pod

_spent: list[float] = []


def _time(module: ModuleType, name: str) -> None:
    function: Callable[..., Any] = getattr(module, name)

    def timed(*arguments: Any) -> Any:
        began = time.thread_time()
        result = function(*arguments)
        _spent.append(time.thread_time() - began)
        return result

    setattr(module, name, timed)


if __name__ == "__main__":
    _time(report, "audit")
    _time(pod, "admitted_of")
    output = Path(sys.argv.pop(1))
    atexit.register(lambda: output.write_text(str(sum(_spent))))
    runpy.run_module("grove_backends", run_name="__main__")
