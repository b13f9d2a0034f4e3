"""Which cliques restart together: the stages of a job, and what `restartTogether` covers."""

from collections import Counter
from typing import TypedDict

from grove_backends.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove_backends.plan.cliqueset.layout import CliqueLayout, Layout
from grove_backends.plan.policy.replica import Job, JobClique


class PeersRequest(TypedDict, total=False):
    """Fields of a `RoleRequest`."""

    peers: str
    counts_restarts: bool
    in_job: bool
    done: bool


def is_together(restart_together: str | None) -> bool:
    return restart_together not in (None, "OnBreach")


def peers_request(layout: Layout, clique: CliqueLayout) -> PeersRequest:
    group = clique.group.template if clique.group else None
    if standing := layout.standing:
        done = clique.template.name in standing.run.succeeded
        return {"peers": _stage(clique.template, group), "in_job": True, "done": done}
    # A role that is new, or on its way out, must not restart the replica that serves without it.
    of_set = layout.accepted.template.restart_together if clique.presence.needed else None
    of_group = group.restart_together if group else None
    if not (is_together(of_set) or is_together(of_group)):
        return {}
    peers = "" if is_together(of_set) else clique.unit
    return {"peers": peers, "counts_restarts": "OnContainerRestart" in (of_set, of_group)}


def job_of(layout: Layout) -> Job | None:
    accepted = layout.accepted
    if layout.standing is None or accepted.job is None:
        return None
    groups = {name: group for group in accepted.groups.values() for name in group.clique_names}
    cliques, present = {}, Counter[str]()
    for laid_out in layout.cliques():
        present[laid_out.template.name] += laid_out.replicas
    for name, clique in accepted.cliques.items():
        group = groups.get(name)
        pods = present.get(name, clique.spec.replicas * (group.replicas if group else 1))
        cliques[name] = JobClique(_stage(clique, group), clique.depends_on or (), pods)
    return Job(accepted.job, cliques, layout.standing.newest, layout.standing.refusal)


def _stage(clique: CliqueTemplate, group: GroupTemplate | None) -> str:
    return (group or clique).name if clique.depends_on else ""
