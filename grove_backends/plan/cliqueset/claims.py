"""ResourceClaims that pods share, and ComputeDomains for multi-node NVLink."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace

from grove_backends.api import labels, names
from grove_backends.api.podcliqueset import CliqueTemplate, GroupTemplate, Sharing
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import (
    child,
    child_labels,
    is_deleted,
    is_orphan,
    owner_reference,
    owns,
)
from grove_backends.objects.writes import Plan, witness
from grove_backends.plan.cliqueset.acceptance import claim_reference
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.children import keep_only, named_labels
from grove_backends.plan.cliqueset.layout import CliqueLayout, Layout
from grove_backends.plan.cliqueset.summaries import Summaries
from grove_backends.plan.gang.model import Gang, Role, State
from grove_backends.plan.gang.observed import Observed, Waiting
from grove_backends.plan.gang.pod_names import index_of_pod
from grove_backends.plan.gang.waiting import foremost

MNNVL_CLAIM = "mnnvl-claim"
_GPU = "nvidia.com/gpu"
_COMPONENT = "resource-claim"


def plan_set_claims(plan: Plan, accepted: Accepted, owner: Obj, stored: Mapping[str, Obj]) -> None:
    """The claims that all of a set's replicas share."""
    tags = child_labels(accepted.name, None, _COMPONENT)
    for sharing in accepted.template.resource_sharing:
        if sharing.scope == "AllReplicas":
            claim = _claim(accepted, owner, sharing, None, tags)
            if (found := stored.get(claim["metadata"]["name"])) and is_orphan(found):
                plan.adopt(kinds.CLAIM, found, owner_reference(owner), witness(kinds.SET, owner))
            else:
                _ensure(plan, claim, found, (kinds.SET, owner))


def release_set_claims(plan: Plan, owner: Obj, stored: Mapping[str, Obj]) -> None:
    """A claim counts against a ResourceQuota, whether or not a pod uses it."""
    for claim in stored.values():
        if owns(owner, claim):
            plan.delete(kinds.CLAIM, claim, [witness(kinds.SET, owner)])


def has_claims(observed: Observed) -> bool:
    return not all(
        is_deleted(claim) or is_orphan(claim) for claim in observed.of(kinds.CLAIM).values()
    )


def awaiting_set_claims(summaries: Summaries, observed: Observed) -> Summaries:
    """Replicas do not learn that one of those was refused, and see only pods that get no node."""
    refused = (found for (kind, _), found in observed.refusals.items() if kind == kinds.CLAIM.kind)
    if (refusal := foremost(refused)) is None:
        return summaries
    return Summaries(
        (index, s if s.complete else replace(s, waiting=foremost([s.waiting, refusal])))
        for index, s in summaries.items()
    )


def plan_claims(
    plan: Plan, layout: Layout, observed: Observed, gangs: Sequence[Gang], cluster: Cluster
) -> None:
    """What is suspended, or has ended, gives its claims back once its pods have stopped."""
    roles = {role.name: role for gang in gangs for role in gang.roles}
    idle = {role.name for gang in gangs for role in gang.roles if _is_idle(gang, role)}
    stopped = bool(gangs) and gangs[0].halted and len(idle) == len(roles)
    stored = dict(observed.of(kinds.CLAIM))
    served = cluster.version(kinds.CLAIM)
    owners = list(_claim_owners(layout, roles, idle, stopped=stopped))
    for kind, owner, sharings, indices, index_label in owners if served else ():
        tags = child_labels(layout.accepted.name, layout.index, _COMPONENT)
        if kind is not kinds.SET:
            tags[labels.GROUP if kind is kinds.GROUP else labels.CLIQUE] = owner["metadata"]["name"]
        for sharing in sharings:
            shared = [] if kind is kinds.SET else [None]
            for index in indices if sharing.scope == "PerReplica" else shared:
                own_tags = tags if index is None else {**tags, index_label: str(index)}
                claim = _claim(layout.accepted, owner, sharing, index, own_tags)
                _ensure(plan, claim, stored.pop(claim["metadata"]["name"], None), (kind, owner))
    for claim in stored.values():
        for kind, owner, *_ in owners:
            if owns(owner, claim):
                plan.delete(kinds.CLAIM, claim, [witness(kind, owner)])
    if cluster.version(kinds.COMPUTE_DOMAIN):
        used = {group for clique in _templates(layout) if (group := _mnnvl_group(layout, *clique))}
        domains = [_compute_domain(layout, group) for group in sorted(used) if not stopped]
        # Pods of an earlier template may use one that the newest does not.
        in_use = any(role.outdated for role in roles.values())
        keep_only(plan, layout, observed, kinds.COMPUTE_DOMAIN, domains, prune=not in_use)


def _is_idle(gang: Gang, role: Role) -> bool:
    if not (gang.halted or role.request.done):
        return False
    return all(found.pod.ended or found.state is State.STUCK for found in role.pods())


