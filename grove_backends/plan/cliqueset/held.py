"""The cliques that make new pods from an earlier template than the newest."""

from collections.abc import Iterator, Mapping

from grove_backends.api import labels
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.plan.cliqueset.layout import CliqueLayout, Layout
from grove_backends.plan.cliqueset.templates import template_from_clique
from grove_backends.plan.gang.model import Gang, Role
from grove_backends.plan.gang.workload import PodTemplate


def held_templates(
    layout: Layout, gangs: Mapping[str, Gang], *, edit_refused: bool, waits_for_extra: bool = False
) -> Iterator[tuple[str, PodTemplate]]:
    """A clique keeps its template until its turn, or while a backend refuses the new one."""
    accepted = layout.accepted
    for laid_out in layout.gangs:
        gang = gangs[laid_out.name]
        pairs = zip(laid_out.cliques, gang.roles, strict=True)
        if layout.frozen:
            found = ((role, _while_frozen(layout, clique, role)) for clique, role in pairs)
            yield from ((r.name, t) for r, t in found if t and t.hash != r.request.latest)
        elif any(role.template_hash != role.request.latest for role in gang.roles):
            roles = list(pairs)
            running = {clique.unit for clique, role in roles if clique.group and role.filled}
            refused = edit_refused and gang.started
            for clique, role in roles:
                keeps = refused or waits_for_extra or (accepted.rolling and clique.unit in running)
                if keeps and clique.stored and role.template_hash != role.request.latest:
                    earlier = accepted.earlier_templates.get(role.template_hash)
                    yield (
                        role.name,
                        earlier or template_from_clique(clique.stored, role.template_hash),
                    )


def hashes_in_use(role: Role) -> set[str]:
    """The templates that it could come to need, if its set were paused."""
    last = status_of(role.request.owner).get("currentPodTemplateHash", role.template_hash)
    return {role.template_hash, last, *(member.template_hash for member in role.outdated)}


def _while_frozen(layout: Layout, clique: CliqueLayout, role: Role) -> PodTemplate | None:
    if clique.stored is None:
        previous = clique.group.previous if clique.group else layout.previous
        return previous.templates.get(clique.template.name) if previous else None
    wanted = role.template_hash
    if not clique.group:
        old = [member for member in role.outdated if member.template_hash != role.request.latest]
        if old:
            wanted = min(old, key=lambda member: member.pod.created_at).template_hash
        elif role.filled < role.size and not clique.has_framework:
            wanted = status_of(clique.stored).get("currentPodTemplateHash", wanted)
    if found := layout.accepted.earlier_templates.get(wanted):
        return found
    given = labels_of(clique.stored).get(labels.TEMPLATE_HASH) == wanted
    return template_from_clique(clique.stored, wanted) if given else None
