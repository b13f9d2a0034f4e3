"""Reads what the preview of an edit is planned from. It writes nothing."""

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import Registry
from grove_backends.kube.client import Client
from grove_backends.kube.discovery import served_versions
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of, status_of
from grove_backends.operator.facts import read_facts
from grove_backends.plan.cliqueset.acceptance import References, decide
from grove_backends.plan.cliqueset.stored import last_accepted
from grove_backends.plan.edits.applying import applied
from grove_backends.plan.edits.outlook import Live, Outlook, check_size, outlook
from grove_backends.plan.settings import Settings
from grove_backends.plan.world import World
from grove_backends.reports.snapshot import SetSnapshot, backend_of, children, name_of

_CHILDREN = (kinds.REVISION, kinds.GROUP, kinds.CLIQUE, kinds.GANG, kinds.POD, kinds.SERVICE)


async def preview_edit(
    client: Client, snapshot: SetSnapshot, manifest: Obj, registry: Registry, settings: Settings
) -> Outlook:
    check_size(sum(snapshot.pods(gang, "replicas") for gang in snapshot.gangs))
    owner = snapshot.manifest
    edited = applied(owner, manifest)
    backends = {
        registry.choose(edited).backend,
        *status_of(owner).get("backend", "").split(","),
        *map(backend_of, snapshot.gangs),
        *(labels_of(gang).get(labels.BACKEND, "") for gang in snapshot.gangs),
    }
    facts = await read_facts(client, registry, backends)
    served = await served_versions(client, [*kinds.OPTIONAL, kinds.CLAIM_TEMPLATE])
    cluster = Cluster({**facts.served, **served}, facts.schemas, facts.objects)
    world = World(registry, cluster, settings)

    # A disruption budget plays no part in a rollout, so the user need not be allowed to list it.
    written = (kind for kind in (*kinds.OPTIONAL, *registry.writes) if kind is not kinds.PDB)
    optional = filter(cluster.version, written)
    objects = {}
    for kind in dict.fromkeys((*_CHILDREN, kinds.HPA, *optional)):
        found = await children(client, kind.at(cluster.version(kind) or kind.version), owner)
        objects[kind] = {name_of(obj): obj for obj in found}

    running = last_accepted(owner, objects[kinds.REVISION].values())
    bindings = {name_of(binding): binding for binding in cluster.all(kinds.BINDING)}
    templates = {}
    for place in decide(edited, running, world, References(bindings, {})).claim_templates:
        if template := await client.get(kinds.CLAIM_TEMPLATE, *place):
            templates[place] = template
    references = References(bindings, templates)
    wanted = decide(edited, running, world, references).accepted
    # Few users may list nodes, and only topology and finished pods need them.
    packs = any(spec and spec.topology_name for spec in (running, wanted))
    finished = any(status_of(clique).get("finished") for clique in snapshot.cliques.values())
    nodes = await client.list(kinds.NODE) if packs or finished else []
    return outlook(Live(owner, objects, references, nodes), edited, world, client.clock.now())
