"""A replica's scaling groups, PodCliques, Service and autoscalers."""

from collections.abc import Container, Iterable, Iterator, Mapping

from grove_backends.api import labels, names
from grove_backends.api.base import dump
from grove_backends.api.podcliqueset import AutoScaling
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.diff import key_tree, metadata_keys, with_managed_keys, without_nulls
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import annotations_of, child, child_labels, owns
from grove_backends.objects.writes import Plan, witness
from grove_backends.plan.cliqueset.layout import CliqueLayout, GroupLayout, Layout
from grove_backends.plan.cliqueset.parents import Parents
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.workload import PodTemplate
from grove_backends.plan.policy.replica import Presence


def plan_children(
    plan: Plan,
    layout: Layout,
    observed: Observed,
    parents: Mapping[str, Parents],
    held: Mapping[str, PodTemplate],
    *,
    cliques: Iterable[CliqueLayout] = (),
    joined: Container[str] = (),
    removed: Container[str] = (),
) -> None:
    """`parents` are by gang, and `held` are the templates, by clique, that are not the newest.

    Of its PodCliques, only these `cliques` are looked at. `joined` are the new cliques and groups
    that are available, and `removed` the old that may go.
    """
    by_set = layout.witness()

    def ensure(kind: Kind, part: CliqueLayout | GroupLayout, desired: Obj) -> None:
        """For a child of the set itself."""
        marked = part.stored is not None and labels.JOINING in annotations_of(part.stored)
        if part.stored and part.replicas and part.name in removed:
            # If the edit is undone, it follows the template again, and joins like a new one.
            zero = {"annotations": {labels.TEMPLATE_REPLICAS: "0", labels.JOINING: "true"}}
            patch = {"metadata": zero, "spec": {"replicas": 0}}
            plan.patch(kind, part.stored, patch, layout.spec_witnesses())
            return
        if part.presence is Presence.JOINING:
            mark = None if marked and part.name in joined else "true"
            desired["metadata"]["annotations"][labels.JOINING] = mark
        plan.ensure(kind, desired, observed.of(kind).get(part.name), by_set, exact_spec=True)

    for group in layout.groups:
        ensure(kinds.GROUP, group, group_manifest(layout, group))
    starts_after = _StartsAfter(parents)
    for clique in cliques:
        if (owner := clique.group.stored if clique.group else layout.owner) is None:
            continue
        template = held.get(clique.name) or layout.accepted.pod_template(clique.template.name)
        desired = clique_manifest(layout, clique, owner, template, starts_after.of(clique))
        if clique.group:
            stored, by_group = (
                observed.of(kinds.CLIQUE).get(clique.name),
                witness(kinds.GROUP, owner),
            )
            plan.ensure(kinds.CLIQUE, desired, stored, by_group, exact_spec=True)
        else:
            ensure(kinds.CLIQUE, clique, desired)
    keep_only(
        plan, layout, observed, kinds.SERVICE, [_service(layout, observed)] if layout.gangs else []
    )
    keep_only(plan, layout, observed, kinds.HPA, [] if layout.is_extra else [*_autoscalers(layout)])


def keep_only(
    plan: Plan,
    layout: Layout,
    observed: Observed,
    kind: Kind,
    desired: list[Obj],
    *,
    prune: bool = True,
) -> None:
    """Makes these the only objects of their kind that the set owns in this replica."""
    stored = dict(observed.of(kind))
    for obj in desired:
        plan.ensure(kind, obj, stored.pop(obj["metadata"]["name"], None), layout.witness())
    for obj in stored.values():
        if prune and layout.is_child(obj):
            plan.delete(kind, obj, layout.spec_witnesses())


def named_labels(layout: Layout, name: str, component: str) -> dict[str, str]:
    return {**child_labels(layout.accepted.name, layout.index, component), labels.NAME: name}


def clique_labels(layout: Layout, clique: CliqueLayout) -> dict[str, str]:
    """Those of its pods that no template changes."""
    tags = named_labels(layout, clique.name, "pcsg-podclique" if clique.group else "pcs-podclique")
    tags[labels.PODGANG], tags[labels.CLIQUE] = clique.gang, clique.name
    if clique.group:
        tags[labels.GROUP] = clique.group.name
        tags[labels.GROUP_REPLICA_INDEX] = str(clique.group_index)
    if clique.gang != layout.gangs[0].name:
        tags[labels.BASE_PODGANG] = layout.gangs[0].name
    return tags


