"""The client. The blocking one only runs these methods in a thread."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Self

from grove_backends.api.admission import review
from grove_backends.api.errors import ExistsError, InvalidError, NotFoundError, TimedOutError
from grove_backends.api.podcliqueset import PodCliqueSet
from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.client.checking import File, Workload, load_backends, manifest
from grove_backends.client.connection import restating
from grove_backends.client.following import Progress, to_the_end
from grove_backends.client.logs import LogLine, Logs
from grove_backends.client.switching import foresee, raise_if_refused, set_label
from grove_backends.kube import client as kube
from grove_backends.objects import kinds
from grove_backends.objects.diff import merged
from grove_backends.reports.snapshot import NO_CRDS, observe, read_set


class AsyncClient:
    """The sets of one namespace: `async with AsyncClient() as cluster`.

    It reaches the cluster and the namespace that kubectl would, unless told otherwise.
    `config` is the operator's configuration file, which only `switch` reads.
    """

    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: File | None = None,
        context: str | None = None,
        config: File | None = None,
    ) -> None:
        self._namespace, self._config = namespace, config
        self._where = kubeconfig, context
        self._connection: kube.Client | None = None
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.close()

    async def submit(self, workload: Workload, *, dry_run: bool = False) -> PodCliqueSet:
        """Checks the set, creates it, and returns it as it is stored. It replaces none."""
        body = manifest(workload)
        if problems := review(body).problems:
            raise InvalidError(*problems)
        with restating():
            client, namespace = await self._connect()
            if body["metadata"].get("namespace") not in (None, "", namespace):
                cause = f"it is not the client's namespace, {namespace}"
                raise InvalidError(Problem("metadata.namespace", cause, "give the client the same"))
            body["metadata"] = body["metadata"] | {"namespace": namespace}
            try:
                return _model(
                    await client.create(kinds.SET.at(_version(body)), body, dry_run=dry_run)
                )
            except kube.ApiError as error:
                raise _refusal(error) from None

    async def get(self, name: str) -> PodCliqueSet:
        with restating():
            return _model(await read_set(*await self._connect(), name))

    async def wait(
        self,
        name: str,
        *,
        timeout: float | None = None,
        progress: Callable[[Progress], object] | None = None,
    ) -> PodCliqueSet:
        """Returns a job once it is Complete, and a service once it is Ready or Suspended.

        Raises FailedError if that will not happen. `progress` is called with each change.
        """
        async with aclosing(self._changes(name, timeout)) as changes:
            async for change, result in changes:
                if progress:
                    progress(change)
                if result:
                    return result
        raise AssertionError("the changes end with a result or an error")

    async def logs(
        self,
        name: str,
        *,
        clique: str | None = None,
        container: str | None = None,
        follow: bool = True,
    ) -> AsyncGenerator[LogLine, None]:
        """The lines of all pods, each log from its start. With `follow`, also those of later pods,
        until the job ends or the set is deleted."""
        with restating():
            client, namespace = await self._connect()
            logs = Logs(client, await read_set(client, namespace, name), clique, container, follow)
            async with aclosing(logs.lines()) as lines:
                async for line in lines:
                    yield line

    async def scale(self, name: str, replicas: int) -> None:
        """Sets `spec.replicas`."""
        if replicas is None:
            raise InvalidError(Problem("spec.replicas", "None would mean 0", "give a number"))
        await self._change(name, {"replicas": replicas})

    async def suspend(self, name: str) -> None:
        """Asks for the set's pods to go, and for its quota to be given back."""
        await self._change(name, {"suspend": True})

    async def resume(self, name: str) -> None:
        await self._change(name, {"suspend": None})

    async def switch(self, name: str, backend: str, *, allow_downtime: bool = False) -> None:
        """Starts a move to another backend, unless that would refuse the set. `wait` follows it."""
        registry, settings = load_backends(self._config)
        with restating():
            client, namespace = await self._connect()
            snapshot = await observe(client, namespace, name)
            raise_if_refused(move := await foresee(client, snapshot, backend, registry, settings))
            if move["downtime"] and not allow_downtime:
                cause = "no replica would be left to serve during the move"
                remedy = "set maxSurge: 1 and maxUnavailable: 0, or pass allow_downtime=True"
                raise InvalidError(Problem("spec.updateStrategy", cause, remedy))
            await set_label(client, snapshot, backend)

    async def delete(self, name: str) -> None:
        """Its pods go afterwards."""
        with restating():
            client, namespace = await self._connect()
            uid = (await read_set(client, namespace, name))["metadata"]["uid"]
            await client.delete(kinds.SET, namespace, name, uid=uid)

    async def _connect(self) -> tuple[kube.Client, str]:
        async with self._connecting:
            self._connection = self._connection or await kube.Client.connect(*self._where)
        return self._connection, self._namespace or self._connection.namespace

    async def _change(self, name: str, fields: Obj) -> None:
        # These load the planner, which most users of the client never need.
        from grove_backends.client.editing import change_spec
        from grove_backends.reports.history import read_revisions

        with restating():
            client, namespace = await self._connect()
            owner = await read_set(client, namespace, name)
            revisions = await read_revisions(client, owner)
            await change_spec(client, owner, revisions, merged(owner["spec"], fields))

    async def _changes(
        self, name: str, timeout: float | None
    ) -> AsyncGenerator[tuple[Progress, PodCliqueSet | None], None]:
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        last = None
        with restating():
            async with aclosing(to_the_end(*await self._connect(), name)) as steps:
                while True:
                    try:
                        async with asyncio.timeout_at(deadline if last else None):
                            step, result = await anext(steps)
                    except TimeoutError:
                        cause = f"after {timeout:g} s, {last}"
                        raise TimedOutError(Problem("", cause, "wait again")) from None
                    if step != last or result:
                        yield (last := step), _model(result) if result else None


def _version(body: Obj) -> str:
    return str(body["apiVersion"]).rpartition("/")[2]


def _model(stored: Obj) -> PodCliqueSet:
    """The fields of a later release are left out."""
    return PodCliqueSet.model_validate(stored, extra="ignore")


def _refusal(error: kube.ApiError) -> Exception:
    if error.reason == "AlreadyExists":
        return ExistsError(
            Problem("metadata.name", error.message, "delete it, or use another name")
        )
    if error.status == 404 and "namespaces" in error.message:
        return NotFoundError(Problem("metadata.namespace", error.message, "create it"))
    if error.status == 404:
        return NotFoundError(NO_CRDS)
    if error.status in (400, 413, 422):
        return InvalidError(Problem("", error.message, "correct it"))
    return error
