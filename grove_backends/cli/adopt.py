"""`grove-backends adopt`"""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.cli.configured import configured
from grove_backends.cli.connection import connected
from grove_backends.cli.errors import Failure
from grove_backends.cli.options import ConfigFile, Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.output import print_json
from grove_backends.cli.screen import count, line, open_console, plain
from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.operator.takeover import Takeover
from grove_backends.plan.takeover.review import Review
from grove_backends.reports.snapshot import observe

_PROBLEMS_SHOWN = 10
_CTRL_C = "Interrupted. Pods run on, and it is safe to run the command again."
_OUTCOMES = {
    "Adopted": "Adopted.",
    "Adoptable": "Dry run: nothing was changed.",
    "Refused": "Refused: nothing was changed.",
    "Interrupted": "Interrupted: its pods run on. Run the command again to finish.",
}


def command(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The PodCliqueSet.")] = None,
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="The sets of every namespace.")
    ] = False,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="LABELS", help="The sets with these labels."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after the checks.")] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Take over PodCliqueSets that Grove made, with no pod restarted."""
    if bool(name) == bool(everywhere or selector):
        raise typer.BadParameter("give either a NAME, or one or both of -A and -l")
    configuration, registry = configured(config)
    # With JSON on stdout, what is meant for a person goes to stderr.
    console = open_console(stderr=output == Format.JSON)
    reports: list[Obj] = []

    async def run() -> None:
        async with connected(kubeconfig, context) as client:
            where = None if everywhere else namespace or client.namespace
            owners = await _chosen(client, where, name, selector)
            takeover = await Takeover.begin(client, registry, configuration.settings)
            for owner in owners:
                reports.append(await _adopt(takeover, owner, console, dry_run=dry_run))

    try:
        asyncio.run(run())
    except KeyboardInterrupt:
        open_console(stderr=True).print(_CTRL_C)
        raise
    finally:
        if output == Format.JSON:
            print_json({"sets": reports})
    if not reports:
        open_console(stderr=True).print("No PodCliqueSet matches.")
    if failed := [r for r in reports if r["state"] in ("Refused", "Interrupted")]:
        first, more = failed[0], f" and {len(failed) - 1} more" if failed[1:] else ""
        reason = Problem(**(first["problems"] + first["awaited"])[0])
        verb = "cannot be adopted" if dry_run else "not adopted"
        raise Failure(plain(f"{first['namespace']}/{first['name']}{more} {verb}: {reason}"))


async def _chosen(
    client: Client, namespace: str | None, name: str | None, selector: str | None
) -> list[Obj]:
    if name and namespace:
        return [(await observe(client, namespace, name)).manifest]
    return await client.list(kinds.SET, namespace, label_selector=selector)


async def _adopt(takeover: Takeover, owner: Obj, console: Console, *, dry_run: bool) -> Obj:
    review = await takeover.review(owner)
    where = {key: owner["metadata"][key] for key in ("namespace", "name")}
    for row in _describe("/".join(where.values()), review):
        console.print(row)
    if review.problems or (review.awaited and not dry_run):
        state = "Refused"
    elif not review.steps:
        state = "AlreadyOurs"
    elif dry_run:
        state = "Adoptable"
    else:
        review.problems = await takeover.carry_out(owner)
        state = "Interrupted" if review.problems else "Adopted"
        for row in _problems("stopped", review.problems):
            console.print(row)
    if state in _OUTCOMES:
        console.print(line(f"  {_OUTCOMES[state]}"))
    return {
        **where,
        "state": state,
        "backend": review.backend,
        "keptPods": review.kept_pods,
        "replacedPods": review.unbound_pods,
        "steps": [{"step": step.what, "writes": len(step.writes)} for step in review.steps],
        "problems": [asdict(problem) for problem in review.problems],
        "awaited": [asdict(problem) for problem in review.awaited],
        "notes": review.notes,
    }


def _describe(title: str, review: Review) -> Iterator[Text]:
    summary = ": it is this operator's already" if review.is_ours else ""
    if review.backend:
        summary = f": {count(review.kept_pods, 'pod')} to keep on {review.backend}"
        summary += f", and {review.unbound_pods} with no node to replace" * bool(
            review.unbound_pods
        )
    yield line((title, "bold"), summary)
    yield from _problems("problem", review.problems)
    yield from _problems("first", review.awaited)
    for step in () if review.problems else review.steps:
        yield line(f"  step     {step.what} ({count(len(step.writes), 'write')})")
    for note in review.notes:
        yield line(("  note     ", "yellow"), note)


def _problems(title: str, problems: Sequence[Problem]) -> Iterator[Text]:
    for problem in problems[:_PROBLEMS_SHOWN]:
        yield line((f"  {title:<9}", "red"), str(problem))
    if more := len(problems[_PROBLEMS_SHOWN:]):
        yield line(f"  {'':<9}and {more} more, which -o json lists")
