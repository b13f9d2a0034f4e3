"""A PodGang as a backend sees it: one cohort of pods that start together."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from grove_backends.api import labels
from grove_backends.api.names import digest
from grove_backends.api.requests import total_resources
from grove_backends.api.types import Obj
from grove_backends.backends.marks import require_node_label

Level = Literal["gang", "group", "role"]

_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_PLACE = re.compile(r"-([0-9]{1,10})(?:c([0-9]{1,10}))?$")


@dataclass(frozen=True, slots=True)
class Shape:
    """What the scheduler cares about in a role's pods. `name` is empty if that is unknown."""

    name: str = ""
    requests: Mapping[str, str] = field(default_factory=dict)
    limits: Mapping[str, str] = field(default_factory=dict)
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: list[Obj] = field(default_factory=list)
    affinity: Obj = field(default_factory=dict)
    topology_spread_constraints: list[Obj] = field(default_factory=list)
    hints: Mapping[str, str] = field(default_factory=dict)
    # Only in a gang whose pods have different classes.
    priority_class_name: str | None = None
    resource_claims: list[Obj] = field(default_factory=list)
    shared_claims: bool = False
    # Empty unless the backend `needs_containers`, and in a PodGang that does not give it.
    pod_spec: Obj = field(default_factory=dict)

    def constraints(self) -> Obj:
        """The pod spec fields that limit where a pod may run."""
        fields = {
            "nodeSelector": self.node_selector,
            "tolerations": self.tolerations,
            "affinity": self.affinity,
            "topologySpreadConstraints": self.topology_spread_constraints,
        }
        return {name: value for name, value in fields.items() if value}


@dataclass(frozen=True, slots=True)
class Role:
    """Pods of one shape. `minimum` start with the gang; the rest of `replicas` are spares."""

    name: str
    label: str  # The name as a DNS label, unique in the gang.
    minimum: int
    replicas: int
    shape: Shape
    # Those that the gang's selectors name. Empty unless the backend `needs_labels`.
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Scope:
    """Roles whose pods must, or would rather, share one value of a node label."""

    level: Level
    name: str
    roles: tuple[Role, ...]
    required: str | None
    preferred: str | None


@dataclass(frozen=True, slots=True)
class Gang:
    name: str  # A DNS label, unique in the cluster, and new for each epoch and cohort.
    namespace: str
    podgang: str
    epoch: int
    cohort: int
    roles: tuple[Role, ...]
    scopes: tuple[Scope, ...]  # Widest first.
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    topology_name: str | None
    pinned_domain: tuple[str, str] | None
    priority_class_name: str | None
    termination_delay: str | None
    reuses_reservation: bool
    # The policy's, for this backend. `Backend.queue` also reads the scheduler's own keys.
    queue: str | None
    given_resources: Mapping[str, str] | None
    schedule_timeout_seconds: int | None
    preemptible: bool | None
    placement: str | None
    # No set owns it, so the operator does not restart it after `termination_delay`.
    handwritten: bool = False
    queues: Mapping[str, str] = field(default_factory=dict)
    has_fallback: bool = False

    @property
    def minimum(self) -> int:
        return sum(role.minimum for role in self.roles)

    @property
    def priority_classes(self) -> dict[str | None, str]:
        """Each class that its pods have, with the first role that has it."""
        found: dict[str | None, str] = {}
        for role in self.roles:
            found.setdefault(self.priority_class_name or role.shape.priority_class_name, role.name)
        return found

    @property
    def min_resources(self) -> dict[str, str]:
        """The policy's minResources, else the requests of every role's minimum."""
        if self.given_resources:
            return dict(self.given_resources)
        return total_resources((role.minimum, role.shape.requests) for role in self.roles)

    def name_for(self, part: str) -> str:
        """A DNS label, as unique as the gang's name, for an object that stands for one part."""
        return dns_label(f"{self.name}-{part.removeprefix(self.podgang + '-')}", [self.name, part])

    def at(self, level: Level) -> list[Scope]:
        return [scope for scope in self.scopes if scope.level == level]

    def constraints(self, role: Role) -> Obj:
        """The role's placement fields, for objects that stand in for its pods."""
        own = role.shape.constraints()
        return require_node_label(own, *self.pinned_domain) if self.pinned_domain else own


def dns_label(text: str, identity: object = None) -> str:
    """`text` if it is a DNS label and no `identity` is given; else a label ending in a hash."""
    if identity is None and _DNS_LABEL.fullmatch(text):
        return text
    return f"{_stem(text, 54)}-{digest(text if identity is None else identity, 8)}"


def place_of(name: str) -> tuple[int | None, int | None]:
    """The epoch and cohort that a `Gang.name` ends in."""
    found = _PLACE.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else (None, None)


