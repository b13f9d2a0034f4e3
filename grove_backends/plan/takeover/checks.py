"""Why a set cannot be taken over safely, and what its user should know if it can."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

from grove_backends.api import labels, names
from grove_backends.api.problems import Problem, join_path, show
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.clock import seconds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import is_deleted, labels_of, number, status_of
from grove_backends.plan.cliqueset.reported import is_observed
from grove_backends.plan.gang.pod_names import index_of_pod
from grove_backends.plan.takeover.holdings import Holdings, name_of
from grove_backends.plan.takeover.schedulers import SCHEDULERS
from grove_backends.plan.takeover.survey import Kept, Survey, scheduler_name
from grove_backends.plan.world import World

UPDATE_FIELDS = ("updateProgress", "rollingUpdateProgress")
MIGRATING = "PodGangMigrationInProgress"
_FINISH = "let Grove finish"
_AS_IT_IS = f"{_FINISH}, or set updateStrategy.type to OnDelete to adopt the pods as they are"
_AUTO_MNNVL = "grove.io/auto-mnnvl"
_PARENT_FLAG = "--podcliques="
_SCALED_LISTED = 10
_TOKEN_VOLUME = "sa-token-secret-vol"
# What a scheduler goes by when it takes room back, and the field of the set that keeps it.
_STANDING = {
    "queue": "spec.template.schedulingPolicy.queue",
    "priorityClassName": "spec.template.priorityClassName",
    "preemptibility": "spec.template.schedulingPolicy.preemptible",
}


def grove_runs(holdings: Holdings, now: float) -> Iterator[Problem]:
    for lease in holdings.leases or ():
        spec = lease.get("spec", {})
        until = seconds(spec.get("renewTime")) + spec.get("leaseDurationSeconds", 0)
        if spec.get("holderIdentity") and now < until:
            where = f"Lease {lease['metadata']['namespace']}/{name_of(lease)}"
            yield Problem(where, "Grove's operator holds it", "stop Grove")


def cluster_is_unprepared(holdings: Holdings, world: World) -> Iterator[Problem]:
    if not world.cluster.has_field(kinds.GANG, "spec.podgroups.podReferences.index"):
        remedy = "run: grove-backends crds | kubectl replace -f -"
        yield Problem("", "the cluster's CRDs are Grove's, or an earlier release's", remedy)
    # An earlier release of the operator would take pods with Grove's names for surplus.
    if "adoption" not in status_of(holdings.owner) or not is_observed(holdings.owner):
        remedy = "run this release's operator on its namespace, and wait for ManagedByGrove"
        yield Problem("status.adoption", "the operator has not reported on the set", remedy)


def problems(survey: Survey) -> Iterator[Problem]:
    for check in (_at_rest, _children, _templates, _indices, _backend, _groups, _waiters):
        yield from check(survey)


def _at_rest(survey: Survey) -> Iterator[Problem]:
    owner = survey.holdings.owner
    status = status_of(owner)
    if "adoption" not in status and not is_observed(owner):
        yield Problem("status.observedGeneration", "Grove has not seen the last edit", _FINISH)
    for field in () if survey.accepted.on_delete else UPDATE_FIELDS:
        if status.get(field) and not status[field].get("updateEndedAt"):
            yield Problem(f"status.{field}", "an update is under way", _AS_IT_IS)
    if status.get("scalingProgress"):
        yield Problem("status.scalingProgress", "a change of scale is under way", _FINISH)
    if find(owner, MIGRATING).get("status") == "True":
        yield Problem("status.conditions", f"{MIGRATING} is True", _FINISH)


def _children(survey: Survey) -> Iterator[Problem]:
    holdings, layouts = survey.holdings, [layout for layout, _ in survey.replicas]
    parts = {
        kinds.GROUP: [(g.name, g.over_limit) for layout in layouts for g in layout.groups],
        kinds.CLIQUE: [(c.name, c.over_limit) for layout in layouts for c in layout.cliques()],
    }
    for kind, laid_out in parts.items():
        wanted = dict(laid_out)
        for child in holdings.own(kind):
            what = f"{kind.kind} {name_of(child)}"
            index = number(labels_of(child).get(labels.REPLICA_INDEX))
            if is_deleted(child):
                yield Problem(what, "it is being deleted", f"{_FINISH}, or remove its finalizer")
            elif index is not None and index >= survey.accepted.replicas:
                cause = f"it is in replica {index}, but spec.replicas is {survey.accepted.replicas}"
                remedy = f"{_FINISH}; if the indices have a gap, scale the set to {index + 1}"
                yield Problem(what, cause, remedy)
            elif not name_of(child).startswith(f"{survey.accepted.name}-{index}-"):
                cause = f"its label {labels.REPLICA_INDEX} does not fit its name"
                yield Problem(what, cause, "put the label back")
            elif name_of(child) not in wanted:
                cause = "the set's spec and its groups' sizes have no place for it"
                yield Problem(what, cause, f"{_FINISH}, or take back the last scale or edit")
            elif wanted[name_of(child)]:
                yield Problem("", wanted[name_of(child)], "")
    for target in survey.targets:
        name = name_of(target.podgang)
        if (found := holdings.all(kinds.GANG).get(name)) and not holdings.child(kinds.GANG, name):
            yield Problem(f"PodGang {name}", "it is not the set's", "delete it")
        elif found and is_deleted(found):
            remedy = f"{_FINISH}, or remove its finalizer"
            yield Problem(f"PodGang {name}", "it is being deleted", remedy)
    unnamed = {names.replica(survey.accepted.name, layout.index) for layout in layouts}
    if unnamed & {name_of(domain) for domain in holdings.own(kinds.COMPUTE_DOMAIN)}:
        cause = "its ComputeDomains belong to no MNNVL group, so new pods would not join them"
        remedy = f"create the set again with {labels.MNNVL_GROUP}, which restarts its pods"
        yield Problem(join_path("metadata.annotations", _AUTO_MNNVL), cause, remedy)


def _templates(survey: Survey) -> Iterator[Problem]:
    if survey.accepted.on_delete:
        return
    behind = {clique.name for clique in survey.behind}
    outdated = Counter(kept.clique.name for kept in survey.kept() if not kept.is_current)
    for name, pods in outdated.items():
        cause, remedy = f"{pods} of its pods have an earlier template", _AS_IT_IS
        if name in behind:
            cause = "Grove wrote it from another template than the set has now"
            remedy = f"take back the edit, {remedy}"
        yield Problem(f"PodClique {name}", cause, remedy)


def _indices(survey: Survey) -> Iterator[Problem]:
    holders: dict[str, dict[int, str]] = defaultdict(dict)
    sizes = {}
    for kept in survey.kept():
        pod, clique = kept.pod, kept.clique
        if pod.phase == "Failed":
            continue
        index, sizes[clique.name] = index_of_pod(clique.name, pod), clique.size
        if index is None or kept.stored["spec"].get("hostname") != names.pod(clique.name, index):
            cause = f"its name and hostname are not those of a pod of {clique.name}"
            yield Problem(f"Pod {pod.name}", cause, "delete it")
        elif (other := holders[clique.name].setdefault(index, pod.name)) != pod.name:
            yield Problem(f"Pod {pod.name}", f"{other} has its hostname too", "delete one of them")
    for name, held in holders.items():
        if len(held) > sizes[name]:
            cause = f"it has {len(held)} pods, but spec.replicas is {sizes[name]}"
            remedy = f"{_FINISH}, scale it back, or delete the pods that are to go"
            yield Problem(f"PodClique {name}", cause, remedy)


def _backend(survey: Survey) -> Iterator[Problem]:
    accepted, registry = survey.accepted, survey.world.registry
    backend, field = registry.get(accepted.backend), join_path("metadata.labels", labels.BACKEND)
    answers_to = registry.scheduler_names(backend) if backend else ()
    for name in sorted({scheduler_name(kept.stored) for kept in survey.kept()}):
        if name not in answers_to or accepted.backend not in SCHEDULERS:
            cause = f"its pods run on {show(name)}, but the set selects backend {accepted.backend}"
            remedy = f"select the one of {', '.join(SCHEDULERS)} that runs them, and switch later"
            yield Problem(field, cause, remedy)
    reported = status_of(survey.holdings.owner).get("adoption")
    selected = None if accepted.backend_source == "default" else accepted.backend
    if reported is not None and reported.get("backend") != selected:
        theirs, ours = (name or "no backend" for name in (reported.get("backend"), selected))
        cause = f"the set selects {theirs} in the operator, but {ours} in this command"
        yield Problem("status.adoption.backend", cause, "pass the operator's --config")
    for _, replica in survey.replicas:
        for gang in replica.gangs:
            if blocker := replica.reviews[gang].present.blocker:
                yield Problem("", f"{blocker.reason}: {blocker.message}", "")


def _groups(survey: Survey) -> Iterator[Problem]:
    if (kind := survey.scheduler.kind) is None:
        return
    theirs, present = survey.their_groups(), survey.holdings.all(kind)
    own = {name_of(group) for group in survey.holdings.own(kind)}
    for target in survey.targets:
        for _, ours in target.translation.objects:
            named = {survey.scheduler.group_of(kept.stored) for kept in target.pods}
            for name in sorted({*named, name_of(ours)} & present.keys()):
                if name not in own:
                    cause = "the set's pods are or will be in it, but the set does not own it"
                    yield Problem(f"{kind.kind} {name}", cause, "delete it")
                elif name in theirs:
                    yield from _standing(survey, theirs[name], ours)


def _standing(survey: Survey, theirs: Obj, ours: Obj) -> Iterator[Problem]:
    for key, field in _STANDING.items():
        was, will = theirs["spec"].get(key), ours["spec"].get(key)
        usual = key == "priorityClassName" and was == survey.scheduler.usual_priority
        if was and was != will and not usual:
            cause = f"its pods run with {key} {show(was)}, and would get {show(will or 'none')}"
            yield Problem(field, cause, "set it to what they have")


def _waiters(survey: Survey) -> Iterator[Problem]:
    """Grove's waiter reads its gang's name once, and then watches the pods with that label."""
    renamed = {_gang_label(kept) for kept in survey.kept() if _gang_label(kept) != kept.clique.gang}
    for kept in survey.kept():
        if _gang_label(kept) in renamed and _parents(kept) and not _passed_waiter(kept):
            cause = "it waits for its parents under a gang name that has to change"
            yield Problem(f"Pod {kept.pod.name}", cause, "wait until it has started, or delete it")


def notes(survey: Survey) -> Iterator[str]:
    accepted, kept = survey.accepted, list(survey.kept())
    if survey.holdings.leases is None:
        yield "Leases may not be listed, so see for yourself that Grove has stopped"
    if accepted.backend_source == "default" and accepted.backend != survey.world.registry.default:
        yield f"the set names no scheduler; label it {labels.BACKEND}={accepted.backend} to say so"
    if outdated := sum(not pod.is_current for pod in kept):
        yield f"pods that stay on an earlier template until you delete them: {outdated}"
    if scaled := [*islice(_scaled(survey), _SCALED_LISTED)]:
        yield f"these keep their size, and no longer follow the template's: {', '.join(scaled)}"
    volumes = (v for pod in kept for v in pod.stored["spec"].get("volumes", ()))
    tokens = {v.get("secret", {}).get("secretName") for v in volumes if v["name"] == _TOKEN_VOLUME}
    if secrets := ", ".join(sorted(filter(None, tokens))):
        yield (
            f"Grove's waiter runs again after a reboot, so keep Secret {secrets} and the set's "
            "ServiceAccount, Role and RoleBinding while its pods run"
        )
    gangs = {pod.clique.name: pod.clique.gang for pod in kept}
    parted = (
        p for p in kept if any(gangs.get(c, p.clique.gang) != p.clique.gang for c in _parents(p))
    )
    if cliques := ", ".join(sorted({pod.clique.name for pod in parted})):
        yield f"the parents of {cliques} join another gang; after a reboot, delete its adopted pods"
    groups = survey.their_groups().values()
    for key in survey.scheduler.kept_labels:
        if any(key in labels_of(group) for group in groups):
            yield f"the new scheduler groups keep the label {key}, but later ones will lack it"


def _scaled(survey: Survey) -> Iterator[str]:
    """By hand, or by an edit of the template, which Grove does not follow."""
    for layout, _ in survey.replicas:
        sizes = [
            (g.name, g.replicas, g.template.replicas, g.template.scale_config)
            for g in layout.groups
        ]
        sizes += [
            (c.name, c.replicas, c.template.spec.replicas, c.template.spec.auto_scaling_config)
            for c in layout.cliques()
        ]
        for name, size, written, autoscaled in sizes:
            if size != written and not autoscaled:
                yield f"{name} ({size}, not {written})"


def _gang_label(kept: Kept) -> str:
    return labels_of(kept.stored).get(labels.PODGANG, "")


def _parents(kept: Kept) -> list[str]:
    """The cliques that Grove's waiter in this pod waits for."""
    containers = kept.stored["spec"].get("initContainers", ())
    flags = (
        a for c in containers if c["name"] == labels.WAITER_CONTAINER for a in c.get("args", ())
    )
    return [f.removeprefix(_PARENT_FLAG).partition(":")[0] for f in flags if _PARENT_FLAG in f]


def _passed_waiter(kept: Kept) -> bool:
    statuses = status_of(kept.stored).get("initContainerStatuses", ())
    states = [s.get("state", {}) for s in statuses if s["name"] == labels.WAITER_CONTAINER]
    ended = any(state.get("terminated", {}).get("exitCode") == 0 for state in states)
    running = any("running" in state for state in states)
    return ended or not kept.pod.live or (kept.pod.phase == "Running" and not running)
