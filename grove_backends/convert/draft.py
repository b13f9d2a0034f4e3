"""A set in the making. Each source fills one in, and `manifest.py` writes it out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from re import Match, Pattern
from typing import TypeVar

from grove_backends.api import labels, limits
from grove_backends.api.problems import Problem, show, suggest
from grove_backends.api.rules.children import NAME_BUDGET
from grove_backends.api.types import Obj
from grove_backends.convert.fields import Hopeless, Report


@dataclass(frozen=True)
class Label:
    """One of the operator's labels."""

    key: str


# What stands in for a label or annotation that the source's controller gives a pod: one of the
# operator's labels, a constant, or None if nothing does.
Counterpart = Label | str | None

SET_NAME, POD_INDEX = Label(labels.PART_OF), Label(labels.POD_INDEX)
INDEX_IN_CLIQUE, INDEX_IN_GROUP = "$(GROVE_PCLQ_POD_INDEX)", "$(GROVE_PCSG_POD_INDEX)"


@dataclass(eq=False)
class Group:
    name: str
    replicas: int = 1
    fields: Obj = field(default_factory=dict)


@dataclass(eq=False)
class Role:
    """A clique. `path` is that of its pod template in the source."""

    name: str
    path: str
    pod_spec: Obj
    labels: dict[str, str]
    annotations: dict[str, str]
    replicas: int = 1
    minimum: int | None = None
    group: Group | None = None
    fields: Obj = field(default_factory=dict)
    starts_after: list["Role"] = field(default_factory=list)
    depends_on: list["Role"] = field(default_factory=list)
    # What the source's controller gives its pods.
    marks: dict[str, Counterpart] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    # The variables that init containers do not get, and those that the container's own replace.
    not_for_init: set[str] = field(default_factory=set)
    defaults: set[str] = field(default_factory=set)
    # Terms that the source's controller would add to the pods' required affinity, by kind.
    affinity: dict[str, Obj] = field(default_factory=dict)

    @property
    def containers(self) -> list[Obj]:
        return [*self.pod_spec.get("initContainers", ()), *self.pod_spec.get("containers", ())]

    @property
    def pods(self) -> int:
        return self.replicas * (self.group.replicas if self.group else 1)

    def mount(self, name: str, volume: Obj, mount: Obj, *, init_too: bool = False) -> None:
        self.pod_spec.setdefault("volumes", []).append({"name": name, **volume})
        for container in self.containers if init_too else self.pod_spec.get("containers", ()):
            container.setdefault("volumeMounts", []).append({"name": name, **mount})


_Part = TypeVar("_Part", Role, Group)


@dataclass(frozen=True)
class OldHost:
    """The source's name for some pods. Text with no `stem` names none of them."""

    stem: str
    pattern: Pattern[str]
    new: Callable[[Match[str]], str]


@dataclass(eq=False)
class Draft:
    report: Report
    # The prefixes of the keys that belong to the source's controller.
    own_keys: tuple[str, ...]
    bindings: Sequence[Obj]
    name: str = ""
    metadata: Obj = field(default_factory=dict)
    replicas: int = 1
    roles: list[Role] = field(default_factory=list)
    # Further fields of the set's spec, of its template, and of its runPolicy if it is a job.
    spec: Obj = field(default_factory=dict)
    template: Obj = field(default_factory=dict)
    run_policy: Obj | None = None
    deciding: list[Role] = field(default_factory=list)
    old_hosts: list[OldHost] = field(default_factory=list)
    companions: list[Obj] = field(default_factory=list)
    # The source's field behind a field of the set, for the problems that validation finds.
    origins: dict[str, str] = field(default_factory=dict)

    @property
    def groups(self) -> list[Group]:
        return list({role.group: None for role in self.roles if role.group})

    def settle_roles(self, path: str) -> None:
        """Once all roles are there, and before any name is used. `path` is where they are from."""
        if (pods := sum(role.pods for role in self.roles)) > limits.PODS_PER_GANG:
            cause = f"that is {pods:,} pods in one gang, and the limit is {limits.PODS_PER_GANG:,}"
            self.report.refuse(Problem(path, cause, "split the workload"))
            raise Hopeless
        if not self.roles:
            self.report.refuse(Problem(path, "it describes no pods", "add some"))
            raise Hopeless
        if self.report.refusals and not all(role.containers for role in self.roles):
            raise Hopeless  # Whatever rests on a malformed pod would be refused in its turn.
        room = NAME_BUDGET - len(self.name)
        longest = max((len(role.name) for role in self.roles if role.group), default=0)
        self._shorten(self.groups, lambda _: max(room - longest, 2), path)
        self._shorten(self.roles, lambda r: room - (len(r.group.name) if r.group else 0), path)

    def _shorten(self, parts: list[_Part], room: Callable[[_Part], int], path: str) -> None:
        taken = {part.name for part in parts}
        for part in parts:
            if len(part.name) <= (most := room(part)):
                continue
            endings = (end for end in ("", *map(str, range(len(parts)))) if len(end) < most)
            shorter = (part.name[: most - len(end)].rstrip("-") + end for end in endings)
            if (name := next((name for name in shorter if name not in taken), None)) is None:
                cause = f"it leaves too little of the {NAME_BUDGET} characters of a pod's name"
                self.report.refuse(Problem("metadata.name", cause, "shorten it"))
                raise Hopeless
            cause = f"{show(part.name)} is shortened to {show(name)}, so that pods' names fit"
            self.report.approximate(path, cause, "a shorter metadata.name would keep it")
            taken.add(name)
            part.name = name

    def hostname(self, role: Role, pod: object, job: object = 0, replica: object = 0) -> str:
        """An index may be a reference to a variable."""
        middle = f"{role.group.name}-{job}-" if role.group else ""
        return f"{self.name}-{replica}-{middle}{role.name}-{pod}"

    def address(self, role: Role, pod: object, job: object = 0, replica: object = 0) -> str:
        """It resolves in the set's namespace."""
        return f"{self.hostname(role, pod, job, replica)}.{self.name}-{replica}"


def first_of(role: Role) -> str:
    """The address of a role's first pod, for the pods of its own replica of its group."""
    return f"$(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-{role.name}-0.$(GROVE_HEADLESS_SERVICE)"


def named(roles: dict[str, Role], wanted: Iterable[str], path: str, report: Report) -> list[Role]:
    """`roles` are by their names in the source."""
    found = []
    for name in dict.fromkeys(wanted):
        if name in roles:
            found.append(roles[name])
        else:
            report.refuse(Problem(path, f"nothing is named {show(name)}", suggest(name, roles)))
    return found