def _stem(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "x"


class GangViews:
    """The cohorts of one PodGang. Each costs in proportion to its own roles."""

    def __init__(self, podgang: Obj, *, handwritten: bool = False) -> None:
        self._handwritten = handwritten
        self._metadata, self._spec = podgang["metadata"], podgang.get("spec") or {}
        self._groups = {group["name"]: group for group in self._spec.get("podgroups") or ()}
        self._shapes = {shape["name"]: _shape(shape) for shape in self._spec.get("podShapes") or ()}
        self._configs = self._spec.get("topologyConstraintGroupConfigs") or ()
        self._configs_of: dict[str, list[int]] = {}
        for position, config in enumerate(self._configs):
            for role in config.get("podGroupNames") or ():
                self._configs_of.setdefault(role, []).append(position)

    def cohort(self, epoch: int, cohort: int, minimums: Mapping[str, int] | None) -> Gang:
        """The roles in `minimums`, by default all at their minReplicas."""
        metadata, spec = self._metadata, self._spec
        name, namespace = metadata["name"], metadata.get("namespace") or "default"
        annotations = metadata.get("annotations") or {}
        policy = spec.get("schedulingPolicy") or {}
        if minimums is None:
            minimums = {role: group.get("minReplicas", 0) for role, group in self._groups.items()}
        # Sorted, as `minimums` comes back from the API server in no particular order.
        roles = {role: self._role(role, minimums[role]) for role in sorted(minimums)}

        # Several schedulers key groups by name alone, across namespaces.
        suffix = f"{digest([namespace, name], 8)}-{epoch}" + (f"c{cohort}" if cohort else "")
        given = policy.get("minResources") if cohort == 0 and any(minimums.values()) else None
        pinned = spec.get("pinnedDomain")
        return Gang(
            name=f"{_stem(name, 62 - len(suffix))}-{suffix}",
            namespace=namespace,
            podgang=name,
            epoch=epoch,
            cohort=cohort,
            roles=tuple(roles.values()),
            scopes=self._scopes(roles),
            labels=metadata.get("labels") or {},
            annotations=annotations,
            topology_name=annotations.get(labels.TOPOLOGY_NAME),
            pinned_domain=(pinned["key"], pinned["value"]) if pinned else None,
            priority_class_name=spec.get("priorityClassName") or None,
            termination_delay=spec.get("terminationDelay") or None,
            reuses_reservation=bool(spec.get("reuseReservationRef")),
            queue=policy.get("queue") or None,
            given_resources={key: str(value) for key, value in given.items()} if given else None,
            schedule_timeout_seconds=policy.get("scheduleTimeoutSeconds"),
            preemptible=policy.get("preemptible"),
            placement=policy.get("placement"),
            handwritten=self._handwritten,
            queues=policy.get("queues") or {},
            has_fallback=bool(policy.get("fallback")),
        )

    def _role(self, name: str, minimum: int) -> Role:
        group = self._groups.get(name, {})
        return Role(
            name,
            dns_label(name),
            max(0, minimum) if group else 0,
            len(group.get("podReferences") or ()),
            self._shapes.get(group.get("shape")) or Shape(),
            (self._spec.get("podLabels") or {}).get(name) or {},
        )

    def _scopes(self, roles: dict[str, Role]) -> tuple[Scope, ...]:
        holders: list[tuple[Level, str, Obj, list[str]]]
        holders = [("gang", self._metadata["name"], self._spec, list(roles))]
        for position in sorted({i for role in roles for i in self._configs_of.get(role, ())}):
            config = self._configs[position]
            holders.append(("group", config["name"], config, config["podGroupNames"]))
        holders += [("role", r, self._groups[r], [r]) for r in roles if r in self._groups]
        scopes = []
        for level, scope, holder, members in holders:
            pack = (holder.get("topologyConstraint") or {}).get("packConstraint") or {}
            required, preferred = pack.get("required") or None, pack.get("preferred") or None
            if required or preferred:
                inside = tuple(roles[role] for role in sorted(set(members)) if role in roles)
                if inside:
                    scopes.append(Scope(level, scope, inside, required, preferred))
        return tuple(scopes)


def gang_view(
    podgang: Obj, epoch: int = 0, cohort: int = 0, minimums: Mapping[str, int] | None = None
) -> Gang:
    """One cohort of `podgang`."""
    return GangViews(podgang).cohort(epoch, cohort, minimums)


def _shape(shape: Obj) -> Shape:
    return Shape(
        shape["name"],
        shape.get("requests") or {},
        shape.get("limits") or {},
        shape.get("nodeSelector") or {},
        shape.get("tolerations") or [],
        shape.get("affinity") or {},
        shape.get("topologySpreadConstraints") or [],
        shape.get("hints") or {},
        shape.get("priorityClassName") or None,
        shape.get("resourceClaims") or [],
        bool(shape.get("sharedClaims")),
        shape.get("podSpec") or {},
    )
