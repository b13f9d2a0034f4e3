"""`grove-backends rollout restart`"""

from datetime import UTC, datetime
from typing import Annotated

import typer

from grove_backends.api.problems import show, suggest
from grove_backends.api.types import Obj
from grove_backends.cli.errors import Failure
from grove_backends.cli.options import Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.rollout.arguments import DryRun, Name
from grove_backends.cli.rollout.editing import Edit, delays, edit_set
from grove_backends.cli.screen import plain
from grove_backends.objects.diff import merged
from grove_backends.reports.history import RESTARTED_AT


def restart(
    name: Name,
    cliques: Annotated[
        list[str] | None,
        typer.Option("--clique", metavar="NAME", help="Only this clique; repeat for several."),
    ] = None,
    dry_run: DryRun = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
) -> None:
    """Replace a set's pods, within the budgets of an update."""

    def make(owner: Obj, _: object) -> Edit:
        present = owner["spec"]["template"]["cliques"]
        known = [clique["name"] for clique in present]
        for asked in cliques or ():
            if asked not in known:
                raise Failure(plain(f"{name} has no clique {show(asked)}; {suggest(asked, known)}"))
        chosen = [found for found in known if found in (cliques or known)]
        # Finer than a second, so that two restarts in a row differ.
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        mark = {"annotations": {RESTARTED_AT: now}}
        marked = [merged(c, mark) if c["name"] in chosen else c for c in present]
        spec = merged(owner["spec"], {"template": {"cliques": marked}})
        details = {"cliques": chosen, "restartedAt": now}
        return Edit(spec, "restarted", "has just been restarted", [*delays(owner)], {}, details)

    edit_set(name, make, namespace, kubeconfig, context, output, dry_run=dry_run)
