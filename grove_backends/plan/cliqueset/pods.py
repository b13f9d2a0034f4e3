"""What a set's pods are made of: the clique's template, and Grove's labels and variables."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from grove_backends.api import labels, names
from grove_backends.api.types import Obj
from grove_backends.backends.marks import require_nodes
from grove_backends.objects import kinds
from grove_backends.objects.meta import child, child_labels
from grove_backends.objects.writes import Witness, witness
from grove_backends.plan.cliqueset import claims
from grove_backends.plan.cliqueset.children import clique_labels
from grove_backends.plan.cliqueset.frameworks import peers_of
from grove_backends.plan.cliqueset.layout import CliqueLayout, Layout
from grove_backends.plan.cliqueset.observation import Observation
from grove_backends.plan.cliqueset.small_domains import SmallDomains
from grove_backends.plan.cliqueset.waiter import WAITER_VOLUME, waiter
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.gang.observed import Waiting
from grove_backends.plan.gang.pod import label_path
from grove_backends.plan.gang.witnesses import missing_pods, sample_pods
from grove_backends.plan.gang.workload import PodTemplate
from grove_backends.plan.policy.replacement import avoids_small_domains_until
from grove_backends.plan.settings import Settings
from grove_backends.plan.world import World

_CONTAINER_LISTS = ("initContainers", "containers")


class ReplicaWorkload:
    """The `Workload` of every gang in one replica. `held` are templates that are not the newest."""

    def __init__(
        self, layout: Layout, seen: Observation, held: Mapping[str, PodTemplate], world: World
    ) -> None:
        self._layout, self._seen, self._held, self._world = layout, seen, held, world
        self.cliques = {clique.name: clique for clique in layout.cliques()}
        self._small_domains = SmallDomains(layout, world)

    def template(self, role: Role) -> PodTemplate:
        name = self.cliques[role.name].template.name
        return self._held.get(role.name) or self._layout.accepted.pod_template(name)

    def known_template(self, template_hash: str) -> PodTemplate | None:
        accepted = self._layout.accepted
        newest = (t for t in accepted.templates.values() if t.hash == template_hash)
        return next(newest, accepted.earlier_templates.get(template_hash))

    def pod(self, role: Role, template: PodTemplate) -> Obj:
        clique = self.cliques[role.name]
        waits = self._seen.parents[clique.gang].waits(clique.template.name)
        may_start = not self.awaited(role) if waits else None
        pod = common_pod(self._layout, clique, template, self._world.settings, may_start)
        seen, now = self._seen.cliques[role.name], self._seen.replica.now
        if seen.lacks_domain and now < avoids_small_domains_until(seen.gang, now):
            return _avoiding(pod, self._small_domains.avoided(clique, seen.pins))
        return pod

    def pod_spec(self, role: Role, common: Obj, index: int) -> Obj:
        spec, clique = common, self.cliques[role.name]
        for name in claims.shared_claims(self._layout, clique, index):
            spec = _with_claim(spec, {"name": name, "resourceClaimName": name}, gpu_only=False)
        if domain := claims.compute_domain(self._layout, clique):
            claim = {"name": claims.MNNVL_CLAIM, "resourceClaimTemplateName": domain}
            spec = _with_claim(spec, claim, gpu_only=True)
        return spec

    def pod_annotations(self, role: Role, common: Obj, index: int) -> Obj:
        peers = peers_of(self._layout, self.cliques[role.name], common, self._world.settings)
        return peers.annotations(index) if peers else {}

    def pins(self, role: Role) -> Mapping[str, str]:
        return self._seen.cliques[role.name].pins

    def awaited(self, role: Role) -> str | None:
        return self._seen.cliques[role.name].awaited

    def missing_api(self, role: Role) -> Waiting | None:
        return claims.missing_api(self._layout, self.cliques[role.name], self._world.cluster)

    def prerequisites(self, role: Role, index: int) -> Iterator[tuple[str, str]]:
        clique = self.cliques[role.name]
        if clique.group and not clique.group.stored:
            yield kinds.GROUP.kind, clique.group.name
        for name in claims.shared_claims(self._layout, clique, index):
            yield kinds.CLAIM.kind, name
        if domain := claims.compute_domain(self._layout, clique):
            yield kinds.COMPUTE_DOMAIN.kind, domain

    def hold(self, gang: Gang) -> Waiting | None:
        replica = self._seen.replica
        replaces = any(role.filled for role in gang.roles) and not replica.room_kept_until
        if replaces or replica.may_start(gang):
            return None
        return Waiting("HeldBack", f"it waits for base gang {replica.base.name} to be placed")

    def object_labels(self) -> Mapping[str, str]:
        return child_labels(self._layout.accepted.name, self._layout.index, "scheduler-object")

    def witness(self) -> Witness:
        return self._layout.witness()

    def witnesses(self, *, pods: bool) -> Sequence[Witness]:
        return [*self._spec_witnesses, *(self._pod_witnesses if pods else ())]

    @cached_property
    def _spec_witnesses(self) -> list[Witness]:
        groups = (witness(kinds.GROUP, g.stored) for g in self._layout.groups if g.stored)
        return [*self._layout.spec_witnesses(), *groups]

    @cached_property
    def _pod_witnesses(self) -> list[Witness]:
        """A breach in one gang can restart another, and scaled gangs wait for the base gang."""
        members = (member for gang in self._seen.replica.gangs for member in gang.members())
        unready = sample_pods(member.pod for member in members if not member.pod.ready)
        missing = missing_pods(self._seen.replica.base, self._seen.observed)
        return [*unready, *missing, *self._extra_pods()]

    def _extra_pods(self) -> list[Witness]:
        """A step counts on these, which may be in other gangs."""
        groups = (group for group in self._seen.replica.groups if group.extra)
        roles = (c.role for group in groups for unit in group.units[-group.extra :] for c in unit)
        return sample_pods(member.pod for role in roles for member in role.members.values())


def _avoiding(pod: Obj, avoided: Mapping[str, list[str]]) -> Obj:
    if not avoided:
        return pod
    spec = pod["spec"]
    for key, values in avoided.items():
        spec = require_nodes(spec, {"key": key, "operator": "NotIn", "values": values})
    notes = {**pod["metadata"].get("annotations", {}), labels.AVOIDS: ",".join(avoided)}
    return {**pod, "metadata": {**pod["metadata"], "annotations": notes}, "spec": spec}


def common_pod(
    layout: Layout,
    clique: CliqueLayout,
    template: PodTemplate,
    settings: Settings,
    may_start: bool | None,
) -> Obj:
    """All that a clique's pods share. `may_start` is None if it starts after no other."""
    spec = {**template.pod_spec, "subdomain": names.replica(layout.accepted.name, layout.index)}
    if peers := peers_of(layout, clique, template.annotations, settings):
        spec = peers.pod_spec(spec)
    variables = _variables(layout, clique, settings)
    ours = {variable["name"] for variable in variables}
    for field in _CONTAINER_LISTS:
        if field in spec:
            # Ours come first, so that the user's can refer to them as $(NAME).
            spec[field] = [
                {**c, "env": variables + [v for v in c.get("env", ()) if v["name"] not in ours]}
                for c in spec[field]
            ]
    notes = dict(template.annotations)
    if may_start is not None:
        container = waiter(settings, template.pod_spec)
        spec["initContainers"] = [*spec.get("initContainers", ()), container]
        spec["volumes"] = [*spec.get("volumes", ()), WAITER_VOLUME]
        notes[labels.MAY_START] = "true" if may_start else "false"
    tags = {**template.labels, **clique_labels(layout, clique), labels.TEMPLATE_HASH: template.hash}
    assert clique.stored, "only a stored PodClique has pods"
    return child(kinds.POD, clique.name, clique.stored, spec, tags, notes)


