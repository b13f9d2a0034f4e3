"""Reads the survey, and makes the dry runs. What the user may not do is recorded, not raised."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from grove_backends.api import labels
from grove_backends.api.types import Obj
from grove_backends.backends.base import Backend
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.priorities import PRIORITY_CLASS
from grove_backends.backends.schedulers import default
from grove_backends.doctor.case import Case, DryRun
from grove_backends.doctor.examination import examiner_of, programs
from grove_backends.doctor.probes import Probe
from grove_backends.doctor.survey import CONFIG_MAP, DEPLOYMENT, WEBHOOKS, Survey
from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.discovery import served_versions
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.operator.facts import read_schema

_CONTROL_PLANE = "component in (kube-scheduler,kube-apiserver,kube-controller-manager)"
_FOR_ANY_BACKEND = (DEPLOYMENT, WEBHOOKS, PRIORITY_CLASS, kinds.NAMESPACE, kinds.LIMIT_RANGE)


class NoSuchNamespace(Exception):
    pass


async def read_survey(client: Client, backends: Sequence[Backend], namespace: str) -> Survey:
    version = await client.request("GET", "/version")
    examiners = [examiner for examiner in map(examiner_of, backends) if examiner]
    facts = {kind for b in backends for kind in (*b.reads, b.topology_kind) if kind}
    written = {kind for backend in backends for kind in backend.writes}
    listed = {*facts, *_FOR_ANY_BACKEND, *(kind for one in examiners for kind in one.reads)}
    served = await served_versions(client, listed | written)

    reader = _Reader(client, namespace, [examiner.namespace for examiner in examiners])
    await asyncio.gather(
        *(reader.list(kind, served[kind][0]) for kind in listed if served[kind]),
        *(reader.schema(kind, served[kind][0]) for kind in written if served[kind]),
        reader.pods(with_ours=bool(served.get(default.POD_GROUP))),
    )
    await reader.own_namespace()

    # To a backend, a kind that cannot be listed must not look empty.
    served |= {kind: () for kind in reader.unread if kind in facts - written}
    held = {kind: {_place(obj): obj for obj in reader.objects.get(kind, ())} for kind in facts}
    survey = Survey(
        namespace,
        version.get("gitVersion", ""),
        Cluster(served, reader.schemas, held),
        reader.objects,
        reader.unread,
        reader.control_plane,
    )
    wanted = sorted(set(_config_maps(survey, backends)))
    found = await asyncio.gather(*(reader.config_map(*place) for place in wanted))
    return replace(survey, config_maps=dict(zip(wanted, found, strict=True)))


def _config_maps(survey: Survey, backends: Sequence[Backend]) -> Iterable[tuple[str, str]]:
    for program in survey.programs:
        if source := program.config_source:
            yield program.namespace, source[0]
    for backend in backends:
        if (examiner := examiner_of(backend)) and examiner.config_maps:
            for program in programs(Case(backend, backend.scheduler_names, survey)):
                yield from ((program.namespace, name) for name in examiner.config_maps)


class _Reader:
    def __init__(self, client: Client, namespace: str, usual: Sequence[str]) -> None:
        self._client, self._namespace, self._usual = client, namespace, usual
        self.objects: dict[Kind, list[Obj]] = {}
        self.unread: dict[Kind, str] = {}
        self.schemas: dict[Kind, Obj] = {}
        self.control_plane: list[Obj] = []

    async def list(self, kind: Kind, version: str) -> None:
        """In the whole cluster, or else in the namespaces that matter most."""
        try:
            self.objects[kind] = await self._client.list(kind.at(version))
            return
        except ApiError as error:
            self.unread[kind] = _why(error)
        if not kind.namespaced:
            return
        for namespace in set(self._usual) if kind == DEPLOYMENT else [self._namespace]:
            with suppress(ApiError):
                found = await self._client.list(kind.at(version), namespace)
                self.objects.setdefault(kind, []).extend(found)
                # Koordinator's quotas and a scheduler's Deployment can be in any namespace.
                if kind == kinds.LIMIT_RANGE:
                    del self.unread[kind]

    async def schema(self, kind: Kind, version: str) -> None:
        try:
            if schema := await read_schema(self._client, kind, version):
                self.schemas[kind] = schema
        except ApiError as error:
            self.unread[kinds.CRD] = _why(error)

    async def pods(self, *, with_ours: bool) -> None:
        """The checks that use these say what it means to see none."""
        with suppress(ApiError):
            self.control_plane = await self._client.list(
                kinds.POD, "kube-system", label_selector=_CONTROL_PLANE
            )
        if with_ours:
            with suppress(ApiError):
                self.objects[kinds.POD] = await self._client.list(
                    kinds.POD, self._namespace, label_selector=labels.PODGANG
                )

    async def own_namespace(self) -> None:
        """A user who may not list namespaces may still get their own."""
        with suppress(ApiError):
            found = await self._client.get(kinds.NAMESPACE, None, self._namespace)
            if found is None:
                raise NoSuchNamespace(self._namespace)
            self.objects.setdefault(kinds.NAMESPACE, [found])

    async def config_map(self, namespace: str, name: str) -> Obj | str | None:
        try:
            return await self._client.get(CONFIG_MAP, namespace, name)
        except ApiError as error:
            return _why(error)


async def with_dry_runs(client: Client, case: Case, probe: Probe) -> Case:
    if not probe.pods:
        return case
    examiner, pod = examiner_of(case.backend), probe.pods[0]
    stand_in = examiner.placeholder(pod) if examiner and examiner.placeholder else None
    # A scheduler's webhook may refuse a group for the blocker's reason, which is told already.
    objects = () if probe.blocker else probe.objects
    return replace(
        case,
        pod=await _dry_run(client, kinds.POD, pod),
        objects=[await _dry_run(client, kind, obj) for kind, obj in objects],
        placeholder=await _dry_run(client, kinds.POD, stand_in) if stand_in else None,
    )


async def _dry_run(client: Client, kind: Kind, obj: Obj) -> DryRun:
    try:
        return DryRun(obj, await client.create(as_written(kind, obj), obj, dry_run=True))
    except ApiError as error:
        _why(error)
        # The run's random name would make the same refusal read differently each time.
        return DryRun(obj, None, error.message.replace(f' "{obj["metadata"]["name"]}"', ""))


def as_written(kind: Kind, obj: Obj) -> Kind:
    return kind.at(obj["apiVersion"].rpartition("/")[2])


def _why(error: ApiError) -> str:
    """Raises again if no request at all can succeed."""
    if error.status in (0, 401):
        raise error
    return "you may not read that (403)" if error.status == 403 else f"reading fails: {error}"


def _place(obj: Obj) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