class _StartsAfter:
    """Every clique of a template lists the same parents, and there may be thousands of both.

    The cache keeps equal lists as one object. So each is compared once, and then handed back:
    a list that is the stored one costs nothing to compare again.
    """

    def __init__(self, parents: Mapping[str, Parents]) -> None:
        self._parents = parents
        self._equal: dict[tuple[str, str], list[str]] = {}

    def of(self, clique: CliqueLayout) -> list[str]:
        parents, template = self._parents[clique.gang], clique.template.name
        if not parents.waits(template):
            return []
        stored = clique.stored["spec"].get("startsAfter") if clique.stored else None
        wanted = self._equal.get((clique.gang, template)) or parents.names(template)
        if stored is not wanted and stored == wanted:
            wanted = self._equal[clique.gang, template] = stored
        return wanted


def clique_manifest(
    layout: Layout, clique: CliqueLayout, owner: Obj, template: PodTemplate, parents: list[str]
) -> Obj:
    written = clique.template.spec
    spec: Obj = {
        "roleName": written.role_name,
        "replicas": clique.replicas,
        "podSpec": template.pod_spec,
    }
    if clique.min_available:
        spec["minAvailable"] = clique.min_available
    if parents:
        spec["startsAfter"] = parents
    if written.auto_scaling_config:
        spec["autoScalingConfig"] = without_nulls(dump(written.auto_scaling_config))
    ours = clique_labels(layout, clique)
    del ours[labels.CLIQUE]
    tags = {**template.labels, **ours, labels.TEMPLATE_HASH: template.hash}
    notes = {**template.annotations, labels.TEMPLATE_REPLICAS: str(clique.template_replicas)}
    obj = child(kinds.CLIQUE, clique.name, owner, spec, tags, notes)
    return with_managed_keys(obj, metadata_keys(template.labels, template.annotations))


def group_manifest(layout: Layout, group: GroupLayout) -> Obj:
    template = group.template
    spec = {
        "replicas": group.replicas,
        "minAvailable": template.min_available,
        "cliqueNames": list(template.clique_names),
    }
    tags = named_labels(layout, group.name, "pcs-podcliquescalinggroup")
    notes = {**template.annotations, labels.TEMPLATE_REPLICAS: str(template.replicas)}
    obj = child(kinds.GROUP, group.name, layout.owner, spec, tags, notes)
    return with_managed_keys(obj, metadata_keys({}, template.annotations))


def _service(layout: Layout, observed: Observed) -> Obj:
    accepted = layout.accepted
    name = names.replica(accepted.name, layout.index)
    stored = observed.of(kinds.SERVICE).get(name)
    # One more key would leave it selecting no pod.
    others = stored["spec"].get("selector", ()) if stored and owns(layout.owner, stored) else ()
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": (
            accepted.template.headless_service_config.publish_not_ready_addresses
        ),
        "selector": {
            **dict.fromkeys(others),
            labels.MANAGED_BY: labels.MANAGER,
            labels.PART_OF: accepted.name,
            labels.REPLICA_INDEX: str(layout.index),
        },
    }
    tags = named_labels(layout, name, "pcs-headless-service")
    return child(kinds.SERVICE, name, layout.owner, spec, tags)


def _autoscalers(layout: Layout) -> Iterator[Obj]:
    for clique in layout.cliques():
        spec = clique.template.spec
        if not clique.group and (config := spec.auto_scaling_config):
            yield _autoscaler(layout, kinds.CLIQUE, clique.name, config, spec.replicas)
    for group in layout.groups:
        if config := group.template.scale_config:
            yield _autoscaler(layout, kinds.GROUP, group.name, config, group.template.replicas)


def _autoscaler(layout: Layout, kind: Kind, name: str, config: AutoScaling, replicas: int) -> Obj:
    spec: Obj = {
        "scaleTargetRef": {"apiVersion": kind.api_version(), "kind": kind.kind, "name": name},
        "minReplicas": config.min_replicas or max(1, replicas),
        "maxReplicas": config.max_replicas,
    }
    if config.metrics:
        spec["metrics"] = without_nulls(list(config.metrics))
    obj = child(kinds.HPA, name, layout.owner, spec, named_labels(layout, name, "pcs-hpa"))
    return with_managed_keys(obj, {"spec": key_tree(spec)})
