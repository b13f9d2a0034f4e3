"""What the rollout commands that edit a set share."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from grove_backends.api.errors import InvalidError
from grove_backends.api.types import Obj
from grove_backends.cli.connection import connected
from grove_backends.cli.errors import Failure
from grove_backends.cli.options import Format
from grove_backends.cli.output import print_json
from grove_backends.cli.screen import line, open_console, plain
from grove_backends.client.editing import change_spec
from grove_backends.objects.meta import status_of
from grove_backends.reports.history import Revision, read_revisions
from grove_backends.reports.snapshot import read_set

_NEXT_ATTEMPT = "a job that has started takes this with its next attempt, or a resume"


@dataclass
class Edit:
    spec: Obj
    # What is said of the set afterwards, and if it is so already.
    done: str
    needless: str
    notes: list[str] = field(default_factory=list)
    annotations: Obj = field(default_factory=dict)
    details: Obj = field(default_factory=dict)


def edit_set(
    name: str,
    make: Callable[[Obj, list[Revision]], Edit],
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    output: Format,
    *,
    dry_run: bool,
) -> None:
    async def run() -> tuple[Obj, Edit, bool]:
        async with connected(kubeconfig, context) as client:
            owner = await read_set(client, namespace or client.namespace, name)
            revisions = await read_revisions(client, owner)
            edit = make(owner, revisions)
            try:
                changed = await change_spec(
                    client, owner, revisions, edit.spec, edit.annotations, dry_run=dry_run
                )
            except InvalidError as error:
                cause = "; ".join(map(str, error.problems[:3]))
                refusal = plain(f"{name} would be refused, so nothing was changed: {cause}")
                raise Failure(refusal) from None
            return owner, edit, changed

    owner, edit, changed = asyncio.run(run())
    where, notes = owner["metadata"]["namespace"], edit.notes if changed else []
    if output == Format.JSON:
        outcome = {"changed": changed, "dryRun": dry_run, **edit.details, "notes": notes}
        print_json({"name": name, "namespace": where, **outcome})
    else:
        said = edit.done + " (dry run)" * dry_run if changed else edit.needless
        open_console().print(line(f"{where}/{name} {said}"))
    for note in notes:
        open_console(stderr=True).print(line(("warning: ", "yellow"), note))


def delays(owner: Obj) -> Iterator[str]:
    """Why a new template would not reach every pod."""
    strategy, meta = owner["spec"].get("updateStrategy", {}), owner["metadata"]
    if job := status_of(owner).get("job"):
        ended = "completionTime" in job
        yield "the job has ended, and never runs again" if ended else _NEXT_ATTEMPT
    if owner["spec"].get("suspend"):
        yield "the set is suspended, so nothing happens until it is resumed"
    if strategy.get("paused"):
        resume = f"grove-backends rollout resume {meta['name']} -n {meta['namespace']}"
        yield f"the set is paused, so nothing happens until you run: {resume}"
    if strategy.get("type") == "OnDelete":
        yield "under OnDelete, pods stay until you delete them"
    if partition := strategy.get("partition"):
        yield f"replicas below the partition, {partition}, stay as they are"
