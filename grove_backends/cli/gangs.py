"""`grove-backends gangs`"""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from enum import StrEnum
from typing import Annotated

import orjson
import typer

from grove_backends.api.types import Obj
from grove_backends.cli.configured import configured
from grove_backends.cli.connection import connected
from grove_backends.cli.options import ConfigFile, Context, Kubeconfig, Namespace
from grove_backends.cli.output import print_json, table
from grove_backends.reports.fleet import read_fleet
from grove_backends.reports.snapshot import polled

_NODES_SHOWN, _LONGEST_WHY = 4, 200
# They change with the clock alone.
_TICKING = ("waitedSeconds", "longestWaitSeconds")


class Layout(StrEnum):
    TEXT = "text"
    WIDE = "wide"
    JSON = "json"


def command(
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="The gangs of every namespace.")
    ] = False,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="LABELS", help="The gangs with these labels."),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Follow them until Ctrl-C.")] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    output: Annotated[Layout, typer.Option("--output", "-o", help="The format.")] = Layout.TEXT,
) -> None:
    """List the live gangs with their backend, queue, GPUs, nodes and wait, and totals by queue."""
    _, registry = configured(config)

    def text(report: Obj) -> str:
        return "\n".join(_lines(report, everywhere=everywhere, wide=output == Layout.WIDE))

    async def run() -> None:
        async with connected(kubeconfig, context) as client:
            where = None if everywhere else namespace or client.namespace
            reports = polled(lambda: read_fleet(client, where, selector, registry))
            if watch:
                await _watch(reports, None if output == Layout.JSON else text)
                return
            report = await anext(reports)
        if output == Layout.JSON:
            print_json(report)
        elif report["gangs"]:
            print(text(report))
        else:
            print(f"No gangs{f' in namespace {where!r}' if where else ''}.", file=sys.stderr)

    asyncio.run(run())


async def _watch(reports: AsyncIterator[Obj], text: Callable[[Obj], str] | None) -> None:
    """A terminal is redrawn. Elsewhere a report is printed if more than the time has changed."""
    if text and sys.stdout.isatty():
        from rich.text import Text

        from grove_backends.cli.screen import open_console, updating

        with updating(open_console()) as show:
            async for report in reports:
                # A terminal cuts a tall picture off at the bottom, so what waits comes first.
                report["gangs"].sort(key=lambda gang: -(gang["waitedSeconds"] or -1))
                gangs, _, totals = text(report).partition("\n\n")
                show(Text(f"{totals}\n\n{gangs}", no_wrap=True, overflow="ellipsis"))
    last = None
    async for report in reports:
        rows = (*report["gangs"], *report["queues"])
        state = [{k: v for k, v in row.items() if k not in _TICKING} for row in rows]
        if state != last:
            gap = "\n" if last is not None and text else ""
            print(gap + (text(report) if text else orjson.dumps(report).decode()), flush=True)
            last = state


def _lines(report: Obj, *, everywhere: bool, wide: bool) -> Iterator[str]:
    titles = ["NAME", "BACKEND", "QUEUE", "STATE", "READY", "GPUS", "NODES", "WAITED"]
    titles += ["SET", "PRIORITY", "NODE NAMES", "WHY"] if wide else ["WHY"]
    rows = [["NAMESPACE", *titles], *(_cells(gang, wide) for gang in report["gangs"])]
    yield from table(rows if everywhere else [row[1:] for row in rows])
    yield ""
    titles = ["BACKEND", "QUEUE", "GANGS", "WAITING", "GPUS HELD", "GPUS AWAITED", "LONGEST WAIT"]
    totals = [
        [
            queue["backend"] or "-",
            queue["queue"] or "-",
            *(str(queue[key]) for key in ("gangs", "waitingGangs", "placedGpus", "waitingGpus")),
            duration(queue["longestWaitSeconds"] if queue["waitingGangs"] else None),
        ]
        for queue in report["queues"]
    ]
    yield from table([titles, *totals])


def _cells(gang: Obj, wide: bool) -> list[str]:
    backend, asked, waiting = gang["backend"], gang["requestedBackend"], gang["waiting"] or {}
    cells = [
        gang["namespace"],
        gang["name"],
        f"{backend}->{asked}" if asked and asked != backend else backend,
        gang["queue"],
        gang["state"],
        f"{gang['readyPods']}/{gang['pods']}" if gang["set"] else None,
        f"{gang['placedGpus']}/{gang['gpus']}" if gang["set"] else None,
        str(len(gang["nodes"])) if gang["set"] else None,
        duration(gang["waitedSeconds"]),
    ]
    why = waiting.get("reason")
    if wide:
        more = f",+{len(gang['nodes']) - _NODES_SHOWN}" if gang["nodes"][_NODES_SHOWN:] else ""
        cells += [
            gang["set"],
            gang["priorityClassName"],
            ",".join(gang["nodes"][:_NODES_SHOWN]) + more,
        ]
        why = ": ".join(filter(None, (why, waiting.get("message"), waiting.get("detail"))))
        why = why if len(why) <= _LONGEST_WHY else f"{why[:_LONGEST_WHY]}..."
    return [cell or "-" for cell in (*cells, why)]


def duration(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    for unit, size, below, part in (
        ("d", 86400, "h", 3600),
        ("h", 3600, "m", 60),
        ("m", 60, "s", 1),
    ):
        if seconds >= size:
            return f"{seconds // size}{unit}{seconds % size // part}{below}"
    return f"{seconds}s"
