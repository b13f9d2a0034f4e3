"""Invariant 14: status is never ahead of the facts.

A status whose `observedGeneration` is current describes that spec and, for a set, so do its
children. Like `invariants`, this knows only the public API.
"""

from collections import defaultdict

from grove_backends.api import labels
from grove_backends.testing.cluster import condition

SET, CLIQUE, GROUP, GANG = "pcs", "pclq", "pcsg", "podgangs.scheduler.grove.io"
CHILDREN = (CLIQUE, GROUP, GANG)
KSTATUS = ("Ready", "Reconciling", "Stalled")


def is_current(obj):
    return obj.get("status", {}).get("observedGeneration") == obj["metadata"]["generation"]


def holds(obj, type_):
    return condition(obj, type_).get("status") == "True"


class TrueStatus:
    """Is shown every change in order. Unless it `sees_all_pods`, it judges nothing by them."""

    def __init__(self, *, sees_all_pods=True):
        # By set: the replicas that have had a ready pod, or a part that needs none.
        self._up = defaultdict(set) if sees_all_pods else None

    def note(self, kind, obj):
        status = obj.get("status", {})
        ready = kind == "pods" and (holds(obj, "Ready") or status.get("phase") == "Succeeded")
        empty = kind in (CLIQUE, GROUP) and (not obj["spec"]["replicas"] or "finished" in status)
        if self._up is not None and (ready or empty):
            # By name, as a policy may rewrite a pod's labels.
            parts = obj["metadata"]["name"].split("-")
            for i in range(1, len(parts)):
                self._up["-".join(parts[:i])].add(parts[i])

    def faults(self, kind, obj, before, state):
        """`state` holds the objects by kind and name, with `obj` in it."""
        changed = before and before.get("status") != obj.get("status")
        if kind not in (SET, *CHILDREN) or not changed or not is_current(obj):
            return []
        if kind == SET:
            found = list(self._set_faults(obj, before, state))
        else:
            found = list(
                {CLIQUE: _clique_faults, GROUP: _group_faults, GANG: _gang_faults}[kind](obj)
            )
        generation = obj["metadata"]["generation"]
        return [f"{kind}/{obj['metadata']['name']} at generation {generation}: {f}" for f in found]

    def _set_faults(self, owner, before, state):
        status, replicas = owner["status"], owner["spec"].get("replicas", 0)
        true = [type_ for type_ in KSTATUS if holds(owner, type_)]
        # An earlier release wrote none, and a restart adds them once it has seen every replica.
        if len(true) > 1 or not (true or is_current(before)):
            yield f"of Ready, Reconciling and Stalled, these are True: {true}"
        if not holds(owner, "Accepted"):
            if holds(owner, "Ready"):
                yield "it is Ready, and not Accepted"
            return
        available, progress = status["availableReplicas"], status.get("updateProgress")
        if not status["updatedReplicas"] <= available <= status["replicas"] == replicas:
            yield f"it has {replicas} replicas, and status counts {_counts(status)}"
        if holds(owner, "Available") and available < replicas:
            yield f"it is Available with {available} of {replicas} replicas"
        at_rest = holds(owner, "Suspended") or holds(owner, "Complete")
        if holds(owner, "Ready") and not (holds(owner, "Available") or at_rest):
            yield "it is Ready, and not Available"
        if holds(owner, "Suspended") and not holds(before, "Suspended"):
            yield from _suspension_faults(owner, state)
        if holds(owner, "Ready") and not (_on_delete(owner) or "job" in status or at_rest):
            if progress and "updateEndedAt" not in progress:
                yield "it is Ready in the middle of an update"
            if status.get("switch", {}).get("state", "Done") != "Done":
                yield "it is Ready in the middle of a switch"
            partition = owner["spec"].get("updateStrategy", {}).get("partition", 0)
            if status["updatedReplicas"] < replicas - partition:
                yield f"it is Ready with {status['updatedReplicas']} of {replicas} updated"
        # Figures that stand from before may rest on pods that were never shown here.
        if self._up is not None and available > before.get("status", {}).get(
            "availableReplicas", 0
        ):
            up = self._up[owner["metadata"]["name"]] & {
                *map(str, (*range(replicas), *_extras(owner)))
            }
            if available > len(up):
                yield f"{available} replicas are available, and {len(up)} ever had a ready pod"
        # A refused write is reported, and not waited for.
        waits = "lastErrors" in status or "pendingChange" in status.get("job", ())
        ended = "completionTime" in status.get("job", ())
        if not ((is_current(before) and holds(before, "Accepted")) or waits or ended):
            yield from _children_faults(owner, state)


def _suspension_faults(owner, state):
    name = owner["metadata"]["name"]
    for kind in state.keys() - {SET, *CHILDREN}:
        for found, obj in state[kind].items():
            meta, phase = obj["metadata"], obj.get("status", {}).get("phase")
            is_over = phase in ("Failed", "Succeeded") or "deletionTimestamp" in meta
            tags = meta.get("labels", {})
            if tags.get(labels.PART_OF) == name and labels.EPOCH in tags and not is_over:
                yield f"it is Suspended, and still has {kind}/{found}"


