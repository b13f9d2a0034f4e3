"""Everything that was read from the cluster, and what could not be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.doctor.documents import parse
from grove_backends.doctor.findings import Unknown
from grove_backends.doctor.programs import Program, programs_of
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind

DEPLOYMENT = Kind("apps", "deployments", "Deployment", ("v1",))
CONFIG_MAP = Kind("", "configmaps", "ConfigMap", ("v1",))
WEBHOOKS = Kind(
    "admissionregistration.k8s.io",
    "mutatingwebhookconfigurations",
    "MutatingWebhookConfiguration",
    ("v1",),
    namespaced=False,
)

ASK = "ask for that permission, or use another --context"
USE_CANARY = "look at its configuration yourself; --canary tests all-or-nothing without it"


@dataclass(frozen=True)
class Survey:
    namespace: str
    kubernetes: str = ""
    # As the operator would see it, less what the user may not read.
    cluster: Cluster = field(default_factory=Cluster)
    objects: Mapping[Kind, Sequence[Obj]] = field(default_factory=dict)
    # Why a kind could not be listed.
    unread: Mapping[Kind, str] = field(default_factory=dict)
    # The pods of kube-apiserver, kube-scheduler and kube-controller-manager.
    control_plane: Sequence[Obj] = ()
    # By namespace and name: the object, None if it is absent, or why it could not be read.
    config_maps: Mapping[tuple[str, str], Obj | str | None] = field(default_factory=dict)

    def all(self, kind: Kind) -> Sequence[Obj]:
        return self.objects.get(kind, ())

    def named(self, kind: Kind, name: str) -> Obj | None:
        """A namespaced kind is looked for in the survey's namespace."""
        return next((obj for obj in self.here(kind) if obj["metadata"]["name"] == name), None)

    def here(self, kind: Kind) -> list[Obj]:
        own = self.namespace
        return [obj for obj in self.all(kind) if obj["metadata"].get("namespace", own) == own]

    @cached_property
    def programs(self) -> list[Program]:
        holders = (*self.all(DEPLOYMENT), *self.control_plane)
        return [program for holder in holders for program in programs_of(holder)]

    @property
    def may_have_claims(self) -> bool:
        return bool(self.all(kinds.DEVICE_CLASS)) or kinds.DEVICE_CLASS in self.unread

    def config_map(self, namespace: str, name: str) -> Obj | None:
        found = self.config_maps.get((namespace, name))
        if isinstance(found, str):
            raise Unknown(f"ConfigMap {namespace}/{name}", found, ASK)
        return found

    def config_of(self, program: Program) -> tuple[str, Obj]:
        """Where the program's configuration file comes from, and what it holds."""
        if program.config_source is None:
            cause = f"its configuration, {program.config_path}, does not come from a ConfigMap"
            raise Unknown(str(program), cause, USE_CANARY)
        name, key = program.config_source
        where = f"ConfigMap {program.namespace}/{name}, {key}"
        text = ((self.config_map(program.namespace, name) or {}).get("data") or {}).get(key)
        if text is None:
            raise Unknown(where, f"{program} mounts it, but it does not exist", "restore it")
        return where, parse(text, where)
