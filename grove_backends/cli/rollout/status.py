"""`grove-backends rollout status`"""

import asyncio
from typing import Annotated

import orjson
import typer

from grove_backends.api.durations import parse_duration
from grove_backends.api.types import Obj
from grove_backends.cli.connection import connected
from grove_backends.cli.errors import Failure
from grove_backends.cli.options import Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.rollout.arguments import Name
from grove_backends.cli.screen import count, plain
from grove_backends.client.following import rollout

_EXTRAS = {"extraReplicas": "replica", "extraGroupReplicas": "group replica", "extraPods": "pod"}
_ENDS = ("Ready", "Stalled", "Deleted")


def status(
    name: Name,
    watch: Annotated[
        bool, typer.Option("--watch/--no-watch", "-w", help="Follow it to its end.")
    ] = True,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Give up after this, such as 90s or 10m.")
    ] = "0",
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
) -> None:
    """Follow a rollout. The exit code is 0 once the set is Ready, and 1 if it will not be."""
    seconds = _seconds(timeout)
    last: Obj = {}

    async def run() -> None:
        nonlocal last
        shown = ""
        async with asyncio.timeout(seconds or None), connected(kubeconfig, context) as client:
            async for last in rollout(client, namespace or client.namespace, name):
                text = orjson.dumps(last).decode() if output == Format.JSON else describe(last)
                if text != shown:
                    print(shown := text, flush=True)
                if last["state"] in _ENDS or not watch:
                    return

    try:
        asyncio.run(run())
    except TimeoutError:
        where = f": {describe(last)}" if last else ""
        raise Failure(f"timed out after {timeout}{where}") from None
    if last["state"] == "Deleted":
        raise Failure(f"{name} has been deleted")
    if last["state"] == "Stalled":
        raise Failure(plain(f"the rollout of {name} has stalled: {last['message']}"))


def _seconds(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError:
        seconds = -1
    if seconds < 0:
        raise typer.BadParameter("write a duration such as 90s or 10m", param_hint="--timeout")
    return seconds


def describe(progress: Obj) -> str:
    name, state, message = progress["name"], progress["state"], progress["message"]
    if state in ("Pending", "Deleted"):
        return f"Waiting: {message}" if message else "Deleted"
    updated = f"{progress['updatedReplicas']} of {count(progress['replicas'], 'replica')} updated"
    figures = [updated, f"{progress['availableReplicas']} available"]
    figures += [count(progress[k], f"extra {noun}") for k, noun in _EXTRAS.items() if progress[k]]
    parts = [", ".join(figures), message]
    if progress["paused"]:
        resume = f"grove-backends rollout resume {name} -n {progress['namespace']}"
        parts.append(f"it is paused; to go on, run: {resume}")
    title = {"Ready": f"{name} is rolled out", "Progressing": "Waiting"}.get(state, state)
    return plain(f"{title}: {'; '.join(filter(None, parts))}")
