"""Which template each pod has. Its label counts only as far as the PodClique's status allows."""

import re
from collections.abc import Sequence

from grove_backends.api import labels
from grove_backends.api.base import dump_changed, load
from grove_backends.api.podclique import TemplateInUse
from grove_backends.api.types import Obj
from grove_backends.objects.clock import seconds, stamp
from grove_backends.objects.meta import labels_of
from grove_backends.plan.gang.model import Classified, Role, RoleRequest

Templates = Sequence[TemplateInUse] | None

_KEPT_FOR_MISSING_PODS = 4
_HASH = re.compile(r"[0-9a-f]{10}")


def read_templates(status: Obj) -> Templates:
    if listed := status.get("podTemplates"):
        return [template for entry in listed if (template := load(TemplateInUse, entry))]
    return [TemplateInUse(hash=only)] if (only := _sole_hash(status)) else None


def write_templates(templates: Sequence[TemplateInUse], status: Obj) -> Obj:
    """The field to add to `status`. There is none if the rest of it says the same."""
    if [template.hash for template in templates] == [_sole_hash(status)]:
        return {}
    return {"podTemplates": [dump_changed(template) for template in templates]}


def _sole_hash(status: Obj) -> str | None:
    current: str | None = status.get("currentPodTemplateHash")
    rolling_out = status.get("updateProgress", {}).get("podTemplateHash", current)
    settled = rolling_out == current and status.get("updatedReplicas") == status.get("replicas")
    return current if settled else None


def is_recorded(template_hash: str, templates: Templates) -> bool:
    """A template must be recorded before a pod is made from it."""
    if templates is None:
        return _HASH.fullmatch(template_hash) is not None
    return any(template.hash == template_hash for template in templates)


def hash_by_age(created_at: float, request: RoleRequest, templates: Templates) -> str:
    """The template that pods were being made from at that time."""
    if not templates:
        given = _owner_label(request)
        return given if is_recorded(given, None) else request.latest
    older = [t.hash for t in templates[1:] if seconds(t.since) <= created_at]
    return older[-1] if older else templates[0].hash


def hash_of_role(
    request: RoleRequest,
    templates: Templates,
    outdated: Sequence[Classified],
    *,
    has_members: bool,
) -> str:
    """The template that the PodClique was last given."""
    given = _owner_label(request)
    if not outdated and (has_members or request.owner is None or given == request.latest):
        return request.latest
    if is_recorded(given, templates):
        return given
    return outdated[0].template_hash if outdated else hash_by_age(float("inf"), request, templates)


def templates_in_use(role: Role, next_hash: str, now: float) -> list[TemplateInUse]:
    """Those of the role's pods, oldest first, and then the one that new pods get."""
    recorded = {template.hash: template for template in role.status.templates or ()}
    oldest: dict[str, float] = {}
    for member in role.outdated if next_hash == role.request.latest else role.members.values():
        if member.template_hash != next_hash:
            oldest[member.template_hash] = min(
                member.pod.created_at, oldest.get(member.template_hash, now)
            )
    # A retired or surplus pod becomes a member again if the decision is taken back.
    staying = {other.template_hash for other in role.others if other.pod.deleted_at is None}
    if role.filled + len(role.others) < role.size:
        # A missing pod may only have lost its labels, and would then be taken for a new one.
        staying.update(list(recorded)[-_KEPT_FOR_MISSING_PODS:])
    in_use = (oldest.keys() | staying) - {next_hash}
    kept = [template for template in recorded.values() if template.hash in in_use]
    found = sorted((at, name) for name, at in oldest.items() if name not in recorded)
    kept += [TemplateInUse(hash=name, since=stamp(at)) for at, name in found]
    if list(recorded)[-1:] == [next_hash]:
        return [*kept, recorded[next_hash]]
    return [*kept, TemplateInUse(hash=next_hash, since=stamp(now) if kept else None)]


def _owner_label(request: RoleRequest) -> str:
    return labels_of(request.owner).get(labels.TEMPLATE_HASH, "") if request.owner else ""
