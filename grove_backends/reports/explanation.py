"""What `explain` knows of a set, as data. The reasons are the operator's, read from status."""

from collections.abc import Iterable
from itertools import groupby

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import annotations_of, labels_of, number, status_of
from grove_backends.reports.rollout import extras_of
from grove_backends.reports.snapshot import SetSnapshot, backend_of, name_of, replica_of

_GANGS_ASKED_ABOUT = 3
_EVENTS_KEPT = 5


async def explain(client: Client, snapshot: SetSnapshot) -> Obj:
    status, runs = snapshot.status, _runs(snapshot)
    by_replica, extras = groupby(snapshot.gangs, replica_of), snapshot.extra_replicas
    report = {
        "name": snapshot.name,
        "namespace": snapshot.namespace,
        "observed": status.get("observedGeneration") == snapshot.manifest["metadata"]["generation"],
        "backend": status.get("backend"),
        "desiredReplicas": snapshot.replicas,
        "availableReplicas": status.get("availableReplicas", 0),
        "conditions": status.get("conditions", []),
        "waiting": status.get("waiting"),
        "switch": status.get("switch"),
        "job": status.get("job"),
        "updateWaitsFor": status.get("updateProgress", {}).get("waitingFor"),
        "paused": snapshot.paused,
        "partition": snapshot.partition,
        "laterStages": _later_stages(snapshot),
        "replicas": [
            {
                "index": index,
                "extra": index in extras,
                "attempt": runs[index].get("attempt", 1) if index in runs else None,
                "belowPartition": index < min(snapshot.partition, snapshot.replicas),
                "gangs": [_gang(snapshot, gang) for gang in gangs],
            }
            for index, gangs in by_replica
        ],
    }
    try:
        return report | {"events": await _events(client, snapshot)}
    except ApiError as error:
        if error.status != 403:
            raise
        return report | {"events": [], "eventsUnavailable": error.message}


def _runs(snapshot: SetSnapshot) -> dict[int, Obj]:
    """What a job's base gangs store, by replica."""
    return {replica_of(g): g["spec"]["run"] for g in snapshot.gangs if "run" in g["spec"]}


def _later_stages(snapshot: SetSnapshot) -> dict[str, list[str]]:
    """The cliques that some replica has yet to create, with those that they depend on."""
    succeeded = [{*run.get("succeeded", ())} for run in _runs(snapshot).values()]
    if not succeeded or find(snapshot.manifest, "Accepted").get("status") != "True":
        return {}
    return {
        clique["name"]: parents
        for clique in snapshot.manifest["spec"]["template"]["cliques"]
        if (parents := clique.get("dependsOn"))
        and not all(done >= {*parents} for done in succeeded)
    }


def _gang(snapshot: SetSnapshot, gang: Obj) -> Obj:
    status = status_of(gang)
    return {
        "name": name_of(gang),
        "phase": status.get("phase", "Pending"),
        "ready": find(gang, "Ready").get("status") == "True",
        "backend": backend_of(gang),
        "requestedBackend": labels_of(gang).get(labels.BACKEND),
        "fellBackFrom": gang["spec"].get("fallback", {}).get("left"),
        "waiting": status.get("waiting"),
        "schedulerObjects": status.get("schedulerObjects", []),
        "cliques": [_clique(snapshot, role) for role in gang["spec"].get("podgroups", ())],
    }


def _clique(snapshot: SetSnapshot, role: Obj) -> Obj:
    clique = snapshot.cliques.get(role["name"])
    status, tags = status_of(clique), labels_of(clique) if clique else {}
    group = snapshot.groups.get(tags.get(labels.GROUP, ""))
    unit = number(tags.get(labels.GROUP_REPLICA_INDEX)) or 0
    pods, extras = len(role.get("podReferences", ())), extras_of(clique)
    return {
        "name": role["name"],
        "template": role.get("shape"),
        # As in the PodClique's status, an extra counts only for the pod that it stands in for.
        "pods": min(pods, clique["spec"].get("replicas", 0)) if clique and extras else pods,
        "extraPods": extras,
        "inExtraGroupReplica": bool(
            group and extras_of(group) and unit >= group["spec"]["replicas"]
        ),
        "presence": _presence(snapshot, clique, group),
        "minimum": role.get("minReplicas", 0),
        "placed": status.get("scheduledReplicas", 0),
        "ready": status.get("readyReplicas", 0),
        "finished": sum(len(entry.get("nodes", ())) for entry in status.get("finished", ())),
        "heldBack": status.get("scheduleGatedReplicas", 0),
        "waiting": status.get("waiting"),
    }


