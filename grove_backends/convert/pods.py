"""A role's pod spec, with what the source's controller would have added or meant."""

import re
from collections.abc import Iterator

from grove_backends.api import labels, limits
from grove_backends.api.problems import Problem, join_path, show
from grove_backends.api.types import Obj
from grove_backends.backends.marks import PREFERRED, REQUIRED
from grove_backends.convert.draft import SET_NAME, Counterpart, Draft, Label, Role
from grove_backends.convert.fields import Hopeless
from grove_backends.convert.hosts import rewrite_hosts
from grove_backends.convert.metadata import without_own_keys
from grove_backends.convert.selectors import concerns, keys_of, new_key, plain_key, rewritten
from grove_backends.plan.gang.pod import label_path

_KEY_OF_POD = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
# The operator gives pods its own values of these.
_TAKEN = (labels.NAME, labels.COMPONENT, labels.PART_OF, labels.MANAGED_BY)


def sort_keys(draft: Draft, role: Role) -> None:
    """Leaves the role the labels and annotations that its pods can keep."""
    path = f"{role.path}.metadata"
    tags = without_own_keys(role.labels, f"{path}.labels", draft, role.marks, "the clique's labels")
    role.annotations = without_own_keys(
        role.annotations, f"{path}.annotations", draft, role.marks, "the clique's annotations"
    )
    role.labels = tags
    for key in (key for key in _TAKEN if key in tags):
        role.marks[key] = value = tags.pop(key)
        where, plain = join_path(f"{path}.labels", key), plain_key(key)
        if tags.setdefault(plain, value) != value:
            cause = f"the operator sets this label, and {plain}, where it would go, is taken"
            draft.report.refuse(Problem(where, cause, "rename one of them"))
        else:
            cause = f"the operator sets this label, so its value is now under {plain}"
            draft.report.approximate(where, cause, "change the selectors that are not in the input")


def rewrite_pod(draft: Draft, role: Role) -> None:
    spec, path = role.pod_spec, f"{role.path}.spec"
    size = sum(len(name) + len(value) for name, value in role.variables.items())
    if size * len(role.containers) > limits.BYTES_PER_GANG:
        cause = "the variables that its containers would get take more than 1 MiB"
        draft.report.refuse(Problem(path, cause, "use fewer pods or containers"))
        raise Hopeless
    for key in ("hostname", "subdomain"):
        if spec.pop(key, None):
            cause = f"the operator sets it; pods' addresses are now like {draft.address(role, 0)}"
            draft.report.approximate(f"{path}.{key}", cause)
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(kind, ())):
            where = f"{path}.{kind}[{index}]"
            rewrite_hosts(draft, role, container, where, _stems(role, container))
            _rewrite_variables(draft, role, container, where, is_init=kind == "initContainers")
    for item, where in _downward_files(spec, path):
        _rewrite_file(draft, role, item["fieldRef"], f"{where}.fieldRef.fieldPath")
    for term, where in _terms(spec, path):
        _rewrite_term(draft, term, where)
    for kind, term in role.affinity.items():
        spec.setdefault("affinity", {}).setdefault(kind, {}).setdefault(REQUIRED, []).append(term)


def _stems(role: Role, container: Obj) -> Iterator[str]:
    """The variables that hold the workload's name, or its leader's."""
    for variable in container.get("env", ()):
        wanted = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath", "")
        mark = role.marks.get(match[2]) if (match := _KEY_OF_POD.fullmatch(wanted)) else None
        if mark == SET_NAME or (isinstance(mark, str) and "$(" in mark):
            yield variable["name"]


def _rewrite_variables(
    draft: Draft, role: Role, container: Obj, path: str, *, is_init: bool
) -> None:
    given = {k: v for k, v in role.variables.items() if not (is_init and k in role.not_for_init)}
    own = []
    for index, variable in enumerate(container.get("env", ())):
        where, name = f"{path}.env[{index}]", variable["name"]
        if name in given and name not in role.defaults:
            draft.report.map(where, "nothing, as the old controller replaced this variable")
            continue
        given.pop(name, None)
        if reference := variable.get("valueFrom", {}).get("fieldRef"):
            where += ".valueFrom.fieldRef.fieldPath"
            if isinstance(value := _follow(draft, role, reference, where), str):
                variable = {"name": name, "value": value}
        own.append(variable)
    if variables := [*({"name": name, "value": value} for name, value in given.items()), *own]:
        container["env"] = variables


