"""The cliques that keep their `replicas` and `minAvailable` while pods beside them are outdated.

Those counts are a world size. Given to the pods of the old template, they would take down what
serves before anything stands in for it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from grove_backends.api import labels
from grove_backends.api.frameworks import read_ranks
from grove_backends.objects.meta import annotations_of, number
from grove_backends.plan.cliqueset.accepted import Accepted
from grove_backends.plan.cliqueset.layout import CliqueLayout, Counts
from grove_backends.plan.gang.observed import Observed
from grove_backends.plan.gang.pod import Pod


def kept_counts(
    accepted: Accepted, cliques: Iterable[CliqueLayout], observed: Observed, stuck_before: float
) -> Iterator[tuple[str, Counts | None, bool]]:
    """A clique's name, the counts that it keeps if any, and whether it must wait for new ones."""
    scopes: dict[str, list[CliqueLayout]] = defaultdict(list)
    for clique in cliques if accepted.rolling else ():
        if accepted.extra_first or clique.group or clique.has_framework:
            scopes["" if accepted.extra_first else clique.unit or clique.name].append(clique)
    edited = [scope for scope in scopes.values() if any(map(_earlier, scope))]
    pods: dict[str, list[Pod]] = defaultdict(list)
    for pod in observed.pods.values() if edited else ():
        if pod.deleted_at is None or pod.deleted_at > stuck_before:
            pods[pod.owner_name].append(pod)
    for scope in edited:
        # A removed role runs on beside the successors, which must start at their own size.
        staying = (clique for clique in scope if not clique.presence.removed)
        outdated = [p for c in staying for p in pods[c.name] if _is_outdated(accepted, c, p)]
        leaving = all(pod.deleted_at is not None for pod in outdated)
        for clique in scope if outdated else ():
            yield clique.name, None if _is_too_large(clique, pods) else _earlier(clique), leaving


def frozen_counts(clique: CliqueLayout, previous: Accepted | None) -> Counts | None:
    """Under a framework, a frozen clique has as many pods as its template tells them there are.

    That holds with no outdated pod left. `previous` is what new standalone cliques are made from.
    """
    name, spec = clique.template.name, clique.template.spec
    notes: Mapping[str, str]
    if clique.stored:
        notes, minimum = annotations_of(clique.stored), clique.stored["spec"].get("minAvailable")
    elif (older := clique.group.previous if clique.group else previous) and name in older.cliques:
        notes, minimum = older.templates[name].annotations, older.cliques[name].spec.min_available
    else:
        return None
    if (ranks := read_ranks(notes)) is None:
        return None
    replicas = sum(part.pods for part in ranks.parts if part.clique == name)
    return Counts(replicas, minimum) if replicas != spec.replicas else None


def _earlier(clique: CliqueLayout) -> Counts | None:
    """The counts that it was last given, if the template has others."""
    if clique.stored is None or not clique.presence.needed:
        return None
    replicas = number(annotations_of(clique.stored).get(labels.TEMPLATE_REPLICAS))
    given = Counts(replicas or 0, clique.stored["spec"].get("minAvailable"))
    asked = Counts(clique.template.spec.replicas, clique.min_available)
    return given if replicas and given != asked else None


def _is_outdated(accepted: Accepted, clique: CliqueLayout, pod: Pod) -> bool:
    latest = accepted.pod_template(clique.template.name).hash
    return pod.labels.template_hash != latest or bool(clique.within and clique.within.misshapen)


def _is_too_large(clique: CliqueLayout, pods: dict[str, list[Pod]]) -> bool:
    """Fewer pods may be the very remedy for those that find no room."""
    earlier = _earlier(clique)
    shrinks = earlier is not None and clique.template.spec.replicas < earlier.replicas
    return shrinks and any(p.trouble and p.trouble[0] == "Unschedulable" for p in pods[clique.name])
