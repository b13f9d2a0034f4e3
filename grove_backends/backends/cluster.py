"""What a backend may know about the cluster. It is data, so any release can be tested offline."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from grove_backends.api.types import Obj
from grove_backends.objects.kinds import CRD, Kind


@dataclass(frozen=True)
class Cluster:
    """Served versions, CRD schemas, and the objects of the kinds that backends read.

    An offline cluster serves the best version of every kind that `served` does not mention,
    and backends assume that the queues and topologies they need exist in it.
    """

    served: Mapping[Kind, tuple[str, ...]] = field(default_factory=dict)
    schemas: Mapping[Kind, Obj] = field(default_factory=dict)
    objects: Mapping[Kind, Mapping[tuple[str, str], Obj]] = field(default_factory=dict)
    offline: bool = False
    # Namespaced objects are seen only in these. Empty for all.
    namespaces: tuple[str, ...] = ()

    @classmethod
    def of(cls, kinds: Iterable[Kind], objects: Iterable[Obj]) -> "Cluster":
        """The cluster that holds exactly `objects`, whose CRDs say what it serves."""
        given = list(objects)
        crds = {o["metadata"]["name"]: o for o in given if o["kind"] == CRD.kind}
        served, schemas, held = {}, {}, {}
        for kind in kinds:
            if str(kind) in crds:
                versions = {v["name"]: v for v in crds[str(kind)]["spec"]["versions"]}
                served[kind] = tuple(v for v in kind.versions if versions.get(v, {}).get("served"))
                if served[kind]:
                    schemas[kind] = versions[served[kind][0]]["schema"]["openAPIV3Schema"]
            held[kind] = {
                (o["metadata"].get("namespace", "") * kind.namespaced, o["metadata"]["name"]): o
                for o in given
                if kind.describes(o)
            }
        return cls(served, schemas, held)

    @classmethod
    def assumed(
        cls,
        kinds: Iterable[Kind] = (),
        objects: Iterable[Obj] = (),
        api_versions: Iterable[str] = (),
    ) -> "Cluster":
        """An offline cluster. CRDs among `objects`, or `api_versions`, select older releases."""
        kinds = tuple(kinds)
        known = cls.of(kinds, objects)
        pinned = {text.rpartition("/")[0]: text.rpartition("/")[2] for text in api_versions}
        older = {kind: (pinned[kind.group],) for kind in kinds if kind.group in pinned}
        return replace(known, served={**known.served, **older}, offline=True)

    def version(self, kind: Kind) -> str | None:
        """The best version of `kind` that is served."""
        served = self.served.get(kind, kind.versions if self.offline else ())
        return next((version for version in kind.versions if version in served), None)

    def has_field(self, kind: Kind, path: str) -> bool:
        """Whether the API server would keep the field at a dotted path, such as `spec.queue`."""
        schema = self.schemas.get(kind)
        if not schema:
            return self.version(kind) is not None
        for name in path.split("."):
            schema = schema.get("items", schema)
            if name not in schema.get("properties", ()):
                return bool(schema.get("x-kubernetes-preserve-unknown-fields"))
            schema = schema["properties"][name]
        return True

    def max_items(self, kind: Kind, path: str) -> int | None:
        """How long the CRD lets the list at a dotted path be, if it says."""
        schema = self.schemas.get(kind) or {}
        for name in path.split("."):
            schema = schema.get("properties", {}).get(name, {})
        return schema.get("maxItems")

    def get(self, kind: Kind, name: str, namespace: str = "") -> Obj | None:
        return self.objects.get(kind, {}).get((namespace, name))

    def all(self, kind: Kind) -> Iterable[Obj]:
        return self.objects.get(kind, {}).values()

    def knows(self, kind: Kind) -> bool:
        """Whether an object of `kind` that `get` does not find is really absent."""
        return not self.offline and self.version(kind) is not None

    def new(self, kind: Kind, name: str, spec: Obj, **metadata: object) -> Obj:
        """An object in the served version. Fields of `spec` that are None are left out."""
        return {
            "apiVersion": kind.api_version(self.version(kind)),
            "kind": kind.kind,
            "metadata": {"name": name, **metadata},
            "spec": present(spec),
        }


def present(fields: Obj) -> Obj:
    return {name: value for name, value in fields.items() if value is not None}