def _children_faults(owner, state):
    """At the moment when the set's status takes up a new spec."""
    name, latest = owner["metadata"]["name"], owner["status"]["currentGenerationHash"]
    owners, extras = {owner["metadata"]["uid"]}, _extras(owner)
    for kind in (GROUP, CLIQUE):
        for child in state[kind].values():
            meta, status = child["metadata"], child.get("status")
            parents = {reference["uid"] for reference in meta.get("ownerReferences", ())}
            if not parents & owners or "deletionTimestamp" in meta:
                continue
            index = meta["name"].removeprefix(f"{name}-").partition("-")[0]
            if int(index) >= owner["spec"].get("replicas", 0) and int(index) not in extras:
                yield f"{kind}/{meta['name']} belongs to a replica that it no longer has"
                continue
            owners.add(meta["uid"])
            if status and latest not in _set_hashes(status):
                yield f"the status of {kind}/{meta['name']} is of an earlier template"
            followed = meta.get("annotations", {}).get(labels.TEMPLATE_REPLICAS)
            # A role that was removed has no size in the template, and runs on for a while.
            sizes = _template_sizes(owner, meta["name"])
            if sizes and followed not in (None, *sizes) and not _may_keep_size(owner, meta):
                yield f"{kind}/{meta['name']} follows an earlier template's {followed} replicas"


def _may_keep_size(owner, meta):
    """A world size changes with the template, and so not before the update is over."""
    updating = _extras(owner) or owner["status"]["updatedReplicas"] < owner["spec"]["replicas"]
    surges = owner["spec"].get("updateStrategy", {}).get("maxSurge")
    ranked = labels.GROUP in meta["labels"] or labels.FRAMEWORK in meta.get("annotations", {})
    return updating and (surges or ranked)


def _extras(owner):
    return [extra["replicaIndex"] for extra in owner["status"].get("extraReplicas", ())]


def _set_hashes(status):
    update = status.get("updateProgress", {})
    return status.get("currentPodCliqueSetGenerationHash"), update.get("podCliqueSetGenerationHash")


def _template_sizes(owner, child):
    template = owner["spec"]["template"]
    entries = [{**clique["spec"], "name": clique["name"]} for clique in template["cliques"]]
    entries += template.get("podCliqueScalingGroups", ())
    return [str(e.get("replicas", 1)) for e in entries if child.endswith(f"-{e['name']}")]


def _clique_faults(clique):
    status, size = clique["status"], clique["spec"]["replicas"]
    counts = [status[f"{count}Replicas"] for count in ("ready", "scheduled")]
    if not counts[0] <= counts[1] <= status["replicas"] <= size or status["updatedReplicas"] > size:
        yield f"it has {size} replicas, and status counts {_counts(status)}"
    minimum = min(clique["spec"].get("minAvailable", size), size)
    within_limits = condition(clique, "Accepted").get("status") != "False"
    if holds(clique, "PodCliqueScheduled") and counts[1] < minimum and within_limits:
        yield f"it is scheduled with {counts[1]} of the {minimum} pods that it needs"


def _group_faults(group):
    status, size = group["status"], group["spec"]["replicas"]
    counts = [status[f"{count}Replicas"] for count in ("updated", "available", "scheduled")]
    within_limits = condition(group, "Accepted").get("status") != "False"
    ordered = [*counts, status["replicas"]]
    if ordered != sorted(ordered) or (within_limits and status["replicas"] != size):
        yield f"it has {size} replicas, and status counts {_counts(status)}"


def _gang_faults(gang):
    status, epoch = gang["status"], gang["spec"].get("epoch", {})
    if "phase" not in status:  # Someone else wrote it.
        roles = sorted(group["name"] for group in gang["spec"]["podgroups"])
        marked = sorted(marks["podGroup"] for marks in status.get("podMarks", ()))
        fitting = marked and set(marked) <= set(roles)
        if holds(gang, "Translated") and "waiting" not in status and not fitting:
            yield f"it is Translated, with marks for {marked} and the roles {roles}"
        return
    if status["backend"] != epoch.get("backend"):
        yield f"it runs on {epoch.get('backend')}, and status says {status['backend']}"
    if status.get("wholeEpoch", epoch.get("number")) != epoch.get("number"):
        yield f"status is of epoch {status['wholeEpoch']}, not {epoch.get('number')}"
    if holds(gang, "Ready") and not holds(gang, "Scheduled"):
        yield "it is Ready, and not Scheduled"


def _on_delete(owner):
    return owner["spec"].get("updateStrategy", {}).get("type") == "OnDelete"


def _counts(status):
    return {key: value for key, value in status.items() if key.lower().endswith("replicas")}
