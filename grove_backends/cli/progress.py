"""Follows a move until it is done, is blocked or stalls."""

import time

from rich.console import Console
from rich.text import Text

from grove_backends.api.types import Obj
from grove_backends.cli.screen import line, updating
from grove_backends.kube.client import Client
from grove_backends.reports.progress import MoveTimer, move_counts, move_progress
from grove_backends.reports.snapshot import SetSnapshot, observations

_BAR = 20


async def follow(client: Client, move: Obj, stall_seconds: float, console: Console) -> Obj:
    """Returns the last progress, whose state is Done, Blocked or Stalled."""
    timer = MoveTimer(stall_seconds, time.monotonic())
    with updating(console) as show:
        async for snapshot in observations(client, move["namespace"], move["name"]):
            progress = move_progress(snapshot, move["to"], set(move["stayingGangs"]))
            show(_draw(progress, snapshot))
            counts = move_counts(snapshot, move["to"])
            if ending := timer.ending(progress["state"], counts, time.monotonic()):
                progress["state"] = ending
                break
    return progress


def bar(done: int, total: int) -> list[tuple[str, str]]:
    filled = _BAR * done // total if total else _BAR
    return [("█" * filled, "green"), ("░" * (_BAR - filled), "dim")]


def _draw(progress: Obj, snapshot: SetSnapshot) -> Text:
    moved, total = progress["movedGangs"], progress["totalGangs"]
    available = (
        f"{snapshot.status.get('availableReplicas', 0)}/{snapshot.replicas} replicas available"
    )
    note = f" - {progress['message']}" if progress["message"] else ""
    return line(*bar(moved, total), f" {moved}/{total} gangs moved, {available}", (note, "dim"))
