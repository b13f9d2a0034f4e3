"""The sandbox: a real control plane, simulated nodes and stand-ins for the schedulers."""

import asyncio
import contextlib
from collections.abc import Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from grove_backends.api.crds import all_crds
from grove_backends.api.types import Obj
from grove_backends.backends.base import BackendError
from grove_backends.backends.core.registry import Registry, load_registry
from grove_backends.backends.schedulers import kueue, volcano
from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.discovery import is_served
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.sandbox import nodes, stand_ins
from grove_backends.sandbox.binaries import find_binaries
from grove_backends.sandbox.compute_domains import serve_compute_domains
from grove_backends.sandbox.control_plane import ControlPlane
from grove_backends.sandbox.crd_files import read_crds
from grove_backends.sandbox.errors import SandboxError
from grove_backends.sandbox.kubelet import Kubelet
from grove_backends.sandbox.logs import serving_logs
from grove_backends.sandbox.options import Options

_UNREACHABLE = "node.kubernetes.io/unreachable"
_CONFIG_MAP = Kind("", "configmaps", "ConfigMap", ("v1",))


class Sandbox:
    """`async with Sandbox(Options(...)) as sandbox`. Leaving removes every process and file."""

    client: Client
    control_plane: ControlPlane
    kubeconfig: Path
    operator_kubeconfig: Path
    kubectl: Path

    def __init__(self, options: Options | None = None) -> None:
        self.options = options or Options()
        self._cleanup = contextlib.AsyncExitStack()
        self._tasks: list[asyncio.Task[None]] = []
        self._stand_ins: set[str] = set()
        self._nodes_made = 0
        self._redrawing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException as error:
            await self._cleanup.aclose()
            if isinstance(error, ApiError | BackendError):
                raise SandboxError(f"cannot set the sandbox up: {error}") from error
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    def check(self) -> None:
        """Raise if a part of the sandbox has died."""
        self.control_plane.check()
        for task in self._tasks:
            if task.done():
                raise SandboxError(f"the simulation stopped: {task.exception()!r}")

    async def add_node(
        self,
        name: str | None = None,
        *,
        gpus: int | None = None,
        capacity: Mapping[str, str] | None = None,
        labels: Mapping[str, str | None] | None = None,
        taints: Sequence[Obj] = (),
    ) -> str:
        """Add a node in the next free place, and return its name. A label of None is left off."""
        name = await self._create_node(name, gpus, capacity or {}, labels or {}, taints)
        await self._redraw_topology()
        return name

    async def remove_node(self, name: str) -> None:
        """Remove a node and, as the pod garbage collector would in time, its pods."""
        if node := await self.client.get(kinds.NODE, None, name):
            await self.client.delete(kinds.NODE, None, name, uid=node["metadata"]["uid"])
        for pod in await self.client.list(kinds.POD, field_selector=f"spec.nodeName={name}"):
            where = pod["metadata"]
            await self.client.delete(
                kinds.POD, where["namespace"], where["name"], uid=where["uid"], grace_seconds=0
            )
        self._kubelet.set_lost(name, False)
        await self._redraw_topology()

    async def cordon(self, name: str) -> None:
        await self.client.patch(kinds.NODE, None, name, {"spec": {"unschedulable": True}})

    async def uncordon(self, name: str) -> None:
        await self.client.patch(kinds.NODE, None, name, {"spec": {"unschedulable": None}})

    async def fail_node(self, name: str) -> None:
        """Make a node unreachable. Its pods turn unready, and once deleted stay Terminating."""
        await self._set_reachable(name, False)

    async def recover_node(self, name: str) -> None:
        await self._set_reachable(name, True)

    async def stop_api_server(self) -> None:
        self.control_plane.stop_api_server()

    async def start_api_server(self) -> None:
        await self.control_plane.start_api_server()

    async def restart_api_server(self) -> None:
        await self.stop_api_server()
        await self.start_api_server()

    async def install_crds(self, sources: Sequence[Obj | Path]) -> None:
        """Wait until they are served. The garbage collector may need 30 s more to notice."""
        for created in await asyncio.gather(*map(self._create_crd, read_crds(sources))):
            for kind in created:
                await self._until_served(kind)

    async def add_local_queue(self, namespace: str, name: str = "default") -> None:
        await self._create(kueue.QUEUE, stand_ins.local_queue(namespace, name))

    async def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        """A kubeconfig with only the rights of an existing service account."""
        path = kinds.SERVICE_ACCOUNT.path(namespace, name, "token")
        reply = await self.client.request("POST", path, body={"spec": {"expirationSeconds": 86400}})
        token = reply["status"]["token"]
        return self.control_plane.kubeconfig(f"{namespace}.{name}.{token[-8:]}", token)

    async def _start(self) -> None:
        registry = load_registry(self.options.backends)
        crds = self._crds(registry)
        binaries = await find_binaries()
        self.kubectl = binaries["kubectl"]
        plane = self.control_plane = ControlPlane(binaries, self.options)
        self._cleanup.callback(plane.processes.close)
        plane.start_etcd()
        await plane.start_api_server()
        self.kubeconfig = plane.kubeconfig("admin")
        self.operator_kubeconfig = plane.kubeconfig("operator")
        self.client = await self._connect("admin")
        names = stand_ins.scheduler_names(registry) if self.options.stand_in_schedulers else []
        plane.start_scheduler([*names, *self.options.scheduler_names])
        await self.install_crds(crds)
        plane.start_controllers()

        simulator = await self._connect("kubelet")
        self._kubelet = Kubelet(simulator)
        self._run(self._kubelet.run())
        logs = serving_logs(self._kubelet, plane.certificate)
        self._kubelet_port = await self._cleanup.enter_async_context(logs)
        if self._is_stand_in(kinds.COMPUTE_DOMAIN):
            self._run(serve_compute_domains(simulator))
        await self._populate()
        await plane.wait_until(
            "the controllers to start",
            lambda: self.client.get(kinds.SERVICE_ACCOUNT, "default", "default"),
        )
        await plane.wait_until(
            "the root certificate to be published",
            lambda: self.client.get(_CONFIG_MAP, "default", "kube-root-ca.crt"),
        )

    def _crds(self, registry: Registry) -> list[Obj]:
        options = self.options
        wanted = [
            *(stand_ins.scheduler_crds(registry) if options.stand_in_crds else ()),
            *all_crds(),
            *(stand_ins.workload_crds(options.workload_api) if options.workload_api else ()),
            *read_crds(options.crds),
        ]
        by_name = {crd["metadata"]["name"]: crd for crd in wanted}
        self._stand_ins = {
            name
            for name, crd in by_name.items()
            if stand_ins.STAND_IN in (crd["metadata"].get("labels") or {})
        }
        return list(by_name.values())

    async def _populate(self) -> None:
        await self.client.create(kinds.DEVICE_CLASS, nodes.GPU_CLASS)
        await asyncio.gather(
            *(self._create_node(None, None, {}, {}, ()) for _ in range(self.options.nodes))
        )
        await self._redraw_topology()
        for kind, queue in stand_ins.DEFAULT_QUEUES:
            if self._is_stand_in(kind):
                await self._create(kind, queue)
        if self._is_stand_in(kueue.QUEUE):
            await self.add_local_queue("default")

    def _is_stand_in(self, kind: Kind) -> bool:
        return str(kind) in self._stand_ins

    async def _connect(self, user: str) -> Client:
        client = await Client.connect(self.control_plane.kubeconfig(user))
        return await self._cleanup.enter_async_context(client)

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.append(task)
        self._cleanup.push_async_callback(_cancel, task)

    async def _create(self, kind: Kind, body: Obj) -> Obj:
        identity = {"apiVersion": kind.api_version(), "kind": kind.kind}
        return await self.client.create(kind, identity | body)

    async def _create_crd(self, crd: Obj) -> list[Kind]:
        spec = (await self.client.create(kinds.CRD, crd))["spec"]
        return [
            Kind(spec["group"], spec["names"]["plural"], spec["names"]["kind"], (version["name"],))
            for version in spec["versions"]
            if version["served"]
        ]

    async def _until_served(self, kind: Kind) -> None:
        await self.control_plane.wait_until(str(kind), lambda: is_served(self.client, kind))

    async def _create_node(
        self,
        name: str | None,
        gpus: int | None,
        capacity: Mapping[str, str],
        labels: Mapping[str, str | None],
        taints: Sequence[Obj],
    ) -> str:
        position, self._nodes_made = self._nodes_made, self._nodes_made + 1
        name = name or f"node-{position}"
        gpus = self.options.gpus if gpus is None else gpus
        capacity = {**self.options.capacity, **capacity}
        node = nodes.node(name, position, gpus, capacity, labels, taints)
        node["status"] |= nodes.endpoint(self._kubelet_port)
        created = await self.client.create(kinds.NODE, node)
        if gpus:
            await self.client.create(kinds.SLICE, nodes.resource_slice(created, gpus))
        return name

    async def _set_reachable(self, name: str, reachable: bool) -> None:
        status = {"status": {"conditions": [nodes.ready_condition(reachable)]}}
        node = await self.client.patch(kinds.NODE, None, name, status, subresource="status")
        taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != _UNREACHABLE]
        if not reachable:
            taints.append({"key": _UNREACHABLE, "effect": "NoSchedule"})
        await self.client.patch(kinds.NODE, None, name, {"spec": {"taints": taints}})
        self._kubelet.set_lost(name, not reachable)

    async def _redraw_topology(self) -> None:
        kind = volcano.HYPER_NODE
        if not self._is_stand_in(kind):
            return
        async with self._redrawing:
            drawn = await self.client.list(kind, label_selector=stand_ins.STAND_IN)
            stale = {domain["metadata"]["name"]: domain for domain in drawn}
            for domain in stand_ins.hyper_nodes(await self.client.list(kinds.NODE)):
                name = domain["metadata"]["name"]
                if (old := stale.pop(name, None)) is None:
                    await self._create(kind, domain)
                elif old["spec"] != domain["spec"]:
                    await self.client.patch(kind, None, name, domain)
            for name, domain in stale.items():
                await self.client.delete(kind, None, name, uid=domain["metadata"]["uid"])


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
