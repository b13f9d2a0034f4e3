"""What the user asks for, whether of one set or of many."""

import sys
from dataclasses import dataclass

from grove_backends.backends.core.registry import Registry
from grove_backends.plan.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Request:
    backend: str
    reset_gangs: bool
    dry_run: bool
    yes: bool
    stall_after: int
    json: bool
    namespace: str | None
    kubeconfig: str | None
    context: str | None
    registry: Registry
    settings: Settings


def agrees(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
