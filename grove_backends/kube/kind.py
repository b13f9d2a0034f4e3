"""A kind of object as data, so that one request builder serves every kind. Does no I/O."""

from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import quote

Obj = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of Kubernetes object. `versions` are listed best first, and requests use the first."""

    group: str
    plural: str
    kind: str
    versions: tuple[str, ...]
    namespaced: bool = True

    def __hash__(self) -> int:
        """Kinds key every lookup of the planner, and a string keeps its hash."""
        return hash(self.plural)

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def version(self) -> str:
        return self.versions[0]

    def at(self, version: str) -> Self:
        """The same kind in one version only."""
        return replace(self, versions=(version,))

    def api_version(self, version: str | None = None) -> str:
        """An object's `apiVersion`, by default in the best version."""
        version = version or self.version
        return f"{self.group}/{version}" if self.group else version

    def describes(self, obj: Obj) -> bool:
        group, _, version = str(obj.get("apiVersion")).rpartition("/")
        return obj.get("kind") == self.kind and group == self.group and version in self.versions

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        """The URL path of an object, or of the collection if no name is given."""
        path = group_path(self.group, self.version)
        if namespace and self.namespaced:
            path += f"/namespaces/{_segment(namespace)}"
        path += f"/{self.plural}"
        if name is not None:
            path += f"/{_segment(name)}"
        return f"{path}/{subresource}" if subresource else path


NAMESPACE = Kind("", "namespaces", "Namespace", ("v1",), namespaced=False)


def group_path(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


def _segment(name: str) -> str:
    # An empty name would address the whole collection, which a DELETE would then empty.
    if not name:
        raise ValueError("an object's name cannot be empty")
    return quote(name, safe="")
