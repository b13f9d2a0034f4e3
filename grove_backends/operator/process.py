"""The operator's life: start, wait for the lease, reconcile, stop."""

import asyncio
import gc
import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager

from grove_backends.backends.core.registry import Registry
from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.discovery import served_versions
from grove_backends.kube.lease import Lease
from grove_backends.objects import kinds
from grove_backends.operator import heap, logs, pacing
from grove_backends.operator.config import Config
from grove_backends.operator.keys import namespace_in
from grove_backends.operator.lease_name import lease_name
from grove_backends.operator.manager import Manager
from grove_backends.operator.metrics import Metrics
from grove_backends.operator.namespace_leases import NamespaceLeases
from grove_backends.operator.probes import serving_probes
from grove_backends.operator.review import Reviewer
from grove_backends.operator.tasks import race

log = logging.getLogger(__name__)

# The cache is JSON without cycles: walking it as often as Python would finds nothing to free.
_GC_THRESHOLDS = (50_000, 20, 50)


class CannotRun(Exception):
    """Why the process ends, in words for the person who started it."""


class Process:
    def __init__(
        self, client: Client, config: Config, registry: Registry, namespaces: Sequence[str]
    ) -> None:
        self._client = client
        self._config = config
        self._registry = registry
        self._namespaces = namespaces
        self._metrics = metrics = Metrics()
        self._manager = manager = Manager(
            client,
            registry,
            config.settings,
            namespaces=namespaces,
            workers=config.workers,
            metrics=metrics,
        )
        self._lease: Lease | None = None
        self._namespace_leases: NamespaceLeases | None = None
        self._started = False
        self._leading = False
        self._stopping = asyncio.Event()

        client.may_write = self._may_write
        client.may_write_to = self._may_write_to
        client.holder_of = namespace_in
        client.on_request = metrics.requested
        metrics.leader.set_function(lambda: self._leading)
        metrics.watches_healthy.set_function(lambda: manager.watches_alive)
        metrics.queue_depth.set_function(lambda: manager.queue_depth)
        metrics.contested_namespaces.set_function(lambda: len(manager.contested))
        # A standby's count would double the leader's.
        metrics.gangs.count = lambda: manager.gang_counts() if self._leading else {}
        metrics.broken_promises.count = lambda: manager.broken_promises() if self._leading else {}

    async def run(self, *, leader_elect: bool, http_port: int) -> None:
        """Returns after SIGTERM or SIGINT; raises CannotRun for any other end."""
        gc.set_threshold(*_GC_THRESHOLDS)
        sys.setswitchinterval(pacing.THREAD_SWITCH_INTERVAL)
        heap.map_large_blocks_apart()
        self._take_signals()
        if leader_elect:
            self._lease = Lease(
                self._client,
                self._config.lease_namespace or self._client.own_namespace,
                lease_name(self._namespaces),
                f"{socket.gethostname()}_{secrets.token_hex(4)}",
            )
            self._namespace_leases = NamespaceLeases(
                self._client, self._lease, self._manager.namespaces_in_use, self._manager.resume
            )
        async with AsyncExitStack() as servers:
            if http_port:
                probes = serving_probes(
                    self._address,
                    http_port,
                    alive=self._why_dead,
                    ready=self._why_unready,
                    metrics=self._metrics,
                )
                with _listening(http_port, "--http-port (0 turns it off)"):
                    await servers.enter_async_context(probes)
            await race(self._stopping.wait(), self._require_crds())
            if not self._stopping.is_set():
                await race(self._manager.watch(), self._serve(), heap.give_back_free_pages())
        log.info("stopped")

    def _take_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)

    async def _serve(self) -> None:
        await race(self._stopping.wait(), self._manager.synced.wait())
        if self._stopping.is_set():
            return
        gc.freeze()
        if (hook := self._config.webhook) is None:
            await self._work()
            return

        # kopf costs start-up time and memory, so only an operator with a webhook pays for it.
        from grove_backends.operator.webhook import WebhookServer, run_admission

        reviewer = Reviewer(self._manager, self._registry, self._config.settings, self._metrics)
        server = WebhookServer(hook, self._address)

        async def answer() -> None:
            try:
                await run_admission(server, reviewer, self._client, self._take_signals)
            except Exception as error:
                raise CannotRun(f"the webhook has stopped: {logs.describe(error)}") from None

        async def work_then_drain() -> None:
            await race(self._stopping.wait(), server.ready.wait())
            if not server.ready.is_set():
                return
            await self._work()
            # The API server calls a terminating pod until the Service's endpoints catch up.
            await asyncio.sleep(hook.drain_seconds)

        async with AsyncExitStack() as servers:
            pair = f"{hook.cert_file} and {hook.key_file} are a PEM certificate and its key"
            with _listening(hook.port, f"webhook.port, and that {pair}"):
                await servers.enter_async_context(server)
            await race(answer(), work_then_drain())

    async def _work(self) -> None:
        self._started = True
        log.info(
            "ready",
            extra={
                "backends": ",".join(self._registry.names),
                "namespaces": ",".join(self._namespaces) or "all",
            },
        )
        try:
            await race(self._stopping.wait(), self._lead())
        finally:
            self._leading = False
            # A stop may have cancelled a write that took the lease, so a stop always releases.
            if self._lease and (self._stopping.is_set() or self._lease.held()):
                await self._lease.release()
            # Last, so that a standby does not wait for it. After a lost lease they run their
            # term, as the standby needs longer to take over.
            if self._namespace_leases and self._stopping.is_set():
                await self._namespace_leases.hand_over()

    async def _lead(self) -> None:
        if self._lease:
            log.info("waiting for the lease %s", lease_name(self._namespaces))
            await self._lease.acquire()
        self._leading = True
        log.info("leading")
        if not self._lease:
            await self._manager.reconcile()
            return
        await race(self._lease.hold(), self._manager.reconcile(self._namespace_leases))
        raise CannotRun("lost the lease, so another replica may lead; exiting to rejoin as standby")

    async def _require_crds(self) -> None:
        deadline = asyncio.get_running_loop().time() + pacing.CRD_TIMEOUT
        while missing := await self._missing_crds():
            if asyncio.get_running_loop().time() > deadline:
                raise CannotRun(
                    f"the cluster lacks the CRDs {', '.join(missing)}; install them with "
                    "`grove-backends crds | kubectl apply --server-side -f -`"
                )
            await asyncio.sleep(pacing.CRD_INTERVAL)

    async def _missing_crds(self) -> list[str]:
        used = [kind.at(kind.version) for kind in kinds.GROVE]
        try:
            served = await served_versions(self._client, used)
        except ApiError as error:
            raise CannotRun(
                f"cannot use the API server ({logs.describe(error)}); "
                "check --kubeconfig and --context"
            ) from None
        return sorted(str(kind) for kind, versions in served.items() if not versions)

    @property
    def _address(self) -> str | None:
        """None is every interface: right for a pod, not for someone's laptop."""
        if self._config.listen_address is not None:
            return self._config.listen_address or None
        return None if "KUBERNETES_SERVICE_HOST" in os.environ else "127.0.0.1"

    def _may_write(self) -> bool:
        return self._leading and (self._lease is None or self._lease.held())

    def _may_write_to(self, path: str) -> bool:
        leases, namespace = self._namespace_leases, namespace_in(path)
        return leases is None or namespace is None or leases.may_write(namespace)

    def _why_dead(self) -> str | None:
        # A first listing may be long, and a restart would only begin it again.
        dead = self._manager.synced.is_set() and not self._manager.healthy
        return "a watch is dead" if dead else None

    def _why_unready(self) -> str | None:
        if self._stopping.is_set():
            return "stopping"
        return self._why_dead() if self._started else "the caches are not filled yet"


@contextmanager
def _listening(port: int, setting: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotRun(f"cannot serve on port {port}: {error}; check {setting}") from None
