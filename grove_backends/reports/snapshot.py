"""A PodCliqueSet with its gangs and cliques, as the API server has them."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from grove_backends.api import labels
from grove_backends.api.errors import NotFoundError
from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.discovery import is_served
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import labels_of, number, owns, status_of

T = TypeVar("T")

NO_CRDS = Problem("", "the cluster lacks the CRDs", "run: grove-backends crds | kubectl apply -f -")

_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")
_LONGEST_LABEL = 63
_NAMES_SUGGESTED = 5
_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 60


@dataclass(frozen=True)
class SetSnapshot:
    manifest: Obj
    # By replica, with the base gang first.
    gangs: list[Obj]
    cliques: dict[str, Obj]
    groups: dict[str, Obj] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return name_of(self.manifest)

    @property
    def namespace(self) -> str:
        return str(self.manifest["metadata"]["namespace"])

    @property
    def status(self) -> Obj:
        return status_of(self.manifest)

    @property
    def replicas(self) -> int:
        return int(self.status.get("replicas") or self.manifest["spec"].get("replicas", 0))

    @property
    def paused(self) -> bool:
        return bool(self.manifest["spec"].get("updateStrategy", {}).get("paused"))

    @property
    def partition(self) -> int:
        return int(self.manifest["spec"].get("updateStrategy", {}).get("partition", 0))

    @property
    def extra_replicas(self) -> set[int]:
        listed = (extra.get("replicaIndex", 0) for extra in self.status.get("extraReplicas", ()))
        return {index for index in listed if index >= self.replicas}

    @property
    def lasting_gangs(self) -> list[Obj]:
        """Without those of extra replicas."""
        extras = self.extra_replicas
        return [gang for gang in self.gangs if replica_of(gang) not in extras]

    def pods(self, gang: Obj, counter: str) -> int:
        """A figure of the PodCliques' status, such as `readyReplicas`, summed over a gang."""
        cliques = (self.cliques.get(role["name"]) for role in gang["spec"].get("podgroups", ()))
        return sum(status_of(clique).get(counter, 0) for clique in cliques)


def name_of(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def replica_of(gang: Obj) -> int:
    return number(labels_of(gang).get(labels.REPLICA_INDEX)) or 0


def backend_of(gang: Obj) -> str:
    """The backend that runs it. Its label may already ask for another."""
    return str(gang["spec"].get("epoch", {}).get("backend", ""))


async def children(client: Client, kind: Kind, manifest: Obj) -> list[Obj]:
    name, namespace = name_of(manifest), manifest["metadata"]["namespace"]
    if len(name) > _LONGEST_LABEL:
        return []
    selector = f"{labels.MANAGED_BY}={labels.MANAGER},{labels.PART_OF}={name}"
    return await client.list(kind, namespace, label_selector=selector)


async def own_pods(client: Client, manifest: Obj) -> list[Obj]:
    """Without copies for debugging, or what lingers of a deleted set that had the same name."""
    pods = await children(client, kinds.POD, manifest)
    owners = {manifest["metadata"]["uid"]}
    for kind in (kinds.GROUP, kinds.CLIQUE):
        found = await children(client, kind, manifest)
        owners |= {obj["metadata"]["uid"] for obj in found if _is_owned(obj, owners)}
    return [pod for pod in pods if _is_owned(pod, owners)]


def _is_owned(obj: Obj, uids: set[str]) -> bool:
    return any(owner["uid"] in uids for owner in obj["metadata"].get("ownerReferences", ()))


async def read_set(client: Client, namespace: str, name: str) -> Obj:
    manifest = await client.get(kinds.SET, namespace, name) if _NAME.fullmatch(name) else None
    if manifest is None:
        raise NotFoundError(await _why_absent(client, namespace, name))
    return manifest


async def observe(client: Client, namespace: str, name: str) -> SetSnapshot:
    manifest = await read_set(client, namespace, name)
    gangs, cliques = [await children(client, kind, manifest) for kind in (kinds.GANG, kinds.CLIQUE)]
    gangs = [gang for gang in gangs if owns(manifest, gang)]
    gangs.sort(key=lambda gang: (replica_of(gang), len(name_of(gang)), name_of(gang)))
    grouped = any(labels.GROUP in labels_of(clique) for clique in cliques)
    groups = await children(client, kinds.GROUP, manifest) if grouped else []
    return SetSnapshot(manifest, gangs, _by_name(cliques), _by_name(groups))


def _by_name(objects: list[Obj]) -> dict[str, Obj]:
    return {name_of(obj): obj for obj in objects}


def observations(client: Client, namespace: str, name: str) -> AsyncIterator[SetSnapshot]:
    return polled(lambda: observe(client, namespace, name))


async def polled(read: Callable[[], Awaitable[T]]) -> AsyncIterator[T]:
    """After the first answer, a short outage of the API server is waited out."""
    answered = None
    while True:
        began = time.monotonic()
        try:
            answer = await read()
        except ApiError as error:
            transient = error.status in (0, 429) or error.status >= 500
            if not transient or answered is None or began - answered > _OUTAGE_SECONDS:
                raise
        else:
            answered = time.monotonic()
            yield answer
        # A large set, or a slow server, is asked less often.
        await asyncio.sleep(max(_POLL_SECONDS, min(10, 2 * (time.monotonic() - began))))


async def _why_absent(client: Client, namespace: str, name: str) -> Problem:
    if not await is_served(client, kinds.SET.at(kinds.SET.version)):
        return NO_CRDS
    names = [name_of(found) for found in await client.list(kinds.SET, namespace)]
    more = ", ..." if len(names) > _NAMES_SUGGESTED else ""
    hint = f"it has {', '.join(names[:_NAMES_SUGGESTED])}{more}" if names else "try another with -n"
    return Problem("", f"there is no PodCliqueSet {name!r} in namespace {namespace!r}", hint)
