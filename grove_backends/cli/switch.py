"""`grove-backends switch`"""

import asyncio
import sys
from collections.abc import Iterator
from typing import Annotated

import typer
from rich.text import Text

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.cli.configured import configured
from grove_backends.cli.connection import SetName, connected
from grove_backends.cli.errors import Failure
from grove_backends.cli.options import ConfigFile, Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.output import print_json
from grove_backends.cli.progress import follow
from grove_backends.cli.screen import count, line, open_console, plain
from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.reports.forecast import forecast
from grove_backends.reports.snapshot import SetSnapshot, observe


def command(
    name: SetName,
    backend: Annotated[str, typer.Argument(metavar="BACKEND", help="The backend to move to.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after the preview.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept downtime unasked.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the move to its end.")] = False,
    stall_after: Annotated[
        int,
        typer.Option(min=1, metavar="SECONDS", help="With --wait, give up if nothing advances."),
    ] = 300,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Move a live PodCliqueSet to another backend, after showing what that gains and loses."""
    configuration, registry = configured(config)
    # With JSON on stdout, what is meant for a person goes to stderr.
    console = open_console(stderr=output == Format.JSON)

    async def look() -> tuple[SetSnapshot, Obj]:
        async with connected(kubeconfig, context) as client:
            snapshot = await observe(client, namespace or client.namespace, name)
            return snapshot, await forecast(
                client, snapshot, backend, registry, configuration.settings
            )

    async def act() -> None:
        async with connected(kubeconfig, context) as client:
            await set_label(client, snapshot, backend)
            move["applied"] = True
            if wait:
                move["progress"] = await follow(client, move, stall_after, console)

    snapshot, move = asyncio.run(look())
    move["applied"] = False
    try:
        if refusal := move["refusal"]:
            cause = f"{refusal['reason']}: {refusal['message']}"
            raise Failure(
                plain(f"{name} cannot move to {backend}, so nothing was changed. {cause}")
            )
        for row in describe(move):
            console.print(row)
        if not dry_run:
            if move["downtime"] and not yes:
                _ask()
            asyncio.run(act())
            console.print(line(_outcome(move, stall_after)))
    finally:
        if output == Format.JSON:
            print_json(move)


async def set_label(client: Client, snapshot: SetSnapshot, backend: str) -> None:
    # With the UID, the label cannot land on a new set of the same name.
    metadata = {"uid": snapshot.manifest["metadata"]["uid"], "labels": {labels.BACKEND: backend}}
    await client.patch(kinds.SET, snapshot.namespace, snapshot.name, {"metadata": metadata})


def describe(move: Obj) -> Iterator[Text]:
    source = f"from {', '.join(move['from'])} " if move["from"] else ""
    yield line((f"{move['namespace']}/{move['name']}", "bold"), f": {source}to {move['to']}")
    for title, style in (("gained", "green"), ("lost", "yellow")) if move["from"] else ():
        rows = [
            f"{c['requirement']}: {c['before']} on {c['from']}, then {c['after']} ({c['detail']})"
            for c in move[title]
        ]
        for row in rows or ["nothing"]:
            yield line((f"  {title:<10}", style if rows else ""), row)
    if move["restartedGangs"]:
        what = f"{count(move['restartedPods'], 'pod')} in {count(move['restartedGangs'], 'gang')}"
        yield line(f"  restarted {what}, {_pace(move)}")
    else:
        yield line("  restarted nothing")
    if move["restartedGangs"] and move["maxSurge"]:
        extras = count(move["maxSurge"], "extra replica")
        yield line(f"  surge     up to {extras} on {move['to']}, which needs room for that")
    if move["unplacedGangs"]:
        when = "on resume" if move["paused"] else "at once"
        yield line(f"  {when:<10}{count(move['unplacedGangs'], 'gang')} with no pod placed")
    if waiting := move["nextAttemptGangs"]:
        yield line(f"  later     {count(waiting, 'gang')}, with the job's next attempt or a resume")
    if staying := move["stayingGangs"]:
        more = f" and {len(staying) - 1} more" if staying[1:] else ""
        yield line(f"  staying   gang {staying[0]}{more}, by its own {labels.BACKEND} label")
    if move["heldGangs"]:
        held = count(move["heldGangs"], "gang")
        yield line(f"  staying   {held} of the replicas below the partition, {move['partition']}")
    if move["paused"]:
        resume = f"grove-backends rollout resume {move['name']} -n {move['namespace']}"
        yield line(("  paused    ", "yellow"), f"nothing moves until you run: {resume}")
    if move["downtime"]:
        surge = "" if move["maxSurge"] else "maxSurge: 1 and "
        remedy = f"to avoid that, set {surge}maxUnavailable: 0 in spec.updateStrategy"
        cause = "no replica is left to serve during the move"
        yield line(("  downtime  ", "bold red"), f"{cause}; {remedy}")


def _pace(move: Obj) -> str:
    if move["onDelete"]:
        return "each gang once you delete its pods (OnDelete)"
    most = min(move["maxUnavailable"] + move["maxSurge"], move["replicas"] - move["partition"])
    pace = f"{count(most, 'replica')} of {move['replicas']} at a time"
    return pace if move["maxUnavailable"] else f"{pace}, each once an extra serves in its place"


def _ask() -> None:
    if not sys.stdin.isatty():
        raise Failure("the move causes downtime, so nothing was changed; add --yes to accept it")
    print("Move it anyway? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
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
