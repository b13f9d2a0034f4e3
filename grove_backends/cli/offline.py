"""What render, validate, compare and backends share: options, and the check of a set of files."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from grove_backends.api import labels
from grove_backends.api.admission import review_binding
from grove_backends.api.builtin_types import check_type, newer_fields
from grove_backends.api.problems import Problem, show, suggest
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import Registry
from grove_backends.backends.core.translation import translate_binding
from grove_backends.backends.schedulers.default import older_workload_api
from grove_backends.cli.configured import configured
from grove_backends.cli.errors import Failure
from grove_backends.cli.manifests import Manifest, print_messages, read_manifests
from grove_backends.objects.kinds import BINDING, CLAIM_TEMPLATE, GANG, SET, Kind
from grove_backends.plan.preview import Preview, preview, preview_podgang

Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE", help="YAML or JSON files, folders, or - for stdin."),
]
BackendName = Annotated[
    str | None,
    typer.Option("--backend", metavar="NAME", help="Use this backend, whatever the files choose."),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Fail on any requirement that is not fully enforced.")
]
KubeVersion = Annotated[
    str | None,
    typer.Option(metavar="1.NN", help="Assume this release's Workload API. Default: the newest."),
]
ApiVersions = Annotated[
    list[str] | None,
    typer.Option(
        "--api-version",
        metavar="GROUP/VERSION",
        help="Assume that a scheduler's API group has only this version, or `none`. Repeatable.",
    ),
]

_NO_CLUSTER = "this command reads no cluster, so pass its file too"


@dataclass(frozen=True)
class Workload:
    """A PodCliqueSet, or a PodGang that someone wrote."""

    manifest: Manifest
    obj: Obj

    @property
    def identity(self) -> Obj:
        metadata = _metadata(self.obj)
        return {
            "file": self.manifest.file,
            "line": self.manifest.document.line,
            "kind": self.obj["kind"],
            "namespace": metadata.get("namespace"),
            "name": metadata.get("name"),
        }

    def __str__(self) -> str:
        return "{kind} {namespace}/{name}".format_map(self.identity)


class Inputs:
    """The given files, the cluster that they are checked against, and what was found wrong."""

    def __init__(
        self,
        files: Sequence[str],
        config_file: Path | None,
        namespace: str | None,
        kube_version: str | None,
        api_versions: Sequence[str] | None,
    ) -> None:
        config, self.registry = configured(config_file)
        self._settings = config.settings
        self._namespace = namespace or "default"
        self._pinned = pinned_versions(self.registry, kube_version, api_versions)
        manifests, self.messages = read_manifests(files)
        self.workloads: list[Workload] = []
        self.bindings: list[Obj] = []
        self._others: list[Obj] = []
        self._seen: dict[tuple[str, ...], Manifest] = {}
        for manifest in manifests:
            self._add(manifest)
        self._cluster = self._assume(self._others)
        self._read_whole = not self.failed

    @property
    def failed(self) -> bool:
        return any(message.severity == "error" for message in self.messages)

    def require_workloads(self) -> None:
        if not self.workloads and not self.failed:
            raise Failure(f"the input holds no {SET.kind}, and no {GANG.kind} of your own")

    def preview(self, workload: Workload, backend: str | None, *, pods: bool) -> Preview:
        if workload.manifest.grove_kind == GANG:
            backend = backend or _label(workload.obj, labels.BACKEND)
            return preview_podgang(workload.obj, self.registry, self._cluster, backend)
        return preview(
            workload.obj,
            self.registry,
            self._cluster,
            settings=self._settings,
            others=self._others,
            backend=backend,
            pods=pods,
        )

    def topologies(self, backends: Iterable[str]) -> list[Obj]:
        """The objects that the bindings would own for these backends."""
        kinds = {backend.topology_kind for backend in map(self.registry.get, backends) if backend}
        return [
            obj
            for binding in self.bindings
            for kind, obj in translate_binding(self.registry, binding, self._cluster).objects
            if kind in kinds
        ]

    def note_problems(self, workload: Workload, result: Preview) -> None:
        for problem in result.problems:
            if problem.remedy.startswith("apply "):
                if not self._read_whole:
                    continue  # The missing object may be the one that was just refused.
                problem = replace(problem, remedy=f"{problem.remedy} ({_NO_CLUSTER})")
            self.messages.append(workload.manifest.message(problem))
        self.messages += [workload.manifest.message(w, "warning") for w in result.warnings]

    def note_verdicts(self, workload: Workload, result: Preview, *, strict: bool) -> None:
        errors, warnings = result.shortfalls(str(workload), strict=strict)
        self.messages += [workload.manifest.message(found, "warning") for found in warnings]
        self.messages += map(workload.manifest.message, errors)

    def print_messages(self) -> None:
        print_messages(self.messages)

    def _add(self, manifest: Manifest) -> None:
        obj, kind = manifest.obj, manifest.grove_kind
        metadata = _metadata(obj)
        if kind != BINDING and metadata and not metadata.get("namespace"):
            obj = obj | {"metadata": metadata | {"namespace": self._namespace}}
        if kind == SET or (kind == GANG and _label(obj, labels.MANAGED_BY) != labels.MANAGER):
            self._note_repeat(manifest, obj)
            self.workloads.append(Workload(manifest, obj))
        elif problems := self._review_other(kind, obj):
            self.messages += map(manifest.message, problems)
        elif isinstance(metadata.get("name"), str):
            self._others.append(obj)
            if kind == BINDING:
                self._note_repeat(manifest, obj)
                self.bindings.append(obj)

    def _review_other(self, kind: Kind | None, obj: Obj) -> list[Problem]:
        """Other kinds are checked only as far as a preview relies on them."""
        if kind == BINDING:
            offline = Cluster.assumed()
            return review_binding(obj) or translate_binding(self.registry, obj, offline).problems
        if CLAIM_TEMPLATE.describes(obj):
            listed = _entry(obj, "annotations", labels.NEWER_FIELDS) or ""
            newer = newer_fields({labels.NEWER_FIELDS: listed})
            return list(check_type(obj.get("spec"), "V1ResourceClaimTemplateSpec", "spec", newer))
        if isinstance(_metadata(obj).get("name"), str):
            try:
                self._assume([obj])
            except (AttributeError, KeyError, TypeError):
                remedy = "give it whole, as `kubectl get -o yaml` prints it"
                return [Problem("", f"this {obj['kind']} is malformed", remedy)]
        return []

    def _assume(self, objects: list[Obj]) -> Cluster:
        return Cluster.assumed(self.registry.writes + self.registry.reads, objects, self._pinned)

    def _note_repeat(self, manifest: Manifest, obj: Obj) -> None:
        metadata = _metadata(obj)
        key = (obj["kind"], show(metadata.get("namespace")), show(metadata.get("name")))
        first = self._seen.setdefault(key, manifest)
        if first is not manifest:
            cause = f"it would replace the {obj['kind']} at {first.file}:{first.document.line}"
            problem = Problem("metadata.name", cause, "rename one, or apply them apart")
            self.messages.append(manifest.message(problem, "warning"))


def check_backend_names(registry: Registry, names: Iterable[str | None]) -> None:
    for name in names:
        if name is not None and name not in registry.names:
            by_scheduler = registry.for_scheduler(name)
            remedy = suggest(by_scheduler.name if by_scheduler else name, registry.names)
            message = f"no enabled backend is named {show(name)}; {remedy}"
            raise typer.BadParameter(message, param_hint="--backend")


def pinned_versions(
    registry: Registry, kube_version: str | None, api_versions: Sequence[str] | None
) -> list[str]:
    """The API versions to assume instead of the newest."""
    kinds = registry.writes + registry.reads
    known = {kind.api_version(version) for kind in kinds for version in (*kind.versions, "none")}
    pinned = []
    if kube_version is not None:
        release = re.fullmatch(r"v?1\.([0-9]{1,3})(\..*)?", kube_version)
        if not release:
            raise typer.BadParameter("write it like 1.35", param_hint="--kube-version")
        if older := older_workload_api(int(release[1])):
            pinned.append(older)
    for text in api_versions or ():
        if text not in known:
            message = f"no backend uses {show(text)}; {suggest(text, sorted(known))}"
            raise typer.BadParameter(message, param_hint="--api-version")
        pinned.append(text)
    return pinned


def _metadata(obj: Obj) -> Obj:
    metadata = obj.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _label(obj: Obj, key: str) -> str | None:
    return _entry(obj, "labels", key)


def _entry(obj: Obj, section: str, key: str) -> str | None:
    found = _metadata(obj).get(section)
    value = found.get(key) if isinstance(found, dict) else None
    return value if isinstance(value, str) else None
