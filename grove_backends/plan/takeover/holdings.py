"""What the cluster holds of one set, and the marks that Grove leaves on it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import owns
from grove_backends.plan.cliqueset.acceptance import References
from grove_backends.plan.gang.observed import Objects

# The stored version comes first: the other may need a conversion webhook that is gone.
GANG_MAP = Kind("grove.io", "podgangmaps", "PodGangMap", ("v1beta1", "v1alpha1"))
GROVE_LEASE = "grove-operator-leader-election"
# Owners come before what they own. All carry the set's labels.
CHILDREN = (
    *(kinds.GROUP, kinds.CLIQUE, kinds.GANG, kinds.POD, kinds.SERVICE, kinds.HPA),
    *(kinds.CLAIM, kinds.COMPUTE_DOMAIN, GANG_MAP),
)


@dataclass(frozen=True)
class Holdings:
    owner: Obj
    # `CHILDREN` and revisions by the set's labels, and all scheduler groups of its namespace.
    objects: Objects
    references: References = field(default_factory=References)
    # The Leases named `GROVE_LEASE`. None if they may not be listed.
    leases: Sequence[Obj] | None = ()

    def all(self, kind: Kind) -> Mapping[str, Obj]:
        return self.objects.get(kind) or {}

    def own(self, kind: Kind) -> list[Obj]:
        """Those that the set owns, itself or through its children. Labels prove nothing."""
        return [obj for obj in self.all(kind).values() if _has_owner_in(obj, self._family)]

    def everything(self) -> Iterator[tuple[Kind, Obj]]:
        yield kinds.SET, self.owner
        for kind in CHILDREN:
            yield from ((kind, obj) for obj in self.own(kind))

    def child(self, kind: Kind, name: str) -> Obj | None:
        found = self.all(kind).get(name)
        return found if found and owns(self.owner, found) else None

    @cached_property
    def _family(self) -> set[str]:
        uids = {self.owner["metadata"]["uid"]}
        for kind in (kinds.GROUP, kinds.CLIQUE, kinds.GANG, kinds.POD):
            found = self.all(kind).values()
            uids |= {obj["metadata"]["uid"] for obj in found if _has_owner_in(obj, uids)}
        return uids


def name_of(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def _has_owner_in(obj: Obj, uids: set[str]) -> bool:
    return any(owner["uid"] in uids for owner in obj["metadata"].get("ownerReferences") or ())
