"""Makes a label selector that was written for the source's pods select the set's."""

from collections.abc import Iterator, Sequence

from grove_backends.api.problems import Problem, show
from grove_backends.api.types import Obj
from grove_backends.convert.draft import SET_NAME, Draft, Label, Role
from grove_backends.convert.fields import Report


def plain_key(key: str) -> str:
    """Where a constant goes, which the source's controller kept under `key`."""
    prefix, _, name = key.rpartition("/")
    return f"app-{name}" if prefix == "app.kubernetes.io" else name


def keys_of(selector: Obj) -> Iterator[str]:
    yield from selector.get("matchLabels", ())
    yield from (test["key"] for test in selector.get("matchExpressions", ()))


def concerns(selector: Obj, draft: Draft) -> bool:
    """Whether it names a label that the source's pods lose, and may select one of them."""
    return any(
        any(key in role.marks for key in keys_of(selector)) and _may_select(selector, draft, role)
        for role in draft.roles
    )


def selects(selector: Obj, draft: Draft) -> bool:
    return any(_may_select(selector, draft, role) for role in draft.roles)


def rewritten(selector: Obj, drafts: Sequence[Draft], path: str, report: Report) -> Obj:
    new = {key: new_key(key, drafts, path, report) for key in keys_of(selector)}
    result = dict(selector)
    if "matchLabels" in selector:
        result["matchLabels"] = {new[key]: value for key, value in selector["matchLabels"].items()}
    if "matchExpressions" in selector:
        tests = selector["matchExpressions"]
        result["matchExpressions"] = [test | {"key": new[test["key"]]} for test in tests]
    return result


def new_key(key: str, drafts: Sequence[Draft], path: str, report: Report) -> str:
    """Gives the roles the label that takes the place of `key`, unless it is the operator's."""
    roles = [role for draft in drafts for role in draft.roles if key in role.marks]
    found = {_place(key, role) for role in roles}
    if not found and not any(key.startswith(draft.own_keys) for draft in drafts):
        return key
    if len(found) != 1 or (new := found.pop()) is None:
        cause = f"no label of the set's pods says what {show(key)} did"
        report.refuse(Problem(path, cause, "select them by a label of your own"))
        return key
    report.map(path, "the same, with the labels of the set's pods")
    return new


def _place(key: str, role: Role) -> str | None:
    counterpart = role.marks[key]
    if isinstance(counterpart, Label):
        return counterpart.key
    if counterpart is None or "$(" in counterpart:
        return None
    plain = plain_key(key)
    return plain if role.labels.setdefault(plain, counterpart) == counterpart else None


def _may_select(selector: Obj, draft: Draft, role: Role) -> bool:
    for key, value in selector.get("matchLabels", {}).items():
        has = role.marks.get(key, role.labels.get(key))
        has = draft.name if has == SET_NAME else has
        if has != value and (isinstance(has, str) or key not in role.marks):
            return False
    return True
