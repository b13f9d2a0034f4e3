"""All that the operator watches, indexed by the key whose pass needs it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster, Kind
from grove_backends.backends.registry import Registry
from grove_backends.kube.client import Client
from grove_backends.kube.informer import Informer
from grove_backends.kube.resources import NODES, Resource
from grove_backends.operator.facts import Facts, Watches, resource
from grove_backends.operator.keys import Key, filed_under, own_key, pod_key
from grove_backends.plan import kinds
from grove_backends.plan.foreign import is_foreign
from grove_backends.plan.meta import labels_of
from grove_backends.plan.observed import Pod, parse_pod

_OURS = f"{labels.MANAGED_BY}={labels.MANAGER}"
_CHILDREN = (kinds.CLIQUE, kinds.GROUP, kinds.GANG)


class Cache:
    """`notify(key, pressing)` is called for each change that a key's pass should see."""

    def __init__(
        self,
        client: Client,
        registry: Registry,
        namespaces: tuple[str, ...],
        notify: Callable[[Key, bool], None],
        on_facts: Callable[[Cluster], None],
    ) -> None:
        self._client, self._namespaces, self._notify = client, namespaces, notify
        self._quiet: Key | None = None
        # How many pods each set's PodGangs name.
        self.named_pods: Counter[Key] = Counter()
        self.sets: Informer[Obj] = Informer(
            client, resource(kinds.SET), namespaces=namespaces, on_change=self._set_changed
        )
        self.bindings: Informer[Obj] = Informer(
            client, resource(kinds.BINDING), on_change=self._binding_changed
        )
        self.pods: Informer[Pod] = Informer(
            client,
            resource(kinds.POD),
            namespaces=namespaces,
            label_selector=_OURS,
            parse=parse_pod,
            index=lambda pod: [pod_key(pod)],
            on_change=self._pod_changed,
        )
        self._nodes: Informer[dict[str, str]] = Informer(
            client, NODES, metadata_only=True, parse=labels_of
        )
        always = (*_CHILDREN, kinds.SERVICE, kinds.REVISION, kinds.HPA)
        self._always = {kind: self._informer(kind, resource(kind)) for kind in always}
        written = [kind for kind in registry.writes if kind.namespaced]
        self._optional = Watches((*kinds.OPTIONAL, *written), self._informer)
        self.facts = Facts(client, namespaces, registry.reads, self._optional, on_facts)
        self._fixed: dict[Kind, Informer[Any]] = {
            kinds.SET: self.sets,
            kinds.BINDING: self.bindings,
            kinds.POD: self.pods,
            **self._always,
        }

    async def run(self, synced: asyncio.Event) -> None:
        informers: list[Informer[Any]] = [self._nodes, *self._fixed.values()]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.facts.run())
            for informer in informers:
                tasks.create_task(informer.run())
            for event in (self.facts.known, *(informer.synced for informer in informers)):
                await event.wait()
            synced.set()

    @property
    def healthy(self) -> bool:
        optional = (*self._optional.informers.values(), *self.facts.read.informers.values())
        # One that never listed is reported on its gangs, and a restart would not help it.
        listed = [informer for informer in optional if informer.synced.is_set()]
        return all(
            i.healthy for i in (self._nodes, self.facts.crds, *self._fixed.values(), *listed)
        )

    def informer(self, kind: Kind) -> Informer[Any] | None:
        found = self._fixed.get(kind) or self._optional.informers.get(kind)
        return found or self.facts.read.informers.get(kind)

    def objects(self, key: Key) -> dict[Kind, Mapping[str, Obj]]:
        informers = (*self._always.items(), *self._optional.informers.items())
        return {kind: found for kind, informer in informers if (found := informer.indexed(key))}

    def children(self, kind: Kind, set_key: Key) -> Mapping[str, Obj]:
        """A set's cliques, groups or gangs, in all its replicas."""
        return self._always[kind].indexed((set_key,))

    def gangs(self) -> Informer[Obj]:
        return self._always[kinds.GANG]

    def node_labels(self, node: str) -> Mapping[str, str]:
        return self._nodes.get("", node) or {}

    @contextmanager
    def quiet(self, key: Key) -> Iterator[None]:
        """A pass plans again after its own writes, so they need not queue it."""
        self._quiet = key
        try:
            yield
        finally:
            self._quiet = None

    def _informer(self, kind: Kind, res: Resource) -> Informer[Obj]:
        def index(obj: Obj) -> list[Key | tuple[Key]]:
            if (key := filed_under(obj)) is None:
                return []
            return [key, (key.set,)] if kind in _CHILDREN else [key]

        return Informer(
            self._client,
            res,
            namespaces=self._namespaces,
            # Our own kinds are watched whole: Grove's objects and hand-written ones matter too.
            label_selector=None if kind in _CHILDREN else _OURS,
            index=index,
            on_change=self._gang_changed if kind is kinds.GANG else self._child_changed,
        )

    def _changed(self, key: Key | None, pressing: bool = True) -> None:
        if key is not None and key != self._quiet:
            self._notify(key, pressing)

    def _child_changed(self, old: Obj | None, new: Obj | None) -> None:
        for key in {filed_under(obj) for obj in (old, new) if obj}:
            self._changed(key)

    def _gang_changed(self, old: Obj | None, new: Obj | None) -> None:
        for sign, gang in ((-1, old), (1, new)):
            if gang and is_foreign(gang):
                self._changed(own_key("podgang", gang))
            elif gang and (key := filed_under(gang)):
                self.named_pods[key.set] += sign * named_pods(gang)
                if not self.named_pods[key.set]:
                    del self.named_pods[key.set]
                self._changed(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        lost = new is None or not new.live
        for key in {pod_key(pod) for pod in (old, new) if pod}:
            self._changed(key, pressing=lost)

    def _set_changed(self, old: Obj | None, new: Obj | None) -> None:
        if obj := new or old:
            self._changed(own_key("set", obj))

    def _binding_changed(self, old: Obj | None, new: Obj | None) -> None:
        if obj := new or old:
            self._changed(own_key("binding", obj))
        if (old and old["spec"]) != (new and new["spec"]):
            for owner in self.sets.values():
                self._changed(own_key("set", owner))


def named_pods(gang: Obj) -> int:
    return sum(len(group.get("podReferences", ())) for group in gang["spec"].get("podgroups", ()))
