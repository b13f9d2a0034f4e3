"""Reads what a takeover is planned from, and carries out its steps with the caller's rights."""

import asyncio
from collections import Counter
from collections.abc import Iterable

import orjson

from grove_backends.api import labels
from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import Registry
from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.discovery import served_versions
from grove_backends.kube.lease import LEASE
from grove_backends.objects import kinds
from grove_backends.objects.encoding import as_go_encodes
from grove_backends.objects.kinds import Kind
from grove_backends.objects.writes import Write
from grove_backends.operator.facts import read_facts, read_schema
from grove_backends.plan.cliqueset.acceptance import References
from grove_backends.plan.settings import Settings
from grove_backends.plan.takeover.holdings import CHILDREN, GROVE_LEASE, Holdings, name_of
from grove_backends.plan.takeover.review import Review, plan_takeover, review_takeover
from grove_backends.plan.takeover.schedulers import GROUP_KINDS, SCHEDULERS
from grove_backends.plan.world import World

_TRIES = 10
_PAUSE_SECONDS = 0.2
_LONGEST_LABEL = 63
_STALE = (404, 409)
_REMEDIES = {
    403: "ask for that permission, or use another --context",
    500: "if that is a webhook of Grove's, delete its configuration",
}


class Takeover:
    def __init__(self, client: Client, world: World) -> None:
        self._client, self._world = client, world

    @classmethod
    async def begin(cls, client: Client, registry: Registry, settings: Settings) -> "Takeover":
        facts = await read_facts(client, registry, SCHEDULERS)
        served = await served_versions(client, [*CHILDREN, kinds.CLAIM_TEMPLATE])
        schema = await read_schema(client, kinds.GANG, kinds.GANG.version)
        schemas = {**facts.schemas, kinds.GANG: schema or {}}
        cluster = Cluster({**facts.served, **served}, schemas, facts.objects)
        return cls(client, World(registry, cluster, settings))

    async def review(self, owner: Obj) -> Review:
        """Writes nothing. The API server is asked whether it would take each sort of write."""
        if (holdings := await self._read(owner)) is None:
            return Review(problems=[_GONE])
        review = review_takeover(holdings, self._world, self._client.clock.now())
        if not review.awaited:
            writes = (write for step in review.steps for write in step.writes)
            sorts = {(write.verb, write.kind): write for write in writes}
            review.problems += await self._send_all(sorts.values(), dry_run=True)
        return review

    async def carry_out(self, owner: Obj) -> list[Problem]:
        """Returns what stopped it, if anything."""
        tries: Counter[str] = Counter()
        while holdings := await self._read(owner):
            found = plan_takeover(holdings, self._world, self._client.clock.now())
            if found.problems or found.awaited or not found.steps:
                return found.problems + found.awaited
            (step,) = found.steps
            if tries[step.what] == _TRIES:
                what = f"{step.writes[0].kind.kind} {step.writes[0].name}"
                remedy = "stop Grove, or whatever else changes it"
                return [Problem(what, f"the step to {step.what} is undone each time", remedy)]
            await asyncio.sleep(tries[step.what] * _PAUSE_SECONDS)
            tries[step.what] += 1
            if refusals := await self._send_all(step.writes, dry_run=False):
                return refusals
        return [_GONE]

    async def _read(self, known: Obj) -> Holdings | None:
        client, cluster = self._client, self._world.cluster
        name, namespace = name_of(known), known["metadata"]["namespace"]
        owner = await client.get(kinds.SET, namespace, name)
        if owner is None or owner["metadata"]["uid"] != known["metadata"]["uid"]:
            return None
        if len(name) > _LONGEST_LABEL:
            return Holdings(owner, {})
        mine = f"{labels.MANAGED_BY}={labels.MANAGER},{labels.PART_OF}={name}"
        wanted = {**dict.fromkeys(CHILDREN, mine), **dict.fromkeys(GROUP_KINDS)}
        served = [kind for kind in wanted if cluster.version(kind)]
        found = await asyncio.gather(*(self._list(k, namespace, wanted[k]) for k in served))
        objects = dict(zip(served, found, strict=True))
        # Last, so that if there is none, the operator has written nothing that was read above.
        objects[kinds.REVISION] = await self._list(kinds.REVISION, namespace, mine)
        homes = (namespace, *self._world.settings.claim_template_namespaces)
        templates = {
            (home, template): obj
            for home in (homes if cluster.version(kinds.CLAIM_TEMPLATE) else ())
            for template, obj in (await self._list(kinds.CLAIM_TEMPLATE, home, None)).items()
        }
        bindings = {name_of(binding): binding for binding in cluster.all(kinds.BINDING)}
        return Holdings(owner, objects, References(bindings, templates), await self._leases())

    async def _list(self, kind: Kind, namespace: str, selector: str | None) -> dict[str, Obj]:
        found = await self._client.list(self._served(kind), namespace, label_selector=selector)
        return {name_of(obj): obj for obj in found}

    async def _leases(self) -> list[Obj] | None:
        try:
            return await self._client.list(LEASE, field_selector=f"metadata.name={GROVE_LEASE}")
        except ApiError as error:
            if error.status != 403:
                raise
            return None

    def _served(self, kind: Kind) -> Kind:
        return kind.at(self._world.cluster.version(kind) or kind.version)

    async def _send_all(self, writes: Iterable[Write], *, dry_run: bool) -> list[Problem]:
        answers = await asyncio.gather(*(self._send(write, dry_run) for write in writes))
        return [problem for problem in answers if problem]

    async def _send(self, write: Write, dry_run: bool) -> Problem | None:
        """A write that comes too late is no problem: the next plan sees why."""
        client, kind, body = self._client, self._served(write.kind), write.body
        place = (kind, write.namespace, write.name)
        try:
            if write.verb == "create":
                if write.kind is kinds.REVISION:
                    body = {**body, "data": orjson.Fragment(as_go_encodes(body["data"]))}
                await client.create(kind, body, dry_run=dry_run)
            elif write.verb == "delete":
                version = None if dry_run else body.get("resourceVersion")
                await client.delete(
                    *place, uid=body["uid"], resource_version=version, dry_run=dry_run
                )
            else:
                if dry_run:  # The versions are those of a takeover in memory.
                    metadata = {k: v for k, v in body["metadata"].items() if k != "resourceVersion"}
                    body = {**body, "metadata": metadata}
                subresource = "status" if write.verb == "status" else None
                await client.patch(*place, body, subresource=subresource, dry_run=dry_run)
        except ApiError as error:
            if error.status not in _STALE:
                remedy = _REMEDIES.get(error.status, "")
                return Problem(f"{kind.kind} {write.name}", error.message, remedy)
        return None


_GONE = Problem("", "the set has been deleted", "")
