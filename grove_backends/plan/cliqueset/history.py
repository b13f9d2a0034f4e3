"""Which earlier revisions a set keeps: those that its pods need, and some for `rollout undo`."""

from collections.abc import Container, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from grove_backends.api import limits, names
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.writes import Plan
from grove_backends.plan.cliqueset.accepted import Accepted

DEFAULT_LIMIT = 10
# What says how many pods there are, or how fast they are replaced. The history ignores these.
CLIQUE_SCALE, GROUP_SCALE = ("replicas", "autoScalingConfig"), ("replicas", "scaleConfig")
PACE, BUDGET = "rollingUpdate", "disruptionBudget"


def template_digest(template: Obj) -> str:
    """Of a revision's `spec.template`. Revisions with the same are one entry of the history."""

    def without(obj: Obj, *keys: str) -> Obj:
        return {key: value for key, value in obj.items() if key not in keys}

    def of_clique(clique: Obj) -> Obj:
        spec = without(clique["spec"], *CLIQUE_SCALE)
        spec["podSpec"] = without(spec["podSpec"], "schedulerName")
        return {**without(clique, PACE), "spec": spec}

    groups = [without(g, PACE, *GROUP_SCALE) for g in template.get("podCliqueScalingGroups", ())]
    cliques = [of_clique(clique) for clique in template["cliques"]]
    parts = {"cliques": cliques, "podCliqueScalingGroups": groups}
    return names.digest({**without(template, BUDGET), **parts}, 20)


class _Contents(NamedTuple):
    # What a summary's `templates` may name.
    offers: Set[str]
    digest: str
    size: int


@dataclass
class _Entry:
    contents: _Contents
    # Read only while it is in use: an opened spec is many times its text.
    accepted: Accepted | None


class History:
    """Remembers what each revision holds, by UID."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._newest: tuple[Accepted, _Contents] | None = None

    def update(
        self, plan: Plan, running: Accepted, older: Sequence[Obj], in_use: Container[str] | None
    ) -> None:
        """Prunes `older`, and gives `running` those in use, or all while that is not known."""
        known, self._entries, earlier = self._entries, {}, []
        if older:
            if self._newest is None or self._newest[0] is not running:
                self._newest = running, _contents(running)
            for revision, entry, needed in self._kept(plan, running, older, known, in_use):
                entry.accepted = (
                    (entry.accepted or Accepted(revision["data"], 0)) if needed else None
                )
                self._entries[revision["metadata"]["uid"]] = entry
                earlier += [entry.accepted] if entry.accepted else []
        else:
            self._newest = None
        running.set_earlier(earlier)

    def _kept(
        self,
        plan: Plan,
        running: Accepted,
        older: Sequence[Obj],
        known: dict[str, _Entry],
        in_use: Container[str] | None,
    ) -> Iterator[tuple[Obj, _Entry, bool]]:
        """Newest first, and whether pods need it. The others are deleted."""
        assert self._newest
        offered, digests = set(self._newest[1].offers), {self._newest[1].digest}
        limit, room = running.spec.revision_history_limit, limits.BYTES_OF_HISTORY
        for revision in reversed(older):
            if (entry := known.get(revision["metadata"]["uid"])) is None:
                accepted = Accepted(revision["data"], 0)
                entry = _Entry(_contents(accepted), accepted)
            offers, digest, size = entry.contents
            needed = any(in_use is None or name in in_use for name in offers - offered)
            listed = digest not in digests and size <= room
            listed &= len(digests) <= (DEFAULT_LIMIT if limit is None else limit)
            if listed:
                digests.add(digest)
                room -= size
            if needed:
                offered |= offers
            if needed or listed:
                yield revision, entry, needed
            else:
                plan.delete(kinds.REVISION, revision)


def _contents(accepted: Accepted) -> _Contents:
    digest = template_digest(accepted.data["spec"]["template"])
    return _Contents(accepted.offers, digest, len(orjson.dumps(accepted.data)))
