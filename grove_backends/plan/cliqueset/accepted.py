"""The last spec of a set that passed every rule, and the ControllerRevision that stores it."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

import orjson

from grove_backends.api import labels, limits, names
from grove_backends.api.base import dump
from grove_backends.api.durations import parse_duration
from grove_backends.api.frameworks import with_ranks
from grove_backends.api.podcliqueset import CliqueTemplate, SetSpec, TopologyConstraint
from grove_backends.api.rolling_update import surge_of
from grove_backends.api.rules import sizes
from grove_backends.api.rules.footprint import Footprint
from grove_backends.api.types import Obj
from grove_backends.objects import kinds
from grove_backends.objects.compact import kept_json
from grove_backends.objects.meta import annotations_of, child, child_labels, number, status_of
from grove_backends.objects.writes import Witness
from grove_backends.plan.cliqueset.templates import as_adopted, generation_hash, pod_template
from grove_backends.plan.gang.workload import PodTemplate

FORMAT = 1
GENERATION_HASH, PREVIOUS_HASH = "currentGenerationHash", "previousGenerationHash"
SET_SCOPE = "set"


def clique_scope(name: str) -> str:
    return f"clique/{name}"


def group_scope(name: str) -> str:
    return f"group/{name}"


def job_scope(digest: str) -> str:
    return f"job/{digest}"


class Accepted:
    """A view of a revision's data. The replica count is kept beside it, as it changes often."""

    # What `fold` keeps. All else is in the instance's dictionary, and follows from these.
    __slots__ = ("__dict__", "_text", "earlier", "earlier_templates", "replicas", "witnesses")

    def __init__(self, data: Obj, replicas: int) -> None:
        self.replicas = replicas
        # The revision that it was read from, while that exists.
        self.witnesses: list[Witness] = []
        # The earlier revisions that replicas still need, newest first, and their templates by hash.
        self.earlier: Sequence[Accepted] = ()
        self.earlier_templates: Mapping[str, PodTemplate] = {}
        self._text = b""
        self.data = data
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
        self.job, self.suspended = self.spec.run_policy, bool(self.spec.suspend)
        self.on_delete = self.spec.update_strategy.type == "OnDelete" and not self.job
        self.coherent = self.spec.update_strategy.type == "Coherent" and not self.job
        self.max_surge = surge_of(self.spec.update_strategy.max_surge, replicas)
        # No replica may go down until an extra one stands in for it.
        self.extra_first = bool(self.max_surge) and not self.spec.update_strategy.max_unavailable
        self.paused = bool(self.spec.update_strategy.paused)
        self.partition = self.spec.update_strategy.partition or 0
        # The scopes whose required topology domain its user has changed.
        self.repacked: frozenset[str] = frozenset(data.get("repacked", ()))
        self.termination_delay = parse_duration(self.template.termination_delay)
        self.fallback = self.template.scheduling_policy.fallback
        self.fallback_backends = self.fallback.backends if self.fallback else []
        self.cliques = {clique.name: clique for clique in self.template.cliques}
        self.groups = {group.name: group for group in self.template.pod_clique_scaling_groups}
        grouped = {name for group in self.groups.values() for name in group.clique_names}
        self.standalone = [c for c in self.template.cliques if c.name not in grouped]
        self.standalone_by_name = {clique.name: clique for clique in self.standalone}
        # Pod shapes by name and template hash, filled as they are needed.
        self.shapes: dict[Hashable, Obj] = {}
        self._with_job_templates: dict[str, Accepted] = {}

    @property
    def text(self) -> bytes:
        """`data` as JSON. It must not change after this has been asked for."""
        if not self._text:
            self._text = kept_json(self.data)
        return self._text

    def fold(self) -> None:
        """Keeps only the text, at a tenth of the memory, until more is asked for.

        No other thread may be using it.
        """
        for accepted in (self, *self.earlier):
            accepted._text, accepted.__dict__ = accepted.text, {}
            accepted.__class__ = _Folded

    def set_earlier(self, earlier: Sequence["Accepted"]) -> None:
        if earlier != self.earlier and (earlier or self.earlier):
            self.earlier = earlier
            self.earlier_templates = {t.hash: t for e in earlier for t in e.templates.values()}

    @cached_property
    def job_template(self) -> str:
        """A digest of all that a job keeps for the length of an attempt."""
        spec = self.data["spec"]
        return names.digest([spec["template"], spec.get("runPolicy", {}).get("successCliques")])

    def with_job_template(self, digest: str) -> "Accepted":
        """This spec with an earlier revision's template, if that revision is still there."""
        older = next((found for found in self.earlier if found.job_template == digest), None)
        if older is None or digest == self.job_template or not (older.job and self.job):
            return self
        if digest not in self._with_job_templates:
            spec = {**self.data["spec"], "template": older.data["spec"]["template"]}
            spec["runPolicy"] = {**spec["runPolicy"], "successCliques": older.job.success_cliques}
            newest = {key: self.data[key] for key in ("metadata", "backend")}
            data = {**older.data, **newest, "spec": spec}
            self._with_job_templates[digest] = Accepted(data, self.replicas)
        found = self._with_job_templates[digest]
        found.witnesses = self.witnesses
        found.set_earlier(self.earlier)
        return found

    def having(self, clique: str) -> "Accepted":
        """The newest revision that has the clique. A removed one runs on for a while."""
        if clique in self.cliques:
            return self
        return next(found for found in self.earlier if clique in found.cliques)

    def clique(self, name: str) -> CliqueTemplate:
        return self.having(name).cliques[name]

    def pod_template(self, clique: str) -> PodTemplate:
        return self.having(clique).templates[clique]

    def claim_template(self, reference: str) -> Obj:
        return next(e.claims[reference] for e in (self, *self.earlier) if reference in e.claims)

    def previous_hash(self, owner: Obj) -> str | None:
        """Of the last templates that all replicas had, if those are not these."""
        status = status_of(owner)
        found: str | None = status.get(PREVIOUS_HASH) or status.get(GENERATION_HASH)
        return None if found == self.generation_hash else found

    def previous(self, owner: Obj) -> "Accepted | None":
        wanted = self.previous_hash(owner)
        return next((found for found in self.earlier if found.generation_hash == wanted), None)

    def is_frozen(self, index: int) -> bool:
        return self.paused or index < min(self.partition, self.replicas)

    @cached_property
    def offers(self) -> frozenset[str]:
        """What a replica may need this revision for, once it is an earlier one."""
        hashes = [self.generation_hash, *(template.hash for template in self.templates.values())]
        hashes += [job_scope(self.job_template)] if self.job else []
        return frozenset(
            [*hashes, *map(clique_scope, self.cliques), *map(group_scope, self.groups)]
        )

    @cached_property
    def required_domains(self) -> dict[str, str]:
        levels = {
            SET_SCOPE: self.template.topology_constraint,
            **{group_scope(n): group.topology_constraint for n, group in self.groups.items()},
            **{clique_scope(n): clique.topology_constraint for n, clique in self.cliques.items()},
        }
        return {
            scope: found.required for scope, found in levels.items() if found and found.required
        }

    @cached_property
    def templates(self) -> dict[str, PodTemplate]:
        priority = self.template.priority_class_name
        return {
            name: as_adopted(pod_template(clique, priority), self.adopted)
            for name, clique in with_ranks(self.template).items()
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
        return self._key(constraint.required) if constraint and constraint.required else None

    def pack(self, constraint: TopologyConstraint | None) -> Obj:
        """The `topologyConstraint` field of a PodGang or of one of its parts, if any."""
        if constraint is None:
            return {}
        domains = {"required": constraint.required, "preferred": constraint.preferred}
        keys = {strength: self._key(domain) for strength, domain in domains.items() if domain}
        return {"topologyConstraint": {"packConstraint": keys}}

    def _key(self, domain: str) -> str:
        having = (found for found in (self, *self.earlier) if domain in found.levels)
        return next(having, self).levels[domain]


_unfolding = threading.Lock()


class _Folded(Accepted):
    """A class of its own, as `__getattr__` slows down the use of every attribute."""

    __slots__ = ()

    def __getattr__(self, name: str) -> object:
        unfolded = vars(Accepted(orjson.loads(self._text), self.replicas))
        # Another thread may have been quicker, and be planning with its copy by now.
        with _unfolding:
            if type(self) is _Folded:
                vars(self).update(unfolded)
                self.__class__ = Accepted  # type: ignore[assignment]
        return getattr(self, name)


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
