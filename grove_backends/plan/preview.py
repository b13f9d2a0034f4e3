"""What a manifest would come to, worked out offline by the operator's own planner."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from grove_backends.api import labels
from grove_backends.api.admission import review_podgang
from grove_backends.api.problems import Problem, join_path
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.core.translation import Blocker, Finding
from grove_backends.objects import kinds
from grove_backends.objects.diff import merged, without_nulls
from grove_backends.objects.memory import MemoryStore
from grove_backends.objects.meta import annotations_of
from grove_backends.objects.quota import Usage
from grove_backends.objects.writes import Plan, Write
from grove_backends.plan.cliqueset.acceptance import References, decide
from grove_backends.plan.cliqueset.accepted import Accepted, revision_for
from grove_backends.plan.cliqueset.claims import plan_set_claims
from grove_backends.plan.cliqueset.disruption import budget_manifest
from grove_backends.plan.cliqueset.replica import plan_replica, translations
from grove_backends.plan.cliqueset.unset import unset_references
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import Pod, parse_pod
from grove_backends.plan.gang.rendering import render
from grove_backends.plan.settings import Settings
from grove_backends.plan.world import World

_SERVER_FIELDS = ("uid", "resourceVersion", "generation")


@dataclass
class Preview:
    problems: list[Problem]
    warnings: list[Problem]
    backend: str = ""
    objects: list[Obj] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    blocker: Blocker | None = None
    # The problems that another object mends.
    awaited: list[Problem] = field(default_factory=list)

    def shortfalls(
        self, title: str, *, strict: bool = False
    ) -> tuple[list[Problem], list[Problem]]:
        """What the backend does not enforce, as errors and warnings about `title`."""
        errors, warnings = [], []
        for finding in self.findings:
            cause = f"{title} on {self.backend}: {finding}"
            if finding.verdict == "refused" or (strict and finding.verdict != "enforced"):
                errors.append(
                    Problem("", cause, "`grove-backends compare` shows the other backends")
                )
            elif finding.verdict != "enforced":
                warnings.append(Problem("", cause, ""))
        if self.blocker and self.blocker.reason != "RequirementRefused":
            cause = f"{title} cannot start ({self.blocker.reason}): {self.blocker.message}"
            errors.append(Problem("", cause, ""))
        return errors, warnings


def preview(
    manifest: Obj,
    registry: Registry,
    cluster: Cluster,
    *,
    settings: Settings = Settings(),  # noqa: B008 (frozen)
    others: Sequence[Obj] = (),
    previous: Obj | None = None,
    backend: str | None = None,
    pods: bool = True,
) -> Preview:
    """With `pods` false the manifest is only checked, and no object is made."""
    world = World(registry, cluster, settings)
    metadata = manifest.get("metadata")
    namespace = (metadata.get("namespace") if isinstance(metadata, dict) else None) or "default"
    references = _references(others, namespace, rendering=pods)
    if backend and isinstance(metadata, dict) and isinstance(metadata.get("labels") or {}, dict):
        tags = {**(metadata.get("labels") or {}), labels.BACKEND: backend}
        manifest = {**manifest, "metadata": {**metadata, "labels": tags}}
    before = Accepted(previous, previous["spec"]["replicas"]) if previous else None
    decision = decide(manifest, before, world, references)
    result = Preview(decision.problems, decision.warnings, backend or "", awaited=decision.awaited)
    if (accepted := decision.accepted) is None:
        return result
    result.backend = accepted.backend
    owner = _owner(accepted.name, namespace)
    result.warnings += unset_references(accepted, owner, world)
    found = translations(accepted, owner, world)
    result.findings = list({finding: None for t in found for finding in t.findings})
    result.blocker = next((t.blocker for t in found if t.blocker), None)
    if pods:
        result.objects = _objects(accepted, owner, world)
    return result


def preview_podgang(
    podgang: Obj, registry: Registry, cluster: Cluster, backend: str | None
) -> Preview:
    """A hand-written PodGang, as the operator would render it on `backend`."""
    problems = review_podgang(podgang)
    if not backend:
        field = join_path("metadata.labels", labels.BACKEND)
        remedy = f"set it to one of {', '.join(registry.names)}"
        problems.append(Problem(field, "without this label the PodGang is ignored", remedy))
    if problems or not backend:
        return Preview(problems, [], backend or "")
    podgang = merged(without_nulls(podgang), {"metadata": {"labels": {labels.BACKEND: backend}}})
    podgang["metadata"].pop("ownerReferences", None)
    annotations_of(podgang).pop(labels.INHERITED_BACKEND, None)
    (found,) = render(podgang, World(registry, cluster)).values()
    objects = [obj for _, obj in found.objects]
    return Preview([], [], backend, objects, list(found.findings), found.blocker)


def _references(others: Sequence[Obj], namespace: str, *, rendering: bool) -> References:
    bindings = {o["metadata"]["name"]: o for o in others if kinds.BINDING.describes(o)}
    templates = {
        (o["metadata"].get("namespace") or namespace, o["metadata"]["name"]): o
        for o in others
        if o.get("kind") == kinds.CLAIM_TEMPLATE.kind
    }
    return References(bindings, templates if rendering else None)


def _objects(accepted: Accepted, owner: Obj, world: World) -> list[Obj]:
    plan = Plan(0)
    plan_set_claims(plan, accepted, owner, {})
    objects = [revision_for(accepted, owner, 1), *(write.body for write in plan.writes)]
    for index in range(accepted.replicas):
        objects += _replica_objects(accepted, index, owner, world)
    if accepted.template.disruption_budget:
        pods = sum(map(kinds.POD.describes, objects))
        objects.append(budget_manifest(accepted, owner, range(accepted.replicas), pods))
    return [_tidy(obj) for obj in objects]


def _replica_objects(accepted: Accepted, index: int, owner: Obj, world: World) -> list[Obj]:
    """Plans until nothing is left to do, in a cluster where every pod is placed at once."""
    store = MemoryStore()
    created: list[Write] = []
    pods: dict[str, Pod] = {}
    passed: dict[str, Usage] = {}
    while True:
        observed = Observed(store.objects, pods, passed_dry_runs=passed)
        plan, _ = plan_replica(accepted, owner, index, observed, world, 0)
        if not (writes := [w for w in plan.writes if w.verb in ("create", "patch", "dry-run")]):
            return [store.objects[write.kind][write.name] for write in created]
        for write in writes:
            if write.verb == "dry-run":
                passed[write.name] = {}
                continue
            store.apply(write)
            if write.verb == "create":
                created.append(write)
            if write.kind is kinds.POD:
                pods[write.name] = parse_pod(store.objects[kinds.POD][write.name])._replace(
                    node="n"
                )


def _owner(name: str, namespace: str) -> Obj:
    store, metadata = MemoryStore(), {"name": name, "namespace": namespace}
    store.put(
        kinds.SET,
        {"apiVersion": kinds.SET.api_version(), "kind": kinds.SET.kind, "metadata": metadata},
    )
    return store.objects[kinds.SET][name]


def _tidy(obj: Obj) -> Obj:
    metadata = {k: v for k, v in obj["metadata"].items() if v and k not in _SERVER_FIELDS}
    return {**obj, "metadata": metadata}
