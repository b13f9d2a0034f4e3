"""Rules of placement for pods that reserve room in place of a gang's own.

A placeholder cannot have its pod's labels, as the user's Services would send it traffic. Nor can
it keep its pod's anti-affinity, which would repel the very pod that is to replace it. So a rule
that selects pods of the gang is made to select a label that stands for its selector.
"""

from collections import defaultdict

from grove_backends.api.names import digest
from grove_backends.api.types import Obj
from grove_backends.backends.gang import Gang, Role
from grove_backends.backends.marks import REQUIRED
from grove_backends.objects.selectors import expressions, meets

_SELECTING = ("labelSelector", "matchLabelKeys", "mismatchLabelKeys")


class Placeholders:
    """Every pod of the gang, and no other, has the label `gang_key` with the gang's name."""

    def __init__(self, gang: Gang, gang_key: str) -> None:
        self._gang, self._gang_key = gang, gang_key
        # By role name. The real pods must have `shared` too, and must not have `own`.
        self.own: dict[str, dict[str, str]] = defaultdict(dict)
        self.shared: dict[str, dict[str, str]] = defaultdict(dict)
        self._selected: dict[str, list[Role]] = {}
        self.constraints = {role.name: self._constraints(role) for role in gang.roles}

    def _constraints(self, role: Role) -> Obj:
        found = dict(self._gang.constraints(role))
        affinity = dict(found.get("affinity", {}))
        for pull, rewrite in (("podAffinity", self._near), ("podAntiAffinity", self._apart)):
            if terms := affinity.get(pull, {}).get(REQUIRED):
                rewritten = [new for term in terms for new in rewrite(term, role)]
                affinity[pull] = {**affinity[pull], REQUIRED: rewritten}
                found["affinity"] = affinity
        if spread := found.get("topologySpreadConstraints"):
            found["topologySpreadConstraints"] = [c for t in spread for c in self._near(t, role)]
        return found

    def _near(self, term: Obj, role: Role) -> list[Obj]:
        return [self._by_label(term, role, "near", self.shared) or term]

    def _apart(self, term: Obj, role: Role) -> list[Obj]:
        if (of_placeholders := self._by_label(term, role, "apart", self.own)) is None:
            return [term]
        others = {"key": self._gang_key, "operator": "NotIn", "values": [self._gang.name]}
        tests = [*expressions(term, role.labels), others]
        return [of_placeholders, _selecting(term, {"matchExpressions": tests})]

    def _by_label(
        self, term: Obj, role: Role, rule: str, labels: dict[str, dict[str, str]]
    ) -> Obj | None:
        """None if the term selects no pod of the gang. Gangs with one selector get one label."""
        namespaces = term.get("namespaces") or [self._gang.namespace]
        elsewhere = self._gang.namespace not in namespaces and "namespaceSelector" not in term
        if elsewhere or "labelSelector" not in term:
            return None
        tests = expressions(term, role.labels)
        if (key := f"grove.io/{rule}-{digest(tests)}") not in self._selected:
            roles = (r for r in self._gang.roles if all(meets(r.labels, test) for test in tests))
            self._selected[key] = [*roles]
            for selected in self._selected[key]:
                labels[selected.name][key] = "true"
        return _selecting(term, {"matchLabels": {key: "true"}}) if self._selected[key] else None


def _selecting(term: Obj, selector: Obj) -> Obj:
    return {**{k: v for k, v in term.items() if k not in _SELECTING}, "labelSelector": selector}
