"""`switch BACKEND` with `-l`, `-A` or `--all`"""

import asyncio
import sys
from collections.abc import Sequence

import typer
from rich.console import Console

from grove_backends.cli.connection import connected
from grove_backends.cli.errors import Failure
from grove_backends.cli.output import print_json
from grove_backends.cli.screen import count, open_console, plain
from grove_backends.cli.switch import summary
from grove_backends.cli.switch.request import Request, agrees
from grove_backends.cli.switch.turns import Turns
from grove_backends.reports.forecast import Forecaster, unknown_backend
from grove_backends.reports.migration import FINISHED, HALTING, Entry, State
from grove_backends.reports.selection import BadSelector, survey

_CTRL_C = "Interrupted. Sets that are labelled go on moving. Run the command again to resume."


def switch_many(request: Request, selector: str | None, *, everywhere: bool, limit: int) -> None:
    # With JSON on stdout, what is meant for a person goes to stderr.
    console = open_console(stderr=request.json)
    entries: list[Entry] = []
    interrupted = False
    try:
        forecaster, entries = asyncio.run(_look(request, selector, everywhere))
        for row in summary.forecast_rows(entries, request.backend, limit):
            console.print(row)
        if not request.dry_run:
            if not request.yes:
                _confirm(entries)
            try:
                asyncio.run(_move(request, forecaster, entries, selector, limit, console))
            finally:
                for row in summary.summary_rows(entries):
                    console.print(row)
    except KeyboardInterrupt:
        interrupted = True
        open_console(stderr=True).print(_CTRL_C)
        raise
    finally:
        if request.json:
            run = {"to": request.backend, "maxConcurrent": limit, "dryRun": request.dry_run}
            print_json({**run, "interrupted": interrupted, **summary.as_json(entries)})
    _check(entries, request)


async def _look(
    request: Request, selector: str | None, everywhere: bool
) -> tuple[Forecaster, list[Entry]]:
    if unknown := unknown_backend(request.registry, request.backend):
        raise Failure(plain(unknown["message"]))
    async with connected(request.kubeconfig, request.context) as client:
        namespace = None if everywhere else request.namespace or client.namespace
        try:
            forecaster, entries = await survey(
                client,
                namespace,
                selector,
                request.backend,
                request.registry,
                request.settings,
                reset_gangs=request.reset_gangs,
            )
        except BadSelector as error:
            raise typer.BadParameter(plain(str(error)), param_hint="-l") from None
    if not entries:
        matching = f" that matches {selector!r}" if selector else ""
        where = f"namespace {namespace!r}; try another with -n, or -A" if namespace else None
        raise Failure(plain(f"there is no PodCliqueSet{matching} in {where or 'any namespace'}"))
    return forecaster, entries


def _confirm(entries: Sequence[Entry]) -> None:
    """A person is always asked. A script needs --yes only for downtime, as with one set."""
    labelled = sum(entry.standing.needs_label for entry in entries)
    down = ", ".join(entry.title for entry in entries if entry.causes_downtime)
    if labelled and sys.stdin.isatty():
        cost = f", with downtime for {down}" if down else ""
        if not agrees(f"Move {count(labelled, 'set')}{cost}?"):
            raise Failure("nothing was changed")
    elif down:
        raise Failure(f"{down} would have downtime, so nothing was changed; add --yes to accept it")


async def _move(
    request: Request,
    forecaster: Forecaster,
    entries: Sequence[Entry],
    selector: str | None,
    limit: int,
    console: Console,
) -> None:
    shown: dict[str, str] = {}

    def show(entry: Entry) -> None:
        row = summary.progress_row(entry)
        if shown.get(entry.title) != row.plain:
            shown[entry.title] = row.plain
            console.print(row)

    async with connected(request.kubeconfig, request.context) as client:
        turns = Turns(client, forecaster, selector, request.reset_gangs, request.stall_after, show)
        await turns.run(entries, limit)


def _check(entries: Sequence[Entry], request: Request) -> None:
    """Raises unless every set is where it was asked to be or, in a dry run, can get there."""
    if request.dry_run:
        left = [entry for entry in entries if entry.state is State.REFUSED]
    else:
        left = [entry for entry in entries if entry.state not in FINISHED]
    if not left:
        return
    first = min(left, key=lambda entry: entry.state not in HALTING)
    verb = "cannot move" if request.dry_run else "did not move"
    counts = f"{count(len(left), 'set')} of {len(entries)} {verb} to {request.backend}"
    raise Failure(f"{counts} ({summary.tally(left)}). {summary.progress_row(first).plain}")
