"""The sandbox for code that is not asynchronous, such as tests."""

import functools
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from grove_backends.kube.background import BackgroundLoop
from grove_backends.sandbox.cluster import Sandbox
from grove_backends.sandbox.options import Options

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(
    method: Callable[Concatenate[Sandbox, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["BlockingSandbox", P], R]:
    @functools.wraps(method)
    def call(self: "BlockingSandbox", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._loop.run(method(self._sandbox, *args, **kwargs))

    return call


class BlockingSandbox:
    """`with BlockingSandbox(Options(...)) as sandbox`. The kubelet runs in a background thread."""

    kubeconfig: Path
    operator_kubeconfig: Path
    kubectl: Path
    directory: Path

    def __init__(self, options: Options | None = None) -> None:
        self._sandbox = Sandbox(options)
        self.options = self._sandbox.options

    def __enter__(self) -> Self:
        self._loop = BackgroundLoop()
        try:
            sandbox = self._loop.run(self._sandbox.__aenter__())
        except BaseException:
            self._loop.close()
            raise
        self.kubeconfig = sandbox.kubeconfig
        self.operator_kubeconfig = sandbox.operator_kubeconfig
        self.kubectl = sandbox.kubectl
        self.directory = sandbox.control_plane.directory
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.run(self._sandbox.__aexit__())
        self._loop.close()

    add_node = _blocking(Sandbox.add_node)
    remove_node = _blocking(Sandbox.remove_node)
    cordon = _blocking(Sandbox.cordon)
    uncordon = _blocking(Sandbox.uncordon)
    fail_node = _blocking(Sandbox.fail_node)
    recover_node = _blocking(Sandbox.recover_node)
    stop_api_server = _blocking(Sandbox.stop_api_server)
    start_api_server = _blocking(Sandbox.start_api_server)
    restart_api_server = _blocking(Sandbox.restart_api_server)
    install_crds = _blocking(Sandbox.install_crds)
    add_local_queue = _blocking(Sandbox.add_local_queue)
    service_account_kubeconfig = _blocking(Sandbox.service_account_kubeconfig)
