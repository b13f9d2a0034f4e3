"""`grove-backends rollout history`"""

import asyncio
from collections.abc import Sequence
from typing import Annotated

import typer

from grove_backends.api.base import dump_changed
from grove_backends.cli.connection import connected
from grove_backends.cli.errors import Failure
from grove_backends.cli.options import Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.output import print_json, print_table, to_yaml
from grove_backends.cli.rollout.arguments import Name
from grove_backends.cli.screen import plain
from grove_backends.reports.history import Revision, distinct, read_revisions, rows
from grove_backends.reports.snapshot import read_set

_WIDEST = 100


def history(
    name: Name,
    revision: Annotated[
        int, typer.Option(min=0, metavar="N", help="Print the template of this revision.")
    ] = 0,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
) -> None:
    """List the templates that a set has had, oldest first."""

    async def read() -> tuple[str, list[Revision]]:
        async with connected(kubeconfig, context) as client:
            where = namespace or client.namespace
            return where, await read_revisions(client, await read_set(client, where, name))

    where, revisions = asyncio.run(read())
    if revision:
        template = dump_changed(numbered(name, revisions, revision).accepted.template)
        if output == Format.JSON:
            print_json(template)
        else:
            print(to_yaml(template), end="")
    elif output == Format.JSON:
        print_json({"name": name, "namespace": where, "revisions": rows(revisions)})
    else:
        cells = [
            [
                f"{row['revision']}{' (current)' if row['current'] else ''}",
                _cell(row["changeCause"] or "<none>"),
                _cell("; ".join(row["changes"]) or "-"),
            ]
            for row in rows(revisions)
        ]
        print_table([["REVISION", "CHANGE-CAUSE", "CHANGES"], *cells])


def numbered(name: str, revisions: Sequence[Revision], number: int) -> Revision:
    for revision in revisions:
        if revision.number == number:
            return revision
    kept = ", ".join(str(revision.number) for revision in distinct(revisions)) or "none"
    raise Failure(f"{name} has no revision {number}; it has {kept}")


def _cell(text: str) -> str:
    text = plain(text)
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."
