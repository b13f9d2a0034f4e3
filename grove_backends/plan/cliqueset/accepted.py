"""The last spec of a set that passed every rule, and the ControllerRevision that stores it."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise

from grove_backends.api import labels, limits, names
from grove_backends.api.base import dump
from grove_backends.api.durations import parse_duration
from grove_backends.api.podcliqueset import SetSpec, TopologyConstraint
from grove_backends.api.rules import sizes
from grove_backends.api.rules.footprint import Footprint
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of, child, child_labels, number, status_of
from grove_backends.objects.writes import Witness
from grove_backends.plan.cliqueset.templates import as_adopted, generation_hash, pod_template
from grove_backends.plan.gang.workload import PodTemplate

FORMAT = 1


class Accepted:
    """A view of a revision's data. The replica count is kept beside it, as it changes often."""

    def __init__(self, data: Obj, replicas: int) -> None:
        self.data = data
        self.replicas = replicas
        self.name: str = data["metadata"]["name"]
        self.labels: Mapping[str, str] = data["metadata"]["labels"]
        self.annotations: Mapping[str, str] = data["metadata"]["annotations"]
        self.spec = SetSpec.model_validate({**data["spec"], "replicas": replicas}, extra="ignore")
        self.template = self.spec.template
        self.backend: str = data["backend"]["name"]
        self.backend_source: str = data["backend"]["source"]
        self.topology_name: str | None = data.get("topology", {}).get("name")
        # Claim templates by reference, those outside the set as they were when last read.
        self.claims: Mapping[str, Obj] = data.get("claimTemplates", {})
        # The hashes of the templates that it had when it was adopted from Grove.
        self.adopted: Mapping[str, str] = data.get("adopted", {})
        # Whether outdated pods are replaced. A change of strategy alone does not start that.
        self.rolling: bool = data["rolling"]
        self.on_delete = self.spec.update_strategy.type == "OnDelete"
        self.coherent = self.spec.update_strategy.type == "Coherent"
        self.termination_delay = parse_duration(self.template.termination_delay)
        self.cliques = {clique.name: clique for clique in self.template.cliques}
        self.groups = {group.name: group for group in self.template.pod_clique_scaling_groups}
        grouped = {name for group in self.groups.values() for name in group.clique_names}
        self.standalone = [c for c in self.template.cliques if c.name not in grouped]
        # Pod shapes by name and template hash, filled as they are needed.
        self.shapes: dict[tuple[str, str, str], Obj] = {}
        # The revision that it was read from, while that exists.
        self.witnesses: list[Witness] = []
        # The templates of earlier revisions, by hash, for cliques that await their turn.
        self.earlier_templates: Mapping[str, PodTemplate] = {}

    @cached_property
    def templates(self) -> dict[str, PodTemplate]:
        priority = self.template.priority_class_name
        return {
            name: as_adopted(pod_template(clique, priority), self.adopted)
            for name, clique in self.cliques.items()
        }

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint(self.spec, self.data["metadata"], self.claims)

    @cached_property
    def generation_hash(self) -> str:
        return generation_hash(self.templates)

    @cached_property
    def starts_after(self) -> dict[str, set[str]]:
        """The cliques that each must wait for, if any."""
        order = list(self.cliques)
        if self.template.clique_startup_type == "CliqueStartupTypeInOrder":
            return {name: {before} for before, name in pairwise(order)}
        if self.template.clique_startup_type == "CliqueStartupTypeExplicit":
            return {name: set(clique.spec.starts_after) for name, clique in self.cliques.items()}
        return {}

    @cached_property
    def progress_deadlines(self) -> list[float]:
        paces = [clique.rolling_update for clique in self.standalone]
        paces += [group.rolling_update for group in self.groups.values()]
        return [seconds for pace in paces if pace and (seconds := pace.deadline_seconds)]

    @cached_property
    def scheduling_policy(self) -> Obj:
        return {k: v for k, v in dump(self.template.scheduling_policy).items() if v != {}}

    @cached_property
    def gang_metadata(self) -> dict[str, dict[str, str]]:
        """The set's own labels and annotations, which its PodGangs inherit."""
        tags, notes = (
            {key: value for key, value in found.items() if not key.startswith("grove.io/")}
            for found in (self.labels, self.annotations)
        )
        if self.topology_name:
            notes[labels.TOPOLOGY_NAME] = self.topology_name
        return {"labels": tags, "annotations": notes}

    @cached_property
    def levels(self) -> dict[str, str]:
        """Node label keys by domain, as the binding last gave them."""
        levels = self.data.get("topology", {}).get("levels", ())
        return {level["domain"]: level["key"] for level in levels}

    @property
    def manifest(self) -> Obj:
        """Reads as the set's manifest, and holds all that `Accepted` needs."""
        return {**self.data, "spec": {**self.data["spec"], "replicas": self.replicas}}

    def same_as(self, other: "Accepted | None") -> bool:
        return other is not None and (other.replicas, other.data) == (self.replicas, self.data)

    def required_key(self, constraint: TopologyConstraint | None) -> str | None:
        return self.levels[constraint.required] if constraint and constraint.required else None

    def pack(self, constraint: TopologyConstraint | None) -> Obj:
        """The `topologyConstraint` field of a PodGang or of one of its parts, if any."""
        if constraint is None:
            return {}
        domains = {"required": constraint.required, "preferred": constraint.preferred}
        keys = {strength: self.levels[domain] for strength, domain in domains.items() if domain}
        return {"topologyConstraint": {"packConstraint": keys}}


def read_revision(revision: Obj, owner: Obj, known: Accepted | None = None) -> Accepted:
    """`known` is returned if it says the same, which saves reading a large spec again."""
    data, asked = revision["data"], owner["spec"].get("replicas", 0)
    noted = number(annotations_of(revision).get(labels.ACCEPTED_REPLICAS))
    reported = status_of(owner).get("replicas")
    if known and known.data == data:
        # We never change the count of a revision, so someone else has.
        was_read = any(found.name == revision["metadata"]["name"] for found in known.witnesses)
        if noted == known.replicas or (was_read and noted != asked):
            return known
    counts = [noted, reported, asked]
    if not known and noted != asked and (noted or 0) < (reported or 0):
        # Only the annotation speaks for fewer pods, and anyone may have edited it.
        counts = [reported, noted, asked]
    for replicas in counts:
        if replicas is not None and 0 <= replicas <= limits.PODS_PER_SET:
            accepted = Accepted(data, replicas)
            if _could_be_accepted(accepted, known.replicas if known else reported):
                return accepted
    return Accepted(data, known.replicas if known else 1)


def _could_be_accepted(accepted: Accepted, had: int | None) -> bool:
    """A set is beyond the limits on its footprint only if it already `had` as many replicas."""
    if any(sizes.check(accepted.name, "", accepted.spec)):
        return False
    grew = had is not None and accepted.replicas > max(had, 1)
    return not (grew and accepted.footprint.total(accepted.replicas).limit_passed)


def revision_for(accepted: Accepted, owner: Obj, revision: int) -> Obj:
    name = f"{accepted.name}-{names.digest([owner['metadata']['uid'], revision])}"
    tags = child_labels(accepted.name, None, "pcs-revision")
    notes = {labels.ACCEPTED_REPLICAS: str(accepted.replicas)}
    obj = child(kinds.REVISION, name, owner, {}, tags, notes)
    del obj["spec"]
    return {**obj, "revision": revision, "data": dict(sorted(accepted.data.items()))}
