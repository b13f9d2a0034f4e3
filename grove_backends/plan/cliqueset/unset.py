"""Warns of Grove's variables, labels and annotations that a podSpec reads and will not find.

What a pod gets is read off a sample, which the code that makes real pods has made.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from grove_backends.api import labels
from grove_backends.api.jobs import Run
from grove_backends.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove_backends.api.podgang import Epoch
from grove_backends.api.problems import Problem, nearest, show
from grove_backends.api.rules import paths, references
from grove_backends.api.rules.fields import listed
from grove_backends.api.types import Obj
from grove_backends.backends.marks import Marks
from grove_backends.objects.meta import annotations_of, labels_of
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.layout import CliqueLayout, GangLayout, GroupLayout, Layout
from grove_backends.plan.cliqueset.pods import common_pod
from grove_backends.plan.cliqueset.replica import translations
from grove_backends.plan.cliqueset.runs import Standing
from grove_backends.plan.gang.pods import in_cohort, index_labels
from grove_backends.plan.gang.workload import PodTemplate
from grove_backends.plan.world import World

_MAX_WARNINGS = 20
# What Grove called a set's variables while the kind was PodGangSet.
_RETIRED_FAMILY = "PGS"
_EFFECTS = {
    "kubernetes": "it stays as literal text",
    "shell": "it is empty",
    "default": "every pod takes the default",
}
_IN_A_GROUP = "put the clique in a scaling group, or do without it"


class Given(NamedTuple):
    """The names of what the operator gives a pod."""

    variables: Collection[str]
    labels: Collection[str]
    annotations: Collection[str]
    # The variables that have a plain value.
    plain: Collection[str]


def unset_references(accepted: Accepted, owner: Obj, world: World) -> list[Problem]:
    return list(islice(_Check(accepted, owner, world).problems(), _MAX_WARNINGS))


def given(
    accepted: Accepted,
    owner: Obj,
    world: World,
    template: CliqueTemplate,
    group: GroupTemplate | None,
) -> Given:
    """To any pod of the clique, a backend's marks aside. A group's may be in a scaled gang."""
    standing = Standing(Run(), "") if accepted.job else None
    layout = Layout(accepted, owner, 0, [GangLayout("base", None, None, [])], standing=standing)
    unit = GroupLayout(group.name, group, owner, 1, 1, "") if group else None
    clique = CliqueLayout("", template, "scaled" if group else "base", owner, 1, 1, 1, unit, 0)
    bare = PodTemplate(template.labels, template.annotations, {"containers": [{}]}, "")
    may_start = True if accepted.starts_after.get(template.name) else None
    pod = common_pod(layout, clique, bare, world.settings, may_start)
    pins = {labels.HOSTNAME: "any"} if accepted.levels else {}
    pod = in_cohort(pod, Epoch(number=0, backend=accepted.backend), 0, Marks(), pins)
    variables = pod["spec"]["containers"][0]["env"]
    return Given(
        [variable["name"] for variable in variables],
        {*labels_of(pod), *index_labels(0, 0 if group else None)},
        {*annotations_of(pod)},
        [variable["name"] for variable in variables if "value" in variable],
    )


class _Check:
    def __init__(self, accepted: Accepted, owner: Obj, world: World) -> None:
        self._accepted, self._owner, self._world = accepted, owner, world

    def problems(self) -> Iterator[Problem]:
        group_of = paths.group_of(self._accepted.spec)
        for clique_path, clique in paths.cliques(self._accepted.spec):
            path, pod = f"{clique_path}.spec.podSpec", clique.spec.pod_spec
            own = given(self._accepted, self._owner, self._world, clique, group_of.get(clique.name))
            for at, container in references.containers(path, pod):
                yield from self._variables(at, container, own)
            for key in references.keys(path, pod):
                if problem := self._key(key, own):
                    yield problem

    def _variables(self, path: str, container: Obj, own: Given) -> Iterator[Problem]:
        written = {variable["name"]: at for at, variable in listed(path, container, "env")}
        for name, at in written.items():
            if name in own.variables:
                cause = f"the operator replaces {name} with its own"
                yield Problem(f"{at}.name", cause, "use a name of your own")
        for field, name, by in references.variables(path, container):
            if by == "hook" or (by == "probe" and name in own.variables and name not in own.plain):
                cause = f"Kubernetes does not fill in $({name}) in a {by}"
                yield Problem(field, cause, f"let a shell do it: sh -c '... ${name} ...'")
                continue
            if name in own.variables:
                continue
            by = "kubernetes" if by == "probe" else by
            effect = _EFFECTS[by]
            if name in written:
                cause = f"{show(name)} is set further down, so {effect}"
                yield Problem(field, cause, "move it above this variable")
            elif name in self._of_a_member.variables:
                # With a default, one script can serve both inside a group and outside.
                if by != "default":
                    cause = f"{name} is set only in a scaling group, so {effect}"
                    yield Problem(field, cause, _IN_A_GROUP)
            # A shell also sees the image's variables, so only names like ours are judged.
            elif by == "kubernetes" or _family(name) in self._families:
                cause = f"the operator does not set {show(name)}, so {effect}"
                yield Problem(field, cause, _instead(name, own.variables, "set it in env"))

    def _key(self, read: references.Key, own: Given) -> Problem | None:
        field, key, of = read
        known = {"labels": own.labels, "annotations": own.annotations}.get(of, self._of_any_pod)
        if key in known or any(
            key in (marks.annotations if of == "annotations" else marks.labels)
            for marks in self._marks
        ):
            return None
        if of == "labels" and key in self._of_a_member.labels:
            return Problem(field, f"only pods in a scaling group have the label {key}", _IN_A_GROUP)
        what = "annotations" if of == "annotations" else "labels"
        cause = f"{show(key)} is not among the {what} that the operator sets"
        return Problem(field, cause, _instead(key, known, f"add it to the clique's {what}"))

    @cached_property
    def _of_a_member(self) -> Given:
        template = self._accepted.template.cliques[0].model_copy(update={"labels": {}})
        group = GroupTemplate(name="group", clique_names=[template.name])
        return given(self._accepted, self._owner, self._world, template, group)

    @cached_property
    def _of_any_pod(self) -> set[str]:
        written = (key for clique in self._accepted.template.cliques for key in clique.labels)
        return {*self._of_a_member.labels, *written}

    @cached_property
    def _families(self) -> set[str]:
        return {_RETIRED_FAMILY, *map(_family, self._of_a_member.variables)}

    @cached_property
    def _marks(self) -> list[Marks]:
        """Seldom needed, and it may call a plug-in."""
        found = translations(self._accepted, self._owner, self._world)
        return [marks for translation in found for marks in translation.marks.values()]


def _family(variable: str) -> str:
    return variable.split("_")[1]


def _instead(name: str, known: Collection[str], otherwise: str) -> str:
    """All the names begin alike, so only the rest says whether two are alike."""
    by_rest = {_rest(choice): choice for choice in sorted(known) if choice[:6] == name[:6]}
    match = nearest(_rest(name), by_rest)
    return f"use {by_rest[match]} if you mean that, or {otherwise}" if match else otherwise


def _rest(name: str) -> str:
    return name.removeprefix("GROVE_").removeprefix("grove.io/")