def _presence(snapshot: SetSnapshot, clique: Obj | None, group: Obj | None) -> str:
    """Whether an edit of the set's shape is adding or removing the role."""
    if clique is None:
        return "Staying"
    tags = labels_of(clique)
    parent = name_of(group) if group else snapshot.name
    index = tags.get(labels.GROUP_REPLICA_INDEX if group else labels.REPLICA_INDEX)
    template = name_of(clique).removeprefix(f"{parent}-{index}-")
    # A refused spec removes nothing.
    in_force = find(snapshot.manifest, "Accepted").get("status") == "True"
    asked = (found["name"] for found in snapshot.manifest["spec"]["template"]["cliques"])
    if in_force and (group or labels.GROUP not in tags) and template not in asked:
        return "Leaving"
    return "Joining" if labels.JOINING in annotations_of(group or clique) else "Staying"


async def _events(client: Client, snapshot: SetSnapshot) -> list[Obj]:
    """The set's latest, and the scheduler's on one gang for each reason to wait. Oldest first."""

    async def listed(selector: str) -> list[Obj]:
        return await client.list(kinds.EVENT, snapshot.namespace, field_selector=selector)

    samples: dict[str, Obj] = {}
    for gang in snapshot.gangs:
        if (waiting := status_of(gang).get("waiting")) and waiting["reason"] != "HeldBack":
            samples.setdefault(waiting["reason"], gang)
    gangs = list(samples.values())[:_GANGS_ASKED_ABOUT]
    decisions = []
    if gangs:
        # Pod names come back, so only the UID tells a pod's Events from its predecessor's.
        selector = f"{labels.PODGANG} in ({','.join(map(name_of, gangs))})"
        pods = await client.list(kinds.POD, snapshot.namespace, label_selector=selector)
        uids = {
            pod["metadata"]["uid"] for pod in pods if find(pod, "Ready").get("status") != "True"
        }
        warnings = await listed("involvedObject.kind=Pod,type=Warning")
        decisions += [event for event in warnings if event["involvedObject"].get("uid") in uids]
    objects = {
        (obj["kind"], obj["name"]): gang["metadata"]["creationTimestamp"]
        for gang in gangs
        for obj in status_of(gang).get("schedulerObjects", ())
    }
    for kind in sorted({kind for kind, _ in objects}):
        for event in await listed(f"involvedObject.kind={kind}"):
            born = objects.get((kind, event["involvedObject"].get("name")))
            if born and _time(event) >= born:
                decisions.append(event)
    own = await listed(f"involvedObject.uid={snapshot.manifest['metadata']['uid']}")
    return sorted([*_latest(own), *_latest(decisions)], key=lambda entry: entry["time"])


def _latest(events: Iterable[Obj]) -> list[Obj]:
    """The same words about many pods count once."""
    merged: dict[tuple[str, str], Obj] = {}
    for event in sorted(events, key=lambda event: (_time(event), event["metadata"]["name"])):
        subject = event["involvedObject"]
        key = event.get("reason", ""), event.get("message", "")
        times = event.get("series", {}).get("count") or event.get("count") or 1
        earlier = merged.pop(key, {}).get("count", 0)
        merged[key] = {
            "time": _time(event),
            "source": event.get("reportingComponent") or event.get("source", {}).get("component"),
            "object": f"{subject.get('kind')}/{subject.get('name')}",
            "type": event.get("type", "Normal"),
            "reason": key[0],
            "message": key[1],
            "count": earlier + times,
        }
    return list(merged.values())[-_EVENTS_KEPT:]


def _time(event: Obj) -> str:
    """To the second, in whichever field this generation of the Events API keeps it."""
    latest = event.get("series", {}).get("lastObservedTime") or event.get("lastTimestamp")
    return f"{(latest or event.get('eventTime') or event['metadata']['creationTimestamp'])[:19]}Z"
