"""The forecast of one set's move, for a person."""

from collections.abc import Iterator

from rich.text import Text

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.cli.screen import count, line


def describe(move: Obj) -> Iterator[Text]:
    source = f"from {', '.join(move['from'])} " if move["from"] else ""
    yield line((f"{move['namespace']}/{move['name']}", "bold"), f": {source}to {move['to']}")
    for title, style in (("gained", "green"), ("lost", "yellow")) if move["from"] else ():
        rows = [
            f"{c['requirement']}: {c['before']} on {c['from']}, then {c['after']} ({c['detail']})"
            for c in move[title]
        ]
        for row in rows or ["nothing"]:
            yield line((f"  {title:<10}", style if rows else ""), row)
    if move["restartedGangs"]:
        what = f"{count(move['restartedPods'], 'pod')} in {count(move['restartedGangs'], 'gang')}"
        yield line(f"  restarted {what}, {_pace(move)}")
    else:
        yield line("  restarted nothing")
    if move["restartedGangs"] and move["maxSurge"]:
        extras = count(move["maxSurge"], "extra replica")
        yield line(f"  surge     up to {extras} on {move['to']}, which needs room for that")
    if move["unplacedGangs"]:
        when = "on resume" if move["paused"] else "at once"
        yield line(f"  {when:<10}{count(move['unplacedGangs'], 'gang')} with no pod placed")
    if waiting := move["nextAttemptGangs"]:
        yield line(f"  later     {count(waiting, 'gang')}, with the job's next attempt or a resume")
    if staying := move["stayingGangs"]:
        more = f" and {len(staying) - 1} more" if staying[1:] else ""
        why = f"by its own {labels.BACKEND} label; --reset-gangs moves such gangs too"
        yield line(f"  staying   gang {staying[0]}{more}, {why}")
    if reset := move.get("resetGangs"):
        more = f" and {len(reset) - 1} more" if reset[1:] else ""
        yield line(f"  reset     the own {labels.BACKEND} label of gang {reset[0]}{more}")
    if move["heldGangs"]:
        held = count(move["heldGangs"], "gang")
        yield line(f"  staying   {held} of the replicas below the partition, {move['partition']}")
    if move["paused"]:
        resume = f"grove-backends rollout resume {move['name']} -n {move['namespace']}"
        yield line(("  paused    ", "yellow"), f"nothing moves until you run: {resume}")
    if move["downtime"]:
        surge = "" if move["maxSurge"] else "maxSurge: 1 and "
        remedy = f"to avoid that, set {surge}maxUnavailable: 0 in spec.updateStrategy"
        cause = "no replica is left to serve during the move"
        yield line(("  downtime  ", "bold red"), f"{cause}; {remedy}")


def _pace(move: Obj) -> str:
    if move["onDelete"]:
        return "each gang once you delete its pods (OnDelete)"
    most = min(move["maxUnavailable"] + move["maxSurge"], move["replicas"] - move["partition"])
    pace = f"{count(most, 'replica')} of {move['replicas']} at a time"
    return pace if move["maxUnavailable"] else f"{pace}, each once an extra serves in its place"
