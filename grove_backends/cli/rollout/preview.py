"""`grove-backends rollout preview`"""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Annotated

import typer
from rich.text import Text

from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.cli.configured import configured
from grove_backends.cli.connection import connected
from grove_backends.cli.errors import Failure
from grove_backends.cli.manifests import Manifest, read_manifests
from grove_backends.cli.options import ConfigFile, Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.output import print_json
from grove_backends.cli.screen import count, line, open_console, plain
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.plan.edits.outlook import Outlook, TooLarge
from grove_backends.reports.outlook import preview_edit
from grove_backends.reports.snapshot import SetSnapshot, observe

_FIRST_STEPS, _LAST_STEPS, _PODS_SHOWN, _ROLES_SHOWN = 16, 4, 6, 8
_VERBS = {
    "removeExtra": "remove extra",
    "remove": "remove",
    "restart": "restart",
    "add": "add",
    "addExtra": "start extra",
}
_TOTALS = {"restarted": "restart", "added": "add", "removed": "remove", "extras": "addExtra"}


def preview(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The edited manifest; - is stdin.")],
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Show which pods applying a manifest would restart, in what order, and with what extras."""
    configuration, registry = configured(config)
    manifests = _sets_in(file, namespace)

    async def run() -> list[Obj]:
        reports = []
        async with connected(kubeconfig, context) as client:
            for manifest in manifests:
                meta = manifest.obj["metadata"]
                where = meta.get("namespace") or namespace or client.namespace
                snapshot = await observe(client, where, meta["name"])
                found = await preview_edit(
                    client, snapshot, manifest.obj, registry, configuration.settings
                )
                for problem in found.warnings:
                    print(plain(str(manifest.message(problem, "warning"))), file=sys.stderr)
                for problem in found.problems:
                    print(plain(str(manifest.message(problem))), file=sys.stderr)
                reports.append(report_of(snapshot, found))
        return reports

    try:
        reports = asyncio.run(run())
    except TooLarge as error:
        raise Failure(str(error)) from None
    if output == Format.JSON:
        print_json({"sets": reports})
    else:
        console = open_console()
        for row in (row for report in reports for row in describe(report)):
            console.print(row)
    if any(report["problems"] for report in reports):
        raise typer.Exit(1)


def _sets_in(file: str, namespace: str | None) -> list[Manifest]:
    found, messages = read_manifests([file])
    manifests = [manifest for manifest in found if manifest.grove_kind is kinds.SET]
    for manifest in manifests:
        meta = manifest.obj.get("metadata")
        meta = meta if isinstance(meta, dict) else {}
        if not (meta.get("name") and isinstance(meta["name"], str)):
            problem = Problem("metadata.name", "it is missing, or not text", "name the live set")
            messages.append(manifest.message(problem))
        if (own := meta.get("namespace")) and not isinstance(own, str):
            problem = Problem("metadata.namespace", "it is not text", "put it in quotes")
            messages.append(manifest.message(problem))
        elif own and namespace and own != namespace:
            problem = Problem("metadata.namespace", f"it is not {namespace}", "leave out -n")
            messages.append(manifest.message(problem))
    for message in messages:
        print(plain(str(message)), file=sys.stderr)
    if messages:
        raise typer.Exit(1)
    if not manifests:
        raise Failure(plain(f"there is no PodCliqueSet in {'stdin' if file == '-' else file}"))
    return manifests


def report_of(snapshot: SetSnapshot, found: Outlook) -> Obj:
    reason = find(snapshot.manifest, "Ready").get("reason")
    return {
        "name": snapshot.name,
        "namespace": snapshot.namespace,
        "problems": [asdict(problem) for problem in found.problems],
        "warnings": [asdict(problem) for problem in found.warnings],
        "underWay": reason in ("Updating", "Switching", "Paused"),
        "steps": found.steps,
        **{key: found.pods(action) for key, action in _TOTALS.items()},
        "peakExtraRequests": found.peak,
        "lastingExtraRequests": found.lasting,
        "availableReplicas": {"now": found.available_now, "least": found.least_available},
        "readyPods": {
            role: {"now": now, "least": found.least_ready[role]}
            for role, now in sorted(found.ready_now.items())
        },
        # A raised minimum alone makes a replica unavailable, but takes nothing that serves.
        "downtime": found.available_now > 0 == found.least_available
        and found.least_ready != found.ready_now,
        "end": found.end,
    }


def describe(report: Obj) -> Iterator[Text]:
    title = (f"{report['namespace']}/{report['name']}", "bold")
    if report["problems"]:
        yield line(title, ": the edit would be refused, and its pods would run on as they are")
        return
    restarted = len(report["restarted"])
    totals = [f"{count(restarted, 'pod')} to restart" if restarted else "nothing restarts"]
    for key, words in (("added", "to add"), ("removed", "to remove"), ("extras", "extra")):
        totals += [f"{len(report[key])} {words}"] if report[key] else []
    yield line(title, f": {', '.join(totals)}")
    if report["steps"]:
        yield from _steps(report["steps"])
        yield from _costs(report)
        if report["underWay"]:
            yield line("  note       this includes what is left of the update under way")
    end = report["end"]
    if not end["ready"]:
        yield line(
            ("  stops at   ", "yellow"), ": ".join(filter(None, (end["reason"], end["message"])))
        )
    elif end["message"]:
        yield line(f"  note       {end['message']}")


def _steps(steps: Sequence[Obj]) -> Iterator[Text]:
    hidden = range(_FIRST_STEPS, len(steps) - _LAST_STEPS)
    for position, step in enumerate(steps):
        if position not in hidden:
            said = (f"{_VERBS[action]} {_some(pods, _PODS_SHOWN)}" for action, pods in step.items())
            yield line(f"  {position + 1:>3}. {'; '.join(said)}")
        elif position == hidden.start:
            yield line(
                (f"       and {count(len(hidden), 'more step')}, which -o json lists", "dim")
            )


def _costs(report: Obj) -> Iterator[Text]:
    yield line(f"  peak       {_amounts(report['peakExtraRequests']) or 'no more than now'}")
    if lasting := _amounts(report["lastingExtraRequests"]):
        yield line(f"  for good   {lasting}")
    now, least = (report["availableReplicas"][key] for key in ("now", "least"))
    if report["downtime"]:
        avoidable = report["restarted"] and not report["extras"]
        remedy = "; maxSurge with maxUnavailable: 0 avoids that" if avoidable else ""
        yield line(("  downtime   ", "bold red"), f"no replica stays available{remedy}")
    else:
        yield line(f"  available  at least {least} of the {count(now, 'replica')} available now")
    fewer = [
        f"{role} {pods['least']} of {pods['now']}"
        for role, pods in report["readyPods"].items()
        if pods["least"] < pods["now"]
    ]
    ready = f"at least {_some(fewer, _ROLES_SHOWN)}" if fewer else "never fewer than now"
    yield line(f"  ready pods {ready}")


def _amounts(requests: dict[str, str]) -> str:
    """GPUs and other devices first."""
    names = sorted(requests, key=lambda name: "/" not in name)
    return _some([f"+{requests[name]} {name}" for name in names], _ROLES_SHOWN)


def _some(words: Sequence[str], most: int) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if words[most:] else "")
