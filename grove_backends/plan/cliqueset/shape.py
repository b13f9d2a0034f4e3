"""Which standalone cliques and groups a replica has, while an edit adds or removes some."""

from collections.abc import Iterator, Mapping
from typing import TypeVar, cast

from grove_backends.api import labels, names
from grove_backends.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import annotations_of, is_deleted, is_orphan, number, owns
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.policy.replica import Presence

T = TypeVar("T", bound=CliqueTemplate | GroupTemplate)


class Shape:
    """`base` is the replica's base PodGang. A `frozen` replica keeps the parts that it has."""

    def __init__(
        self,
        accepted: Accepted,
        owner: Obj,
        index: int,
        observed: Observed,
        base: Obj | None,
        *,
        frozen: bool,
    ) -> None:
        self._accepted, self._owner, self._index = accepted, owner, index
        self._observed, self._base, self._frozen = observed, base, frozen
        # A job changes its shape only between attempts, and so all at once.
        self._specs = (accepted, *(() if accepted.job else accepted.earlier))
        # What a frozen replica makes its new parts from.
        self.previous = accepted.previous(owner) if frozen else None
        # It lacks a part of the newest spec.
        self.withheld = False

    def cliques(self) -> Iterator[tuple[CliqueTemplate, Presence]]:
        before = self.previous.standalone_by_name if self.previous else None
        return self._parts(kinds.CLIQUE, [spec.standalone_by_name for spec in self._specs], before)

    def groups(self) -> Iterator[tuple[GroupTemplate, Presence]]:
        before = self.previous.groups if self.previous else None
        return self._parts(kinds.GROUP, [spec.groups for spec in self._specs], before)

    def _parts(
        self, kind: Kind, versions: list[Mapping[str, T]], before: Mapping[str, T] | None
    ) -> Iterator[tuple[T, Presence]]:
        newest, *earlier = versions
        for name, template in newest.items():
            stored = self._stored(kind, name)
            if before is not None and name not in before and not (stored or self._is_listed(name)):
                self.withheld = True
            elif stored:
                joining = labels.JOINING in annotations_of(stored)
                yield template, Presence.JOINING if joining else Presence.STAYING
            else:
                added = any(name not in version for version in earlier)
                joining = added and self._runs() and not self._is_listed(name)
                yield template, Presence.JOINING if joining else Presence.STAYING
        gone = {
            n: t for version in reversed(earlier) for n, t in version.items() if n not in newest
        }
        for name, template in gone.items():
            if stored := self._stored(kind, name):
                withdrawn = labels.JOINING in annotations_of(stored)
                if (self._frozen and not withdrawn) or not self._is_spent(stored):
                    presence = Presence.WITHDRAWN if withdrawn else Presence.LEAVING
                    yield _at_present_size(template, stored), presence
            elif before and name in before and (self._base is None or self._is_listed(name)):
                yield template, Presence.LEAVING

    def _stored(self, kind: Kind, name: str) -> Obj | None:
        found = self._observed.of(kind).get(self._full(name))
        ours = found and not is_deleted(found) and (owns(self._owner, found) or is_orphan(found))
        return found if ours else None

    def _full(self, name: str) -> str:
        return names.child(self._accepted.name, self._index, name)

    def _listed(self, full: str) -> Iterator[Obj]:
        """The base gang's roles that are this clique, or in this group's first replica."""
        roles = self._base["spec"].get("podgroups", ()) if self._base else ()
        return (r for r in roles if r["name"] == full or r["name"].startswith(f"{full}-0-"))

    def _is_listed(self, name: str) -> bool:
        return any(self._listed(self._full(name)))

    def _runs(self) -> bool:
        return self._base is not None and any(pod.node for pod in self._observed.pods.values())

    def _is_spent(self, stored: Obj) -> bool:
        """It is at zero, and the scheduler no longer expects any of its pods."""
        name = stored["metadata"]["name"]
        return not (
            stored["spec"].get("replicas")
            or any(role.get("podReferences") for role in self._listed(name))
            or any(pod.live and pod.owner_name == name for pod in self._observed.pods.values())
            or any(owns(stored, clique) for clique in self._observed.of(kinds.CLIQUE).values())
        )


def _at_present_size(template: T, stored: Obj) -> T:
    """It follows no template any more, so that it stays at zero once it is there."""
    followed = number(annotations_of(stored).get(labels.TEMPLATE_REPLICAS)) or 0
    change: Obj = {"replicas": followed}
    if isinstance(template, CliqueTemplate):
        change = {"spec": template.spec.model_copy(update=change)}
    return cast(T, template.model_copy(update=change))
