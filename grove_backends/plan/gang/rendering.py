"""From a PodGang to its backend's objects and marks. Nothing else reaches a backend."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

import orjson

from grove_backends.api import labels
from grove_backends.api.admission import review_podgang
from grove_backends.api.names import digest
from grove_backends.api.podgang import Cohort, Epoch
from grove_backends.api.types import Obj
from grove_backends.backends.core.translation import Blocker, Translation, translate
from grove_backends.backends.gang import GangViews
from grove_backends.objects import kinds
from grove_backends.objects.diff import stored_managed_keys
from grove_backends.objects.meta import annotations_of, is_orphan, labels_of
from grove_backends.plan.gang.records import read_record
from grove_backends.plan.world import World

# What a backend is not shown: the record, of which it sees one cohort at a time.
_RECORD_FIELDS = ("epoch", "restarts", "retry", "suspended", "run", "fallback")


def is_handwritten(podgang: Obj) -> bool:
    owners = podgang["metadata"].get("ownerReferences") or ()
    return not (any(owner["kind"] == kinds.SET.kind for owner in owners) or _awaits_set(podgang))


def _awaits_set(podgang: Obj) -> bool:
    """Whether a set made it and then lost it, under a name by which that set will adopt it."""
    tags, name = labels_of(podgang), podgang["metadata"].get("name")
    replica = f"{tags.get(labels.PART_OF)}-{tags.get(labels.REPLICA_INDEX)}-"
    made_by_set = labels.INHERITED_BACKEND in annotations_of(podgang)
    return made_by_set and is_orphan(podgang) and f"{name}-".startswith(replica)


def running_epoch(podgang: Obj) -> Epoch:
    """A hand-written PodGang is one cohort, on the backend that its label names."""
    spec = podgang["spec"]
    epoch = read_record(spec).epoch
    if not is_handwritten(podgang):
        return epoch
    minimums = {group["name"]: group.get("minReplicas", 0) for group in spec["podgroups"]}
    backend = labels_of(podgang).get(labels.BACKEND, "")
    return Epoch(number=epoch.number, backend=backend, cohorts=[Cohort(minimums=minimums)])


def render(podgang: Obj, world: World, epoch: Epoch | None = None) -> dict[int, Translation]:
    """Each cohort of a stored PodGang, by id. `epoch` is its own, if that was read already."""
    # A set's gangs are made from a spec that has passed the same rules.
    if is_handwritten(podgang) and (problems := review_podgang(podgang)):
        return {0: Translation(blocker=Blocker("InvalidSpec", "\n".join(map(str, problems))))}
    epoch, renderer = epoch or running_epoch(podgang), Renderer(podgang, world)
    return {cohort.id: renderer.cohort(epoch, cohort) for cohort in epoch.cohorts}


class Renderer:
    """Translates cohorts of one PodGang: the stored one, or one that is about to be stored."""

    def __init__(self, podgang: Obj, world: World) -> None:
        self._world = world
        self._handwritten = is_handwritten(podgang)
        spec = {k: v for k, v in podgang["spec"].items() if k not in _RECORD_FIELDS}
        spec["podgroups"] = [
            {**group, "podReferences": len(group.get("podReferences") or ()), "firstCohort": 0}
            for group in spec["podgroups"]
        ]
        self._policy, self._metadata = spec.get("schedulingPolicy"), _shown_metadata(podgang)
        # Sorted, so that the order in which the API server returns fields changes nothing.
        self._text = orjson.dumps([self._metadata, spec], option=orjson.OPT_SORT_KEYS)
        self._key = hashlib.blake2b(self._text, digest_size=32).digest()

    def cohort(self, epoch: Epoch, cohort: Cohort) -> Translation:
        return self.translate(epoch.backend, epoch.number, cohort.id, cohort.minimums)

    def translate(
        self, backend: str, epoch: int, cohort: int, minimums: Mapping[str, int]
    ) -> Translation:
        def make() -> Translation:
            view = self._views.cohort(epoch, cohort, minimums)
            return translate(self._world.registry, backend, view, self._world.cluster)

        key = (self._key, self._handwritten, backend, epoch, cohort, frozenset(minimums.items()))
        owner = self._metadata["namespace"], self._metadata["name"]
        return self._world.translations.get(owner, key, make)

    @cached_property
    def policy(self) -> str:
        """A digest of the scheduling policy, and of any queue that the metadata names."""
        tags, notes = self._metadata["labels"], self._metadata["annotations"]
        policy = {k: v for k, v in (self._policy or {}).items() if k != "fallback"}
        queues = self._world.registry.queues_and_fractions(tags, notes)
        return digest([policy or None, queues])

    @cached_property
    def _views(self) -> GangViews:
        metadata, spec = orjson.loads(self._text)
        for group in spec["podgroups"]:
            group["podReferences"] = range(group["podReferences"])
        return GangViews({"metadata": metadata, "spec": spec}, handwritten=self._handwritten)


def _shown_metadata(podgang: Obj) -> Obj:
    """Of a set's PodGang, backends see the labels and annotations that came from the set."""
    meta = podgang["metadata"]
    shown = {"labels": labels_of(podgang), "annotations": annotations_of(podgang)}
    if not is_handwritten(podgang):
        shown = inherited_metadata(podgang)
    return {"name": meta["name"], "namespace": meta.get("namespace"), **shown}


def inherited_metadata(child: Obj) -> dict[str, dict[str, str]]:
    """The labels and annotations that an object of ours took from the user's manifest."""
    keys = stored_managed_keys(child).get("metadata")
    return {
        part: {key: value for key, value in found.items() if key in keys[part]}
        if isinstance(keys, dict) and isinstance(keys.get(part), dict)
        else {}
        for part, found in (("labels", labels_of(child)), ("annotations", annotations_of(child)))
    }
