"""A blocking client for tests: few words a call, and failures that show what the cluster held."""

import builtins
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, Self, TypeVar

import yaml

from grove_backends.api.types import Obj
from grove_backends.kube.background import BackgroundLoop
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.sandbox import BEHAVIOR, START_AFTER, STOP_AFTER

T = TypeVar("T")
# "Pod", "pods", "pcs", or with its group where that is ambiguous: "podgroups.scheduling.run.ai".
KindName = str | Kind

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_DESCRIBED = (kinds.SET, kinds.GROUP, kinds.CLIQUE, kinds.GANG, kinds.POD)
_NOT_YET = (AssertionError, LookupError, TypeError)


def condition(obj: Obj | None, kind: str) -> Obj:
    """An object's condition of that type, or {} if it has none."""
    conditions = (obj or {}).get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == kind), {})


def is_ready(pod: Obj) -> bool:
    terminating = "deletionTimestamp" in pod["metadata"]
    return not terminating and condition(pod, "Ready").get("status") == "True"


class Cluster:
    """Works in one namespace. Failed requests raise `ApiError`."""

    def __init__(self, kubeconfig: str | os.PathLike[str], namespace: str = "default") -> None:
        self.kubeconfig = kubeconfig
        self.namespace = namespace
        self._loop = BackgroundLoop()
        self._client = self._loop.run(Client.connect(kubeconfig))
        self._kinds: dict[str, builtins.list[Kind]] = {}

    def close(self) -> None:
        self._loop.run(self._client.close())
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def within(self, namespace: str) -> Self:
        """The same connection, working in another namespace."""
        other = copy(self)
        other.namespace = namespace
        return other

    @contextmanager
    def fresh_namespace(self) -> Iterator[Self]:
        """Work in a new namespace. Its sets and pods are removed at once on leaving."""
        name = f"test-{secrets.token_hex(4)}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        inside = self.within(name)
        try:
            inside.wait_for(kinds.SERVICE_ACCOUNT, "default")  # Pods are refused until it exists.
            yield inside
        finally:
            self.delete(kinds.NAMESPACE, name)
            # The namespace controller waits five seconds, while the next test wants the nodes.
            for kind in (kinds.SET, kinds.POD):
                self.request("DELETE", kind.path(name), body={"gracePeriodSeconds": 0}, timeout=120)

    def request(self, method: str, path: str, **options: Any) -> Obj:
        return self._loop.run(self._client.request(method, path, **options))

    def create(self, manifest: Obj, *, dry_run: bool = False) -> Obj:
        """Create under strict field validation, as kubectl does."""
        resource, body = self._place(manifest)
        return self._loop.run(self._client.create(resource, body, dry_run=dry_run, strict=True))

    def apply(self, manifest: Obj | str) -> Obj:
        """Create or update by server-side apply. Of several YAML documents, return the last."""
        if isinstance(manifest, str):
            return [self.apply(one) for one in yaml.safe_load_all(manifest) if one][-1]
        resource, body = self._place(manifest)
        return self.request(
            "PATCH",
            resource.path(body["metadata"].get("namespace"), body["metadata"]["name"]),
            body=body,
            params={"fieldManager": "test", "force": "true", "fieldValidation": "Strict"},
            content_type="application/apply-patch+yaml",
        )

    def get(self, kind: KindName, name: str) -> Obj | None:
        return self._loop.run(self._client.get(self.resource(kind), self.namespace, name))

    def list(self, kind: KindName, selector: str | None = None) -> builtins.list[Obj]:
        listing = self._client.list(self.resource(kind), self.namespace, label_selector=selector)
        return self._loop.run(listing)

    def names(self, kind: KindName, selector: str | None = None) -> builtins.list[str]:
        return sorted(obj["metadata"]["name"] for obj in self.list(kind, selector))

    def patch(
        self,
        kind: KindName,
        name: str,
        patch: Obj | builtins.list[Obj],
        *,
        subresource: str | None = None,
    ) -> Obj:
        """A merge patch for a dict, a JSON patch for a list."""
        resource = self.resource(kind)
        return self._loop.run(
            self._client.patch(resource, self.namespace, name, patch, subresource=subresource)
        )

    def scale(self, kind: KindName, name: str, replicas: int) -> None:
        self.patch(kind, name, {"spec": {"replicas": replicas}}, subresource="scale")

    def delete(self, kind: KindName, name: str, *, grace_seconds: int | None = None) -> None:
        """Delete the object if it exists, without waiting for it to go."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace_seconds}
        try:
            self.request("DELETE", self.resource(kind).path(self.namespace, name), body=options)
        except ApiError as error:
            if error.status != 404:
                raise

    def steer(
        self,
        pod: str,
        behavior: str | None = None,
        *,
        start_after: float | str | None = None,
        stop_after: float | str | None = None,
    ) -> None:
        """Tell the sandbox's kubelet what a pod does from now on."""
        wanted = {BEHAVIOR: behavior, START_AFTER: start_after, STOP_AFTER: stop_after}
        annotations = {key: str(value) for key, value in wanted.items() if value is not None}
        self.patch(kinds.POD, pod, {"metadata": {"annotations": annotations}})

    def eventually(self, check: Callable[[], T | None], what: str = "", timeout: float = 60) -> T:
        """Poll until `check` returns something true. A failed assertion or lookup is "not yet"."""
        __tracebackhide__ = True
        deadline, pause = time.monotonic() + timeout, 0.02
        while True:
            cause = None
            try:
                if result := check():
                    return result
            except _NOT_YET as error:
                cause = error
            if time.monotonic() > deadline:
                last = f"raised {cause!r}" if cause else f"returned {result!r}"
                raise AssertionError(
                    f"Waited {timeout:g} s for {what or 'a condition'}; the last check {last}\n"
                    + self.describe()
                ) from cause
            time.sleep(pause)
            pause = min(pause * 1.4, 0.25)

    def wait_for(
        self,
        kind: KindName,
        name: str,
        check: Callable[[Obj], object] = lambda _: True,
        timeout: float = 60,
    ) -> Obj:
        """Wait until the object exists and passes `check`, and return it."""
        __tracebackhide__ = True

        def passing() -> Obj | None:
            found = self.get(kind, name)
            return found if found and check(found) else None

        try:
            return self.eventually(passing, f"{self.resource(kind).kind} {name}", timeout)
        except AssertionError as error:
            found = self.get(kind, name)
            if found:
                found["metadata"].pop("managedFields", None)
            error.add_note(f"It is now:\n{yaml.safe_dump(found)}" if found else "It is absent.")
            raise

    def wait_for_condition(
        self, kind: KindName, name: str, condition_type: str, status: str = "True"
    ) -> Obj:
        """Wait until a condition has that status, and return the condition."""
        __tracebackhide__ = True
        found = self.wait_for(
            kind, name, lambda o: condition(o, condition_type)["status"] == status
        )
        return condition(found, condition_type)

    def wait_gone(self, kind: KindName, name: str, timeout: float = 60) -> None:
        __tracebackhide__ = True
        self.eventually(lambda: self.get(kind, name) is None, f"{name} to be gone", timeout)

    def wait_for_pods(
        self, count: int, selector: str | None = None, timeout: float = 60
    ) -> builtins.list[Obj]:
        """Wait until there are exactly `count` pods, all Ready, and return them by name."""
        __tracebackhide__ = True
        pods: builtins.list[Obj] = []

        def settled() -> bool:
            pods[:] = self.list(kinds.POD, selector)
            return len(pods) == count and all(map(is_ready, pods))

        self.eventually(settled, f"exactly {count} pods, all Ready", timeout)
        return pods

    def describe(self) -> str:
        """The namespace's workloads, pods and warnings, a line each."""
        lines = [f"In namespace {self.namespace}:"]
        try:
            for kind in _DESCRIBED:
                lines += [_summary(obj) for obj in self.list(kind)[:30]]
            warnings = [event for event in self.list(kinds.EVENT) if event.get("type") == "Warning"]
            lines += [
                f"Event on {event['involvedObject'].get('name')}: {event.get('message')}"
                for event in warnings[-10:]
            ]
        except (ApiError, ValueError) as error:
            lines.append(f"cannot look: {error}")
        return "\n  ".join(lines)

    def resource(self, kind: KindName) -> Kind:
        """The kind of that name, in the version that the cluster prefers."""
        if isinstance(kind, Kind):
            return kind
        if kind.lower() not in self._kinds:
            self._discover()
        found = self._kinds.get(kind.lower())
        if not found:
            raise ValueError(f"the cluster serves no kind {kind!r}")
        if found[0].group and len({resource.group for resource in found}) > 1:
            choices = sorted({str(resource) for resource in found})
            raise ValueError(f"{kind!r} is ambiguous; use one of {', '.join(choices)}")
        return found[0]

    def _place(self, manifest: Obj) -> tuple[Kind, Obj]:
        group, _, version = manifest["apiVersion"].rpartition("/")
        known = self.resource(f"{manifest['kind']}.{group}")
        resource = known.at(version)
        metadata = dict(manifest["metadata"])
        # Samples name "default", which tests would share.
        if resource.namespaced and metadata.get("namespace", "default") == "default":
            metadata["namespace"] = self.namespace
        return resource, {**manifest, "metadata": metadata}

    def _discover(self) -> None:
        self._kinds.clear()
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, accept=_DISCOVERY)["items"]:
                for version in group["versions"]:
                    for entry in version.get("resources", []):
                        self._learn(group["metadata"].get("name", ""), version["version"], entry)

    def _learn(self, group: str, version: str, entry: Obj) -> None:
        kind = entry.get("responseKind", {}).get("kind", "")
        resource = Kind(group, entry["resource"], kind, (version,), entry["scope"] == "Namespaced")
        # A name means the stored version of Grove's kinds, though the server prefers v1beta1.
        if any(str(ours) == str(resource) and version != ours.version for ours in kinds.GROVE):
            return
        for name in {kind.lower(), resource.plural, *entry.get("shortNames", [])}:
            for spelling in (name, f"{name}.{group}"):
                self._kinds.setdefault(spelling, []).append(resource)


def _summary(obj: Obj) -> str:
    status = obj.get("status", {})
    words = [obj["kind"], obj["metadata"]["name"], status.get("phase")]
    words.append(obj["spec"].get("nodeName"))
    if "deletionTimestamp" in obj["metadata"]:
        words.append("Terminating")
    words += [f"{key}={value}" for key, value in status.items() if key.lower().endswith("replicas")]
    for found in status.get("conditions") or []:
        words.append(f"{found['type']}={found['status']}")
        if found["status"] != "True":
            words.append(f"({found.get('message') or found.get('reason')})")
    return " ".join(filter(None, words))
