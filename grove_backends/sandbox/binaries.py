"""Finds the control plane's programs, downloading them once if need be."""

import asyncio
import fcntl
import os
from pathlib import Path

from grove_backends.sandbox.errors import SandboxError

KUBERNETES_VERSION = "1.34.3"
_ETCD_VERSION = "3.4.16"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
_BY_HAND = f"set KUBEBUILDER_ASSETS to a folder that holds {', '.join(_PROGRAMS)}"


async def find_binaries() -> dict[str, Path]:
    """Each program from KUBEBUILDER_ASSETS if it is there, else from the cache.

    envtest's folders have no scheduler or controller manager, so the two sources may be mixed.
    """
    found: dict[str, Path] = {}
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        folder = Path(assets).absolute()
        found = {name: folder / name for name in _PROGRAMS if os.access(folder / name, os.X_OK)}
        if not found:
            raise SandboxError(f"no Kubernetes programs in {assets}; unset it, or {_BY_HAND}")
    if len(found) < len(_PROGRAMS):
        try:
            folder = await _filled_cache() / "bin"
        except OSError as error:
            raise SandboxError(f"cannot use the cache: {error}; set XDG_CACHE_HOME") from error
        found = {name: folder / name for name in _PROGRAMS} | found
    return found


async def _filled_cache() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "grove-backends"
    prefix = cache.absolute() / f"kubernetes-{KUBERNETES_VERSION}-etcd-{_ETCD_VERSION}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        while not _try_lock(lock.fileno()):
            await asyncio.sleep(0.2)
        if not complete.exists():
            await _download(prefix)
            complete.touch()
    return prefix


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _download(prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise SandboxError(
            f"the sandbox extra is missing; pip install 'grove-backends[sandbox]', or {_BY_HAND}"
        ) from None
    specs = [
        f"kubernetes-server =={KUBERNETES_VERSION}",
        f"kubernetes-client =={KUBERNETES_VERSION}",
        f"etcd =={_ETCD_VERSION}",
    ]
    try:
        records = await rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's exceptions share no base class.
        raise SandboxError(
            f"cannot download Kubernetes {KUBERNETES_VERSION} from conda-forge: {error}\n"
            f"Check the network, or {_BY_HAND}"
        ) from error
