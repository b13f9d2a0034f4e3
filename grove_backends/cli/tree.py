"""Draws an explanation. Parts that are alike are folded, so that a large set fits a screen."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import datetime
from itertools import groupby

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text
from rich.tree import Tree

from grove_backends.api.types import Obj
from grove_backends.cli.screen import count, line

_NEVER_FOLDED = {"replica": 3, "gang": 3, "clique": 6}
_KINDS_SHOWN = 8
_RANGES_SHOWN = 6
_LONGEST_MESSAGE = 600
# The status in which a condition needs attention. `Available` is told by the tree itself.
_TROUBLES = {
    "Accepted": ("False",),
    "Translated": ("False",),
    "FullyEnforced": ("False",),
    "Failed": ("True",),
    "TopologyLevelsUnavailable": ("True", "Unknown"),
}


def draw(report: Obj, *, fold: bool = True) -> Group:
    tree = Tree(
        line(
            (f"{report['namespace']}/{report['name']}", "bold"),
            f" on {report['backend']}: " if report["backend"] else ": ",
            _headline(report),
        ),
        guide_style="dim",
    )
    for replica, alike in _folded(report["replicas"], "replica", _replica_kind, fold, tree):
        others = _ranges([other["index"] for other in alike])
        note = f"  (and {len(alike)} like it: {others})" if alike else ""
        role = ", extra" * replica["extra"] + ", below the partition" * replica["belowPartition"]
        role += f", attempt {replica['attempt']}" if replica["attempt"] else ""
        title = line(f"replica {replica['index']}", (role, "cyan"), (note, "dim"))
        _draw_replica(tree.add(title), replica, fold)
    parts: list[RenderableType] = [tree]
    for section in filter(None, (list(_findings(report)), list(_events(report)))):
        parts += [Text(), *section]
    return Group(*parts)


def _headline(report: Obj) -> tuple[str, str]:
    available, desired = report["availableReplicas"], report["desiredReplicas"]
    if not (job := report["job"]) or "state" not in job:
        return f"{available} of {count(desired, 'replica')} available", _style(available >= desired)
    spent = f", {job['retries']} of backoffLimit spent" if job.get("retries") else ""
    text = f"job {job['state']}, attempt {job.get('attempt', 1)}{spent}"
    return text, _style(job["state"] in ("Running", "Complete"))


def _draw_replica(branch: Tree, replica: Obj, fold: bool) -> None:
    for gang, alike in _folded(replica["gangs"], "gang", _gang_kind, fold, branch):
        moving = gang["requestedBackend"] != gang["backend"]
        node = branch.add(
            line(
                f"gang {gang['name']}: ",
                (gang["phase"], _style(gang["ready"] or gang["phase"] == "Succeeded")),
                f" on {gang['backend']}",
                (f", fell back from {left}" if (left := gang["fellBackFrom"]) else "", "cyan"),
                (f", asked to move to {gang['requestedBackend']}" if moving else "", "cyan"),
                *_reason(gang["waiting"]),
                _and_more(alike),
            )
        )
        for clique, more in _folded(gang["cliques"], "clique", _clique_kind, fold, node):
            node.add(line(*_clique(clique, gang), _and_more(more)))
        for kind, objects in groupby(gang["schedulerObjects"], _object_kind):
            names = [obj["name"] for obj in objects]
            for name in names[:1] if fold else names:
                note = f" and {len(names) - 1} more" if fold and names[1:] else ""
                node.add(line((f"{kind} {name}{note}", "dim")))


def _clique(clique: Obj, gang: Obj) -> Iterator[str | tuple[str, str]]:
    ended = gang["phase"] in ("Succeeded", "Failed")
    finished, unfinished = clique["finished"], clique["pods"] - clique["finished"]
    counts = [f"{clique['ready']}/{unfinished} ready"] if unfinished or not finished else []
    counts += [f"{finished} succeeded"] if finished else []
    yield f"clique {clique['name']}: {', '.join(counts)}"
    yield from ((f", {mark}", "cyan") for mark in _marks(clique))
    if clique["ready"] < unfinished and not ended:
        held = f", {clique['heldBack']} held back" if clique["heldBack"] else ""
        yield f", {clique['placed']} placed{held}, needs {clique['minimum']}"
    if _code(clique["waiting"]) != _code(gang["waiting"]):
        yield from _reason(clique["waiting"])


def _marks(clique: Obj) -> Iterator[str]:
    if clique["extraPods"]:
        yield f"with {count(clique['extraPods'], 'extra pod')}"
    if clique["inExtraGroupReplica"]:
        yield "in an extra replica of its group"
    if clique["presence"] != "Staying":
        yield clique["presence"].lower()


def _findings(report: Obj) -> Iterator[RenderableType]:
    if not report["observed"]:
        message = "status is of an earlier spec; if that lasts, check that an operator watches it"
        yield line(("Not observed", "bold yellow"), f": {message}")
    waiting = report["waiting"] or {}
    for found in report["conditions"]:
        message = found.get("message", "")
        said_below = message and message in waiting.get("message", "")
        if found["status"] in _TROUBLES.get(found["type"], ()) and not said_below:
            yield line(
                (f"{found['type']}={found['status']}", "bold yellow"), f" ({found['reason']})"
            )
            yield from (_indented(line(_clipped(part))) for part in message.splitlines())
        elif found["type"] == "Accepted" and found["status"] == "True":
            for warning in message.splitlines():
                yield line(("Warning", "bold yellow"), f": {_clipped(warning)}")
    yield from _job_findings(report)
    if (switch := report["switch"]) and switch["state"] != "Done":
        progress = f": {switch['state']}, {switch['progress']} gangs moved"
        yield line((f"Switch to {switch['target']}", "bold cyan"), progress)
    if report["paused"]:
        resume = f"grove-backends rollout resume {report['name']} -n {report['namespace']}"
        yield line(("Paused", "bold cyan"), f": no replica is updated or moved until: {resume}")
    if partition := report["partition"]:
        yield line(
            ("Partition", "bold cyan"), f": replicas below {partition} are not updated or moved"
        )
    if report["updateWaitsFor"] and not (waiting or report["paused"]):
        yield line(("The update waits", "bold cyan"), f" for {report['updateWaitsFor']}")
    if waiting:
        yield line((f"Waiting ({waiting['reason']})", "bold yellow"), f": {waiting['message']}")
        if detail := waiting.get("detail"):
            yield _indented(line(_clipped(detail)))


def _job_findings(report: Obj) -> Iterator[RenderableType]:
    job = report["job"] or {}
    if failure := job.get("lastFailure"):
        yield line(("Last retried", "bold yellow"), f" because {_clipped(failure)}")
    if change := job.get("pendingChange"):
        yield line(("Not taken yet", "bold cyan"), f": {change}")
    for name, parents in () if "completionTime" in job else report["laterStages"].items():
        yield line(("Not begun", "bold cyan"), f": {name} depends on {', '.join(parents)}")


def _events(report: Obj) -> Iterator[RenderableType]:
    if refusal := report.get("eventsUnavailable"):
        yield line((f"Events are not shown: {refusal}", "dim"))
    if report["events"]:
        yield line(("Recent events", "bold"))
    for event in report["events"]:
        when = datetime.fromisoformat(event["time"]).astimezone().strftime("%b %d %H:%M:%S")
        times = f" ({event['count']} times)" if event["count"] > 1 else ""
        yield _indented(
            line(
                (f"{when} {event['source'] or event['object']} ", "dim"),
                (event["reason"], "yellow" if event["type"] == "Warning" else ""),
                f"{times}: {_clipped(event['message'])}",
            )
        )


def _folded(
    parts: Sequence[Obj], noun: str, kind_of: Callable[[Obj], Hashable], fold: bool, parent: Tree
) -> Iterator[tuple[Obj, list[Obj]]]:
    """One part of each kind, with those like it. What is left out is noted on `parent`."""
    if not fold or len(parts) <= _NEVER_FOLDED[noun]:
        yield from ((part, []) for part in parts)
        return
    by_kind: dict[Hashable, list[Obj]] = {}
    for part in parts:
        by_kind.setdefault(kind_of(part), []).append(part)
    kinds = list(by_kind.values())
    if len(kinds) > _KINDS_SHOWN:
        kinds.sort(key=lambda alike: not any(p["waiting"] for p in alike[0].get("gangs", alike)))
    yield from ((first, alike) for first, *alike in kinds[:_KINDS_SHOWN])
    if rest := sum(map(len, kinds[_KINDS_SHOWN:])):
        parent.add(line((f"and {count(rest, f'other {noun}')}; --all shows them", "dim")))


def _replica_kind(replica: Obj) -> Hashable:
    role = replica["extra"], replica["belowPartition"], replica["attempt"]
    return role, frozenset(map(_gang_kind, replica["gangs"]))


def _gang_kind(gang: Obj) -> Hashable:
    templates = frozenset((clique["template"], *_marks(clique)) for clique in gang["cliques"])
    state = gang["phase"], gang["backend"], gang["requestedBackend"], _code(gang["waiting"])
    return state, templates


def _clique_kind(clique: Obj) -> Hashable:
    state = clique["pods"], clique["ready"], clique["finished"], _code(clique["waiting"])
    return clique["template"], state, *_marks(clique)


def _object_kind(obj: Obj) -> str:
    return f"{obj['kind']}.{obj['apiVersion'].rpartition('/')[0]}".rstrip(".")


def _ranges(numbers: Sequence[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return ", ".join(spans[:_RANGES_SHOWN]) + (", ..." if spans[_RANGES_SHOWN:] else "")


def _code(waiting: Obj | None) -> str | None:
    return waiting["reason"] if waiting else None


def _reason(waiting: Obj | None) -> list[tuple[str, str]]:
    return [(f" - {_clipped(waiting['message'])}", "yellow")] if waiting else []


def _and_more(alike: Sequence[Obj]) -> tuple[str, str]:
    return f"  (and {len(alike)} like it)" if alike else "", "dim"


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "..."


def _indented(text: Text) -> RenderableType:
    return Padding(text, (0, 0, 0, 2), expand=False)


def _style(good: bool) -> str:
    return "green" if good else "yellow"