def _rewrite_file(draft: Draft, role: Role, reference: Obj, path: str) -> None:
    old = _KEY_OF_POD.fullmatch(reference["fieldPath"])
    if not (isinstance(value := _follow(draft, role, reference, path), str) and old):
        return
    key = plain_key(old[2])
    if "$(" in value or role.annotations.setdefault(key, value) != value:
        cause = f"no label or annotation of the set's pods can hold {show(old[2])}"
        draft.report.refuse(Problem(path, cause, "read it into a variable instead"))
    reference["fieldPath"] = f"metadata.annotations['{key}']"


def _follow(draft: Draft, role: Role, reference: Obj, path: str) -> Counterpart:
    """Points a fieldRef at the operator's label, or returns the constant that it stands for."""
    wanted = reference["fieldPath"]
    if wanted == "metadata.name":
        cause = f"pods' names are now like {draft.hostname(role, 0)}"
        draft.report.approximate(path, cause, "if anything parses it, use a variable instead")
    elif wanted in ("metadata.labels", "metadata.annotations"):
        draft.report.approximate(path, "the old controller's keys are not among them")
    if not (match := _KEY_OF_POD.fullmatch(wanted)):
        return None
    key = match[2]
    if (key in _TAKEN and match[1] != "labels") or not (
        key in role.marks or key.startswith(draft.own_keys)
    ):
        return None
    if (counterpart := role.marks.get(key)) is None:
        cause = f"the set's pods have nothing that says what {show(key)} did"
        draft.report.refuse(Problem(path, cause, "use one of the GROVE_ variables"))
    elif isinstance(counterpart, Label):
        reference["fieldPath"] = label_path(counterpart.key)
        draft.report.map(path, reference["fieldPath"])
    else:
        draft.report.map(path, "a constant")
    return counterpart


def _rewrite_term(draft: Draft, term: Obj, path: str) -> None:
    selector = term.get("labelSelector", {})
    where = f"{path}.labelSelector"
    if concerns(selector, draft):
        term["labelSelector"] = rewritten(selector, [draft], where, draft.report)
    elif any(key.startswith(draft.own_keys) for key in keys_of(selector)):
        cause = "it selects other pods by a label of the old controller, which a set's pods lack"
        draft.report.approximate(where, cause, "change it when you convert those")
    for name in ("matchLabelKeys", "mismatchLabelKeys"):
        if name in term:
            term[name] = [new_key(k, [draft], f"{path}.{name}", draft.report) for k in term[name]]


def _downward_files(spec: Obj, path: str) -> Iterator[tuple[Obj, str]]:
    for index, volume in enumerate(spec.get("volumes", ())):
        where = f"{path}.volumes[{index}]"
        sources = enumerate(volume.get("projected", {}).get("sources", ()))
        holders = {where: volume} | {f"{where}.projected.sources[{i}]": s for i, s in sources}
        for prefix, holder in holders.items():
            for position, item in enumerate(holder.get("downwardAPI", {}).get("items", ())):
                if "fieldRef" in item:
                    yield item, f"{prefix}.downwardAPI.items[{position}]"


def _terms(spec: Obj, path: str) -> Iterator[tuple[Obj, str]]:
    for index, term in enumerate(spec.get("topologySpreadConstraints", ())):
        yield term, f"{path}.topologySpreadConstraints[{index}]"
    for kind in ("podAffinity", "podAntiAffinity"):
        affinity, where = spec.get("affinity", {}).get(kind, {}), f"{path}.affinity.{kind}"
        for index, term in enumerate(affinity.get(REQUIRED, ())):
            yield term, f"{where}.{REQUIRED}[{index}]"
        for index, weighted in enumerate(affinity.get(PREFERRED, ())):
            yield weighted["podAffinityTerm"], f"{where}.{PREFERRED}[{index}].podAffinityTerm"
