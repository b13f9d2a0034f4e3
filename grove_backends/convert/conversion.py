"""Converts all the documents of an input together, since some refer to others."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from grove_backends.api import limits
from grove_backends.api.admission import review_binding
from grove_backends.api.problems import Problem, nearest, show
from grove_backends.api.types import Obj
from grove_backends.convert.draft import Draft
from grove_backends.convert.fields import Fields, Hopeless, Note, Report
from grove_backends.convert.manifest import in_source, manifest
from grove_backends.convert.metadata import read_metadata, without_own_keys
from grove_backends.convert.neighbours import Identity, identity, pass_through
from grove_backends.convert.pods import rewrite_pod, sort_keys
from grove_backends.convert.sources import batch, jobset, leaderworkerset, pytorchjob, volcano
from grove_backends.objects import kinds

# The problems that `validate` would find in a set, given the input's bindings.
Check = Callable[[Obj, Sequence[Obj]], Iterable[Problem]]


@dataclass(frozen=True)
class Source:
    title: str
    api_version: str
    kind: str
    convert: Callable[[Fields, Draft], None]
    own_keys: tuple[str, ...] = ()


SOURCES = (
    Source(
        "LeaderWorkerSet",
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        leaderworkerset.convert,
        (leaderworkerset.KEY,),
    ),
    Source(
        "JobSet",
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        jobset.convert,
        (jobset.KEY, jobset.ALPHA_KEY, batch.KEY),
    ),
    Source("batch Job", "batch/v1", "Job", batch.convert, (batch.KEY,)),
    Source("Volcano Job", "batch.volcano.sh/v1alpha1", "Job", volcano.convert),
    Source("PyTorchJob", "kubeflow.org/v1", "PyTorchJob", pytorchjob.convert, (pytorchjob.KEY,)),
)


@dataclass
class Converted:
    """One document of the input. `source` is None if it is not a workload to convert."""

    source: Source | None
    objects: list[Obj] = field(default_factory=list)
    report: Report = field(default_factory=Report)

    @property
    def notes(self) -> list[Note]:
        return self.report.notes()


def convert(objects: Sequence[Obj], check: Check) -> list[Converted]:
    """A result for each object, which has `apiVersion` and `kind`. None of them is changed."""
    results = [Converted(source_of(obj)) for obj in objects]
    pairs = list(zip(objects, results, strict=True))
    workloads = [(obj, result) for obj, result in pairs if result.source]
    if len(workloads) > limits.WORKLOADS_PER_CONVERSION:
        cause = f"the input has more than {limits.WORKLOADS_PER_CONVERSION:,} workloads"
        first_over = workloads[limits.WORKLOADS_PER_CONVERSION][1]
        first_over.report.refuse(Problem("", cause, "convert it in parts"))
        return results
    owners = {(_namespace(obj), _identity(obj)) for obj, _ in workloads}
    pairs = [(obj, result) for obj, result in pairs if not _is_child(obj, result, owners)]
    bindings = [o for o in objects if kinds.BINDING.describes(o) and not review_binding(o)]

    drafts: dict[str, dict[Identity, Draft]] = defaultdict(dict)
    finished: list[tuple[Draft, Converted]] = []
    for obj, result in pairs:
        with suppress(Hopeless):
            if result.source:
                draft = _draft(obj, result.source, bindings, result.report)
                _refuse_twin(draft, drafts[_namespace(obj)].values())
                drafts[_namespace(obj)][_identity(obj)] = draft
                finished.append((draft, result))
    # Before the sets are written: a selector may need a label on their pods.
    for obj, result in pairs:
        with suppress(Hopeless):
            if not result.source:
                _refuse_near_miss(obj, result.report)
                # An absent namespace is whichever one the input is applied to.
                own = _namespace(obj)
                near = [drafts[""], drafts[own]] if own else drafts.values()
                beside = {key: draft for found in near for key, draft in found.items()}
                result.objects = [pass_through(obj, beside, result.report)]
    for draft, result in finished:
        with suppress(Hopeless):
            if not draft.report.refusals:
                converted = manifest(draft)
                draft.report.refuse(*(in_source(draft, p) for p in check(converted, bindings)))
                result.objects = [] if draft.report.refusals else [*draft.companions, converted]
    return results


def source_of(obj: Obj) -> Source | None:
    wanted = obj["apiVersion"], obj["kind"]
    return next((s for s in SOURCES if (s.api_version, s.kind) == wanted), None)


def _draft(obj: Obj, source: Source, bindings: Sequence[Obj], report: Report) -> Draft:
    try:
        # The copy also parts what YAML aliases share.
        text = orjson.dumps({key: value for key, value in obj.items() if key != "status"})
    except orjson.JSONEncodeError as error:
        report.refuse(Problem("", f"Kubernetes cannot store this object: {error}", "correct it"))
        raise Hopeless from None
    if len(text) > limits.BYTES_PER_OBJECT:
        cause = f"it is larger than {limits.BYTES_PER_OBJECT >> 20} MiB, which no cluster stores"
        report.refuse(Problem("", cause, "move its bulk to a ConfigMap or an image"))
        raise Hopeless
    root = Fields(orjson.loads(text) | {"status": obj.get("status")}, "", report)
    draft = Draft(report, source.own_keys, bindings)
    read_metadata(root, draft)
    source.convert(root.child("spec"), draft)
    report.refuse_unread()
    marks = {key for role in draft.roles for key in role.marks}
    for section in ("labels", "annotations"):
        path = f"metadata.{section}"
        draft.metadata[section] = without_own_keys(
            draft.metadata[section], path, draft, marks, path
        )
    for role in draft.roles:
        sort_keys(draft, role)
    for role in draft.roles:
        rewrite_pod(draft, role)
    return draft


def _refuse_twin(draft: Draft, others: Iterable[Draft]) -> None:
    if any(other.name == draft.name for other in others):
        cause = f"an earlier workload of the input becomes the set {show(draft.name)} too"
        draft.report.refuse(Problem("metadata.name", cause, "rename one, or convert them apart"))


def _refuse_near_miss(obj: Obj, report: Report) -> None:
    """Else a misspelt workload would pass through as some other kind."""
    group = obj["apiVersion"].rpartition("/")[0] or obj["apiVersion"]
    letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKC", obj["kind"]).lower()))
    for source in SOURCES:
        own_group = source.api_version.rpartition("/")[0]
        same_kind = letters == source.kind.lower()
        if same_kind and (source.kind != "Job" or nearest(group, [own_group])):
            cause = f"this is not a {source.title} that can be converted"
            remedy = f"use apiVersion {source.api_version} and kind {source.kind}"
            report.refuse(
                Problem("kind" if obj["kind"] != source.kind else "apiVersion", cause, remedy)
            )
            return


def _is_child(obj: Obj, result: Converted, owners: set[tuple[str, Identity]]) -> bool:
    """What a workload's controller has made is left out, as the operator makes its own."""
    references = _metadata(obj).get("ownerReferences")
    for reference in references if isinstance(references, list) else ():
        if (_namespace(obj), identity(reference)) in owners:
            cause = f"it is left out, as it belongs to the {reference['kind']} that is converted"
            result.report.approximate("metadata.ownerReferences", cause)
            result.source = None
            return True
    return False


def _metadata(obj: Obj) -> Obj:
    return found if isinstance(found := obj.get("metadata"), dict) else {}


def _namespace(obj: Obj) -> str:
    return str(_metadata(obj).get("namespace") or "")


def _identity(obj: Obj) -> Identity:
    return obj["apiVersion"].rpartition("/")[0], obj["kind"], str(_metadata(obj).get("name"))
