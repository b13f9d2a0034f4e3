"""`grove-backends rollout undo`"""

from typing import Annotated

import typer

from grove_backends.api.admission import review
from grove_backends.api.base import dump, dump_changed
from grove_backends.api.types import Obj
from grove_backends.cli.errors import Failure
from grove_backends.cli.options import Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.rollout.arguments import DryRun, Name
from grove_backends.cli.rollout.editing import Edit, delays, edit_set
from grove_backends.cli.rollout.history import numbered
from grove_backends.client.editing import problems_of
from grove_backends.objects.conditions import find
from grove_backends.objects.diff import without_nulls
from grove_backends.objects.meta import status_of
from grove_backends.plan.cliqueset.history import template_digest
from grove_backends.plan.edits.undo import undone
from grove_backends.reports.history import CHANGE_CAUSE, Revision, changes

_ELSEWHERE = (
    "a manifest kept elsewhere, in Git or a Helm chart, will put the edit back when it is applied"
)


def undo(
    name: Name,
    to_revision: Annotated[
        int, typer.Option(min=0, metavar="N", help="The revision. Default: the previous template.")
    ] = 0,
    dry_run: DryRun = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
) -> None:
    """Put an earlier template back. Sizes, surge and the scheduler stay as they are."""

    def make(owner: Obj, revisions: list[Revision]) -> Edit:
        return undoing(owner, revisions, to_revision)

    edit_set(name, make, namespace, kubeconfig, context, output, dry_run=dry_run)


def undoing(owner: Obj, revisions: list[Revision], number: int) -> Edit:
    name = owner["metadata"]["name"]
    if not revisions:
        raise Failure(f"no spec of {name} has been accepted yet, so there is none to go back to")
    running = revisions[-1].accepted
    present = _present_template(owner, revisions[-1])
    digest = template_digest(present) if present else None
    earlier = [revision for revision in revisions if revision.digest != digest]
    if not (number or earlier):
        raise Failure(f"{name} has no earlier template to go back to")
    target = numbered(name, revisions, number) if number else earlier[-1]
    details: Obj = {"revision": target.number, "changes": []}
    needless = f"already has the template of revision {target.number}"
    if target.digest == digest:
        return Edit(owner["spec"], "", needless, details=details)

    # The sizes in a refused spec never took effect, and may be why it was refused.
    accepted = dump_changed(running.spec)
    kept = owner["spec"] if present else {**owner["spec"], "template": accepted["template"]}
    template, notes = undone(target.accepted, kept, running)
    spec = {**kept, "template": template}
    if not present:
        notes.append("the present spec was refused, so the sizes are the last accepted ones")
        if problems_of({**owner, "spec": spec}, revisions):
            template, _ = undone(target.accepted, accepted, running)
            spec = {**accepted, "replicas": running.replicas, "template": template}
            notes.append("replicas and updateStrategy go back too")
    notes += [*delays({**owner, "spec": spec}), _ELSEWHERE]
    details["changes"] = changes(present, target.template) if present else []
    done = f"rolled back to revision {target.number}"
    return Edit(spec, done, needless, notes, {CHANGE_CAUSE: target.cause}, details)


def _present_template(owner: Obj, running: Revision) -> Obj | None:
    """As a revision would store it, which may not have happened yet. None if it is refused."""
    observed = status_of(owner).get("observedGeneration") == owner["metadata"]["generation"]
    spec = review(owner, running.accepted.manifest).spec
    if spec is None:
        return None
    template: Obj = without_nulls(dump(spec.template))
    refused = observed and find(owner, "Accepted").get("status") == "False"
    return None if refused and template != running.template else template