def _variables(layout: Layout, clique: CliqueLayout, settings: Settings) -> list[Obj]:
    accepted = layout.accepted
    service = f"{names.replica(accepted.name, layout.index)}.{layout.namespace}"
    variables = [
        {"name": "GROVE_PCS_NAME", "value": accepted.name},
        {"name": "GROVE_PCS_INDEX", "value": str(layout.index)},
        {"name": "GROVE_PCLQ_NAME", "value": clique.name},
        {"name": "GROVE_HEADLESS_SERVICE", "value": f"{service}.svc.{settings.cluster_domain}"},
        _from_label("GROVE_PCLQ_POD_INDEX", labels.POD_INDEX),
        {"name": "GROVE_PCLQ_NUM_PODS", "value": str(clique.size - clique.extra)},
    ]
    if layout.standing:
        variables.append({"name": "GROVE_ATTEMPT", "value": str(layout.standing.run.attempt)})
    if clique.group:
        members = clique.within.members if clique.within else clique.group.template.clique_names
        full = {name: names.member(clique.group.name, clique.group_index, name) for name in members}
        kept = layout.kept_replicas
        pods = sum(kept.get(full[name], accepted.clique(name).spec.replicas) for name in members)
        variables += [
            _from_label("GROVE_PCSG_NAME", labels.GROUP),
            {"name": "GROVE_PCSG_TEMPLATE_NUM_PODS", "value": str(pods)},
            _from_label("GROVE_PCSG_INDEX", labels.GROUP_REPLICA_INDEX),
            _from_label("GROVE_PCSG_POD_INDEX", labels.GROUP_POD_INDEX),
        ]
    return variables


def _with_claim(spec: Obj, claim: Obj, *, gpu_only: bool) -> Obj:
    def claimed(container: Obj) -> Obj:
        is_waiter = container["name"] == labels.WAITER_CONTAINER
        if is_waiter or (gpu_only and not claims.wants_gpu(container)):
            return container
        resources = container.get("resources", {})
        named = [*resources.get("claims", ()), {"name": claim["name"]}]
        return {**container, "resources": {**resources, "claims": named}}

    containers = {f: [claimed(c) for c in spec[f]] for f in _CONTAINER_LISTS if f in spec}
    return {**spec, **containers, "resourceClaims": [*spec.get("resourceClaims", ()), claim]}


def _from_label(name: str, label: str) -> Obj:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": label_path(label)}}}
