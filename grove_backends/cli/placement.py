"""Draws where a set's pods are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree

from grove_backends.api.types import Obj
from grove_backends.cli.screen import count, line

_BRANCHES_SHOWN, _PODS_SHOWN, _CONSTRAINTS_SHOWN = 16, 6, 10
_STYLES = {"required": "bold red", "preferred": "yellow"}


def draw_placement(report: Obj, *, fold: bool = True) -> Group:
    placement = report["placement"]
    unmet = [found for found in placement["constraints"] if not found["holds"]]
    unmet.sort(key=lambda found: found["mode"] != "required")
    # A pod gets the mark of the first constraint that it breaks.
    marks = {name: found for found in reversed(unmet) for name in found["podsOutside"]}
    bound = [pod for pod in placement["pods"] if pod["node"]]
    nodes = count(len({pod["node"] for pod in bound}), "node")
    title = f"{report['namespace']}/{report['name']}"
    tree = Tree(
        line((title, "bold"), f": {count(len(bound), 'pod')} on {nodes}"), guide_style="dim"
    )
    _branch(tree, bound, [level["domain"] for level in placement["levels"]], marks, fold)
    if waiting := [pod for pod in placement["pods"] if not pod["node"]]:
        tree.add(line(("no node: ", "yellow"), *_pods(waiting, marks, fold)))
    notes = list(_notes(placement, unmet, fold))
    return Group(tree, *([Text(), *notes] if notes else []))


def _branch(
    parent: Tree, pods: Sequence[Obj], levels: Sequence[str], marks: dict[str, Obj], fold: bool
) -> None:
    groups: dict[str, list[Obj]] = defaultdict(list)
    for pod in pods:
        groups[(pod["domains"][levels[0]] if levels else pod["node"]) or ""].append(pod)
    names = sorted(groups, key=lambda name: (len(name), name))
    marked = sorted(names, key=lambda name: not any(pod["name"] in marks for pod in groups[name]))
    shown = set(marked[:_BRANCHES_SHOWN] if fold else names)
    for name in (name for name in names if name in shown):
        if levels:
            title = f"{levels[0]} {name}" if name else f"no {levels[0]}"
            _branch(parent.add(line(title)), groups[name], levels[1:], marks, fold)
        else:
            parent.add(line(f"node {name}: ", *_pods(groups[name], marks, fold)))
    if hidden := len(names) - len(shown):
        noun = levels[0] if levels else "node"
        parent.add(line((f"and {count(hidden, f'other {noun}')}; --all shows them", "dim")))


def _pods(
    pods: Sequence[Obj], marks: dict[str, Obj], fold: bool
) -> Iterator[str | tuple[str, str]]:
    names = sorted((pod["name"] for pod in pods), key=lambda name: name not in marks)
    shown = names[:_PODS_SHOWN] if fold else names
    for position, name in enumerate(shown):
        yield f"{', ' if position else ''}{name}"
        if found := marks.get(name):
            yield f" (outside its {found['mode']} {found['domain']})", _STYLES[found["mode"]]
    if hidden := len(names) - len(shown):
        yield f" and {hidden} more", "dim"


def _notes(placement: Obj, unmet: Sequence[Obj], fold: bool) -> Iterator[RenderableType]:
    if refusal := placement.get("unavailable"):
        yield line((f"Domains are not shown: {refusal}", "dim"))
    for found in unmet[:_CONSTRAINTS_SHOWN] if fold else unmet:
        required, outside = found["mode"] == "required", found["podsOutside"]
        where = f"outside {found['value']}" if found["value"] else "on nodes that are in none"
        yield line(
            ("Broken" if required else "Not met", _STYLES[found["mode"]]),
            f": {found['scope']} {'must' if required else 'should'} share one {found['domain']}, ",
            f"and has {count(len(outside), 'pod')} {where}",
        )
    if fold and (hidden := len(unmet[_CONSTRAINTS_SHOWN:])):
        yield line((f"and {hidden} more; --all shows them", "dim"))
    placed = [found for found in placement["constraints"] if found["value"]]
    if placed and not unmet:
        yield line(("Every topology constraint holds", "green"))
