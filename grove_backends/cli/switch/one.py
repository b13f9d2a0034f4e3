"""`switch NAME BACKEND`"""

import asyncio
import sys

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.cli.connection import connected
from grove_backends.cli.errors import Failure
from grove_backends.cli.output import print_json
from grove_backends.cli.progress import follow
from grove_backends.cli.screen import line, open_console, plain
from grove_backends.cli.switch.preview import describe
from grove_backends.cli.switch.request import Request, agrees
from grove_backends.client.switching import foresee, raise_if_refused, reset_gangs, set_label
from grove_backends.reports.snapshot import SetSnapshot, observe


def switch_one(request: Request, name: str, *, wait: bool) -> None:
    backend, reset = request.backend, request.reset_gangs
    # With JSON on stdout, what is meant for a person goes to stderr.
    console = open_console(stderr=request.json)

    async def look() -> tuple[SetSnapshot, Obj]:
        async with connected(request.kubeconfig, request.context) as client:
            snapshot = await observe(client, request.namespace or client.namespace, name)
            return snapshot, await foresee(
                client, snapshot, backend, request.registry, request.settings, reset_gangs=reset
            )

    async def act() -> None:
        async with connected(request.kubeconfig, request.context) as client:
            await set_label(client, snapshot, backend)
            move["applied"] = True
            await reset_gangs(client, snapshot, move)
            if wait:
                move["progress"] = await follow(client, move, request.stall_after, console)

    snapshot, move = asyncio.run(look())
    move["applied"] = False
    try:
        raise_if_refused(move)
        for row in describe(move):
            console.print(row)
        if not request.dry_run:
            if move["downtime"] and not request.yes:
                _ask()
            asyncio.run(act())
            console.print(line(_outcome(move, request.stall_after)))
    finally:
        if request.json:
            print_json(move)


def _ask() -> None:
    if not sys.stdin.isatty():
        raise Failure("the move causes downtime, so nothing was changed; add --yes to accept it")
    if not agrees("Move it anyway?"):
        raise Failure("nothing was changed")


def _outcome(move: Obj, stall_after: int) -> str:
    """Raises if the move did not get to its end."""
    name, progress = move["name"], move.get("progress")
    if progress is None:
        explain = f"grove-backends explain {name} -n {move['namespace']} --watch"
        return f"Labelled {labels.BACKEND}={move['to']}. Follow it with: {explain}"
    if progress["state"] == "Done":
        held = f", but for the replicas below the partition, {move['partition']}"
        return f"{name} is on {move['to']}{held if move['heldGangs'] else ''}."
    how = "is blocked" if progress["state"] == "Blocked" else f"has stalled for {stall_after} s"
    where = f"{progress['movedGangs']} of {progress['totalGangs']} gangs"
    why = progress["message"] or "no reason is given"
    back = f". To go back, switch it to {move['from'][0]}" if move["from"] else ""
    raise Failure(plain(f"the move {how} at {where}: {why.rstrip('.')}{back}"))
