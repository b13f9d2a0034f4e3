"""All that the operator watches, indexed by the key whose pass needs it."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Set
from functools import partial
from typing import Any

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import Registry
from grove_backends.kube.client import Client
from grove_backends.kube.informer import Informer
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.operator import pacing
from grove_backends.operator.censuses import Censuses
from grove_backends.operator.departed import Departed
from grove_backends.operator.facts import Facts, Watches
from grove_backends.operator.keys import Key, is_misfiled, own_key, pod_key
from grove_backends.operator.nodes import Nodes
from grove_backends.operator.packed import PACKERS, Packed, pack_child, pack_set, shrinker
from grove_backends.operator.quotas import Quotas
from grove_backends.plan.gang.pod import Pod, parse_pod

_OURS = f"{labels.MANAGED_BY}={labels.MANAGER}"
_CHILDREN = (kinds.CLIQUE, kinds.GROUP, kinds.GANG)


class Cache:
    """`notify(key, urgent)` is called for each change that a key's pass should see.

    `on_gang_gone` gets a PodGang's namespace and name.
    """

    def __init__(
        self,
        client: Client,
        registry: Registry,
        namespaces: tuple[str, ...],
        notify: Callable[[Key, bool], None],
        on_facts: Callable[[Cluster], None],
        on_gang_gone: Callable[[tuple[str, str]], None],
    ) -> None:
        self._on_gang_gone = on_gang_gone
        self._client, self._namespaces, self._notify = client, namespaces, notify
        self._quiet: Key | None = None
        # By key and UID, while that key's pass writes the object's status.
        self._status_changed: dict[tuple[Key | None, str], bool] = {}
        # How many pods each set's PodGangs name.
        self._named_pods: Counter[Key] = Counter()
        # How many replicas each set's scaling groups ask for, by their name in the template.
        self._group_replicas: dict[Key, Counter[str]] = {}
        self._sets: Informer[Packed] = Informer(
            client,
            kinds.SET,
            namespaces=namespaces,
            parse=pack_set,
            shrink=shrinker(),
            on_change=self._object_changed,
        )
        self.bindings: Informer[Obj] = Informer(
            client, kinds.BINDING, on_change=self._binding_changed
        )
        self.parse_pod = partial(parse_pod, queue_keys=registry.queue_keys)
        self.pods: Informer[Pod] = Informer(
            client,
            kinds.POD,
            namespaces=namespaces,
            label_selector=_OURS,
            parse=self.parse_pod,
            managed_fields=True,
            index=lambda pod: [pod_key(pod)],
            on_change=self._pod_changed,
        )
        self.censuses = Censuses(self.pods.indexed)
        self.departed = Departed()
        self.nodes = Nodes(client, self._node_relabelled)
        self.quotas = Quotas(client, namespaces, lambda key: notify(key, False))
        always = (*_CHILDREN, kinds.SERVICE, kinds.REVISION, kinds.HPA)
        self._always = {kind: self._informer(kind) for kind in always}
        written = [kind for kind in registry.writes if kind.namespaced]
        self._optional = Watches((*kinds.OPTIONAL, *written), self._informer)
        self.facts = Facts(client, namespaces, registry.reads, self._optional, on_facts)
        self._fixed: dict[Kind, Informer[Any]] = {
            kinds.SET: self._sets,
            kinds.BINDING: self.bindings,
            kinds.POD: self.pods,
            **self._always,
        }

    async def run(self, synced: asyncio.Event) -> None:
        informers: list[Informer[Any]] = [self.nodes.informer, *self._fixed.values()]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.facts.run())
            for informer in (*informers, self.quotas.informer):
                tasks.create_task(informer.run())
            # An installation with an earlier release's roles may not list quotas.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    self.quotas.informer.synced.wait(), pacing.CACHE_SYNC_TIMEOUT
                )
            for event in (self.facts.known, *(informer.synced for informer in informers)):
                await event.wait()
            synced.set()

    @property
    def healthy(self) -> bool:
        """Of the kinds that every set needs. A restart would not mend a scheduler's API."""
        others = (self.facts.crds, *self._fixed.values())
        return self.nodes.informer.healthy and all(informer.healthy for informer in others)

    @property
    def optional_watches_alive(self) -> bool:
        optional: list[Informer[Any]] = [
            *self._optional.informers.values(),
            *self.facts.read.informers.values(),
        ]
        # A kind that could never be listed is reported on its gangs.
        return all(informer.healthy for informer in optional if informer.synced.is_set())

    def informer(self, kind: Kind) -> Informer[Any] | None:
        found = self._fixed.get(kind) or self._optional.informers.get(kind)
        return found or self.facts.read.informers.get(kind)

    def owner(self, key: Key) -> Obj | None:
        """The set that a key belongs to."""
        found = self._sets.get(key.namespace, key.name)
        return found.open() if found else None

    def owner_bytes(self, key: Key) -> int:
        found = self._sets.get(key.namespace, key.name)
        return len(found.text) if found else 0

    def revisions(self, set_key: Key) -> list[Packed]:
        """Any thread may ask."""
        return list(self._always[kinds.REVISION].indexed(set_key).values())

    def packed(self, key: Key) -> Iterator[Packed]:
        for informer in (*self._always.values(), *self._optional.informers.values()):
            yield from informer.indexed(key).values()

    def group_replicas(self, key: Key) -> dict[str, int]:
        """Summed over the replicas of the key's set."""
        return dict(self._group_replicas.get(key.set, ()))

    def set_keys(self) -> list[Key]:
        return [packed.key for packed in self._sets.values() if packed.key]

    def objects(self, key: Key) -> dict[Kind, dict[str, Packed]]:
        """A copy, which later events leave alone."""
        informers = (*self._always.items(), *self._optional.informers.items())
        return {
            kind: dict(found)
            for kind, informer in informers
            if (found := informer.indexed(key).items())
        }

    def children(self, kind: Kind, set_key: Key) -> Collection[Packed]:
        """A set's cliques, groups or gangs, in all its replicas."""
        return self._always[kind].indexed((set_key,)).values()

    def count(self, kind: Kind, key: Key) -> int:
        return len(self._always[kind].indexed(key))

    def gangs(self) -> Informer[Packed]:
        return self._always[kinds.GANG]

    def pods_named_elsewhere(self, key: Key) -> int:
        """By the PodGangs of the set's other replicas."""
        own = sum(gang.named_pods for gang in self.gangs().indexed(key).values())
        return self._named_pods[key.set] - own

    def lacking_pods(self) -> list[Key]:
        """The replicas that have fewer live pods than their PodGangs name."""
        lack: Counter[Key | None] = Counter()
        for gang in self.gangs().values():
            lack[gang.key] += gang.named_pods
        lack.subtract(pod_key(pod) for pod in self.pods.values() if pod.live)
        return [key for key, pods in lack.items() if key and pods > 0]

    @contextlib.contextmanager
    def quiet(self, key: Key) -> Iterator[None]:
        """Changes made inside do not queue `key`, whose pass plans again after its own writes."""
        self._quiet = key
        try:
            yield
        finally:
            self._quiet = None

    @contextlib.contextmanager
    def writing_status(self, key: Key, informer: Informer[Any], name: str) -> Iterator[list[str]]:
        """The watch may show a status before our write of it is answered, which is no news.

        The caller adds the version in the reply. The write must be guarded by the one before.
        """
        written: list[str] = []
        if not isinstance(before := informer.get(key.namespace, name), Packed):
            yield written
            return
        self._status_changed[key, before.uid] = False
        try:
            yield written
        finally:
            if self._status_changed.pop((key, before.uid)):
                now = informer.get(key.namespace, name)
                if now is None or now.open()["metadata"]["resourceVersion"] not in written:
                    self._changed(key, urgent=False)

    def _informer(self, kind: Kind) -> Informer[Packed]:
        def index(packed: Packed) -> list[Key | tuple[Key]]:
            if (key := packed.key) is None:
                return []
            return [key, (key.set,)] if kind in _CHILDREN and key.kind == "replica" else [key]

        return Informer(
            self._client,
            kind,
            namespaces=self._namespaces,
            # Our own kinds have no selector: Grove's objects and hand-written ones matter too.
            label_selector=None if kind in _CHILDREN else _OURS,
            parse=PACKERS.get(kind, pack_child),
            shrink=shrinker(),
            index=index,
            on_change=self._gang_changed if kind is kinds.GANG else self._object_changed,
        )

    def _changed(self, key: Key | None, urgent: bool = True) -> None:
        if key is not None and key != self._quiet:
            self._notify(key, urgent)

    def _object_changed(self, old: Packed | None, new: Packed | None) -> None:
        for sign, packed in ((-1, old), (1, new)):
            if packed and packed.key and packed.named_pods:
                self._named_pods[packed.key.set] += sign * packed.named_pods
                if not self._named_pods[packed.key.set]:
                    del self._named_pods[packed.key.set]
            if packed and packed.key and packed.group:
                asked = self._group_replicas.pop(packed.key.set, Counter())
                asked[packed.group] += sign * packed.replicas
                if asked := +asked:
                    self._group_replicas[packed.key.set] = asked
        status_alone = old is not None and new is not None and old.intent == new.intent
        for key in {packed.key for packed in (old, new) if packed}:
            if (
                status_alone
                and new
                and key != self._quiet
                and (key, new.uid) in self._status_changed
            ):
                self._status_changed[key, new.uid] = True
            else:
                self._changed(key, urgent=not status_alone)

    def _gang_changed(self, old: Packed | None, new: Packed | None) -> None:
        if old and new is None:
            metadata = old.open()["metadata"]
            self._on_gang_gone((metadata["namespace"], metadata["name"]))
        self._object_changed(old, new)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        lost = new is None or not new.live or (old is not None and old.ready and not new.ready)
        lost |= bool(new and new.crashes and (old is None or old.crashes != new.crashes))
        if old and (new is None or new.uid != old.uid):
            self.departed.add(old)
        for key, name in {(pod_key(pod), pod.name) for pod in (old, new) if pod}:
            self.censuses.note(key, name)
            self._changed(key, urgent=lost)
        if (pod := new or old) and is_misfiled(pod):
            clique = self._always[kinds.CLIQUE].get(pod.namespace, pod.owner_name)
            self._changed(clique.key if clique else None, urgent=lost)

    def _node_relabelled(self, node: str, changed: Set[str]) -> None:
        """Its pods may have left their domain without moving."""
        levels = (level for b in self.bindings.values() for level in b["spec"].get("levels", ()))
        if any(level.get("key") in changed for level in levels):
            for key in {pod_key(pod) for pod in self.pods.values() if pod.node == node}:
                self._changed(key, urgent=False)

    def _binding_changed(self, old: Obj | None, new: Obj | None) -> None:
        if obj := new or old:
            self._changed(own_key("binding", obj))
        if (old and old["spec"]) != (new and new["spec"]):
            for key in self.set_keys():
                self._changed(key)