def missing_api(layout: Layout, clique: CliqueLayout, cluster: Cluster) -> Waiting | None:
    """A pod that lacks its devices would start, and be wrong."""
    needs = {kinds.CLAIM: shared_claims(layout, clique, 0)}
    needs[kinds.COMPUTE_DOMAIN] = [name] if (name := compute_domain(layout, clique)) else []
    for kind, needed in needs.items():
        if needed and not cluster.version(kind):
            message = f"the cluster does not serve {kind.kind} in {kind.api_version()}"
            return Waiting("ApiMissing", f"{message}; install its driver or upgrade Kubernetes")
    return None


def shared_claims(layout: Layout, clique: CliqueLayout, index: int) -> list[str]:
    """The claims of one pod: the set's, its group's, then its clique's."""
    accepted, group = layout.accepted, clique.group
    levels = [(accepted.name, layout.index, accepted.template.resource_sharing)]
    if group:
        levels.append((group.name, clique.group_index, group.template.resource_sharing))
    levels.append((clique.name, index, clique.template.resource_sharing))
    return [
        names.claim(owner, position if sharing.scope == "PerReplica" else None, sharing.name)
        for owner, position, sharings in levels
        for sharing in sharings
        if _admits(sharing, clique)
    ]


def compute_domain(layout: Layout, clique: CliqueLayout) -> str | None:
    group = _mnnvl_group(layout, clique.template, clique.group.template if clique.group else None)
    return names.child(layout.accepted.name, layout.index, group) if group else None


def wants_gpu(container: Obj) -> bool:
    resources = container.get("resources", {})
    amounts = (resources.get(part, {}).get(_GPU, 0) for part in ("requests", "limits"))
    return any(str(amount) != "0" for amount in amounts)


def _admits(sharing: Sharing, clique: CliqueLayout) -> bool:
    if (only := sharing.filter) is None:
        return True
    group = clique.group.template.name if clique.group else None
    in_group = group in only.child_scaling_group_names
    return in_group or clique.template.name in only.child_clique_names


def _claim_owners(
    layout: Layout, roles: Mapping[str, Role], idle: Set[str], *, stopped: bool
) -> Iterator[tuple[Kind, Obj, Sequence[Sharing], Sequence[int], str]]:
    own_index = [layout.index] if layout.gangs and not stopped else []
    sharings = layout.accepted.template.resource_sharing
    yield kinds.SET, layout.owner, sharings, own_index, labels.REPLICA_INDEX
    for group in layout.groups:
        if group.stored and (of_group := group.template.resource_sharing):
            members = {clique.name for clique in layout.cliques() if clique.group is group}
            of_group = [] if stopped or (members and members <= idle) else of_group
            yield kinds.GROUP, group.stored, of_group, range(group.size), labels.GROUP_REPLICA_INDEX
    for clique in layout.cliques():
        if clique.stored and (of_clique := clique.template.resource_sharing):
            role, of_clique = roles[clique.name], [] if clique.name in idle else of_clique
            running = (index_of_pod(role.name, o.pod) for o in role.others if o.pod.live)
            indices = sorted({*role.pod_names, *(i for i in running if i is not None)})
            yield kinds.CLIQUE, clique.stored, of_clique, indices, labels.POD_INDEX


def _claim(
    accepted: Accepted, owner: Obj, sharing: Sharing, index: int | None, tags: dict[str, str]
) -> Obj:
    template = accepted.claim_template(claim_reference(sharing))
    metadata = template.get("metadata", {})
    name = names.claim(owner["metadata"]["name"], index, sharing.name)
    tags = {**metadata.get("labels", {}), **tags}
    return child(kinds.CLAIM, name, owner, template["spec"], tags, metadata.get("annotations"))


def _ensure(plan: Plan, claim: Obj, stored: Obj | None, owner: tuple[Kind, Obj]) -> None:
    # A claim's spec cannot change, so there is nothing to repair.
    if stored is None or not (owns(owner[1], stored) or is_deleted(stored)):
        plan.create(kinds.CLAIM, claim, [witness(*owner)])


def _templates(layout: Layout) -> Iterable[tuple[CliqueTemplate, GroupTemplate | None]]:
    found = {c.template.name: (c.template, c.group and c.group.template) for c in layout.cliques()}
    for group in layout.groups:
        for name in group.template.clique_names:
            found[name] = layout.accepted.clique(name), group.template
    return found.values()


def _mnnvl_group(layout: Layout, clique: CliqueTemplate, group: GroupTemplate | None) -> str | None:
    layers = (clique.annotations, group.annotations if group else {}, layout.accepted.annotations)
    name = next(
        (notes[labels.MNNVL_GROUP] for notes in layers if labels.MNNVL_GROUP in notes), None
    )
    if name in (None, "none"):
        return None
    spec = layout.accepted.pod_template(clique.name).pod_spec
    containers = (*spec.get("containers", ()), *spec.get("initContainers", ()))
    return name if any(map(wants_gpu, containers)) else None


def _compute_domain(layout: Layout, group: str) -> Obj:
    name = names.child(layout.accepted.name, layout.index, group)
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": name}}}
    tags = {**named_labels(layout, name, "pcs-computedomain"), labels.MNNVL_GROUP: group}
    return child(kinds.COMPUTE_DOMAIN, name, layout.owner, spec, tags)
