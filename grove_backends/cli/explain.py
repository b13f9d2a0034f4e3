"""`grove-backends explain`"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Annotated

import orjson
import typer
from rich.console import Group

from grove_backends.api.types import Obj
from grove_backends.cli.connection import SetName, connected
from grove_backends.cli.options import Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.output import print_json
from grove_backends.cli.placement import draw_placement
from grove_backends.cli.screen import open_console, updating
from grove_backends.cli.tree import draw
from grove_backends.kube.client import Client
from grove_backends.reports.explanation import explain
from grove_backends.reports.placement import read_placement
from grove_backends.reports.snapshot import SetSnapshot, observations


def command(
    name: SetName,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Follow it until Ctrl-C.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every replica, gang and clique, alike or not.")
    ] = False,
    placement: Annotated[
        bool, typer.Option("--placement", help="Draw its pods by block, rack and node instead.")
    ] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
) -> None:
    """Show a live PodCliqueSet as a tree, with the reason for whatever waits."""

    async def look(client: Client, snapshot: SetSnapshot) -> Obj:
        report = await explain(client, snapshot)
        return (
            report | {"placement": await read_placement(client, snapshot)} if placement else report
        )

    def picture(report: Obj) -> Group:
        return (draw_placement if placement else draw)(report, fold=not everything)

    async def run() -> None:
        async with connected(kubeconfig, context) as client:
            snapshots = observations(client, namespace or client.namespace, name)
            reports = (await look(client, snapshot) async for snapshot in snapshots)
            if watch:
                await _watch(reports, None if output == Format.JSON else picture)
                return
            report = await anext(reports)
        if output == Format.JSON:
            print_json(report)
        else:
            open_console().print(picture(report))

    asyncio.run(run())


async def _watch(reports: AsyncIterator[Obj], picture: Callable[[Obj], Group] | None) -> None:
    if picture is None:
        last = None
        async for report in reports:
            if report != last:
                print(orjson.dumps(last := report).decode(), flush=True)
        return
    console = open_console()
    with updating(console) as show:
        async for report in reports:
            tree, *reasons = picture(report).renderables
            # A terminal cuts a tall picture off at the bottom, so there the reasons come first.
            order = [*reasons[1:], *reasons[:1], tree] if console.is_terminal else [tree, *reasons]
            show(Group(*order))
