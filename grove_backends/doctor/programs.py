"""A container of a Deployment or a static pod: its release, flags and mounted files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from grove_backends.api.types import Obj
from grove_backends.doctor.documents import by_name, dig, entries, is_true, words

_VERSION = re.compile(r"(\d{1,4})\.(\d{1,4})(\.\d{1,4})?")
_CONFIG_FLAGS = ("config", "scheduler-conf")


@dataclass(frozen=True)
class Program:
    holder: Obj
    pod_spec: Obj
    container: Obj

    def __str__(self) -> str:
        return f"{self.holder['kind']} {self.namespace}/{self.holder['metadata']['name']}"

    @property
    def namespace(self) -> str:
        return str(self.holder["metadata"]["namespace"])

    @property
    def image(self) -> str:
        return str(self.container.get("image", ""))

    @property
    def name(self) -> str:
        """The last part of the image's name, which a mirror keeps."""
        return self._name_and_tag[0]

    @property
    def version(self) -> str | None:
        found = _VERSION.search(self._name_and_tag[2])
        return found[0] if found else None

    @property
    def release(self) -> tuple[int, int] | None:
        found = _VERSION.search(self._name_and_tag[2])
        return (int(found[1]), int(found[2])) if found else None

    @property
    def _name_and_tag(self) -> tuple[str, str, str]:
        return self.image.partition("@")[0].rpartition("/")[2].partition(":")

    @property
    def is_down(self) -> bool:
        status = self.holder.get("status") or {}
        unready = "observedGeneration" in status and not status.get("readyReplicas")
        stopped = self.holder["spec"].get("replicas") == 0
        return self.holder["kind"] == "Deployment" and (stopped or unready)

    def flags(self, name: str) -> list[str]:
        """Each value that the flag is given. A bare flag is "true"."""
        given = [*words(self.container, "command"), *words(self.container, "args")]
        # A shell's command is one argument.
        parts = [part.strip("'\"") for argument in given for part in argument.split()]
        values = []
        for part, following in zip(parts, [*parts[1:], "-"], strict=False):
            flag, equals, value = part.partition("=")
            if flag in (f"--{name}", f"-{name}"):
                bare = "true" if following.startswith("-") else following
                values.append(value.strip("'\"") if equals else bare)
        return values

    def flag(self, name: str) -> str | None:
        return next(reversed(self.flags(name)), None)

    def gate(self, name: str) -> bool | None:
        """None if the feature gate is left at its default."""
        pairs = (p.partition("=") for flag in self.flags("feature-gates") for p in flag.split(","))
        return {key.removeprefix("kube:"): is_true(value) for key, _, value in pairs}.get(name)

    @property
    def config_path(self) -> str | None:
        return next(filter(None, map(self.flag, _CONFIG_FLAGS)), None)

    @property
    def config_source(self) -> tuple[str, str] | None:
        """The ConfigMap and key that are mounted at `config_path`."""
        path = PurePosixPath(self.config_path or "")
        mounts = entries(self.container, "volumeMounts")
        holding = [mount for mount in mounts if path.is_relative_to(mount["mountPath"])]
        if not holding:
            return None
        mount = max(holding, key=lambda mount: len(mount["mountPath"]))
        inside = str(mount.get("subPath", "") / path.relative_to(mount["mountPath"]))
        source = dig(by_name(entries(self.pod_spec, "volumes")), mount["name"], "configMap")
        if not source:
            return None
        keys = {item["path"]: item["key"] for item in entries(source, "items")}
        return source["name"], keys.get(inside, inside)


def programs_of(holder: Obj) -> Iterator[Program]:
    """Those that may have to do with scheduling. No other's ConfigMap is ever read."""
    pod_spec = dig(holder, "spec", "template", "spec") or holder["spec"]
    for container in entries(pod_spec, "containers"):
        program = Program(holder, pod_spec, container)
        names = " ".join([program.name, container["name"], *words(container, "command")[:1]])
        if holder["kind"] == "Pod" or re.search("schedul|kueue|yunikorn", names):
            yield program
