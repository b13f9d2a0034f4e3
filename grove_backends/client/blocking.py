"""The client for code that is not asynchronous. It also works in a notebook, whose loop is busy."""

import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import closing, suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from grove_backends.api.podcliqueset import PodCliqueSet
from grove_backends.client.asynchronous import AsyncClient
from grove_backends.client.checking import File
from grove_backends.client.following import Progress
from grove_backends.client.logs import LogLine
from grove_backends.kube.background import BackgroundLoop

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["Client", P], R]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._open_loop().run(method(self._client, *args, **kwargs))

    return call


class Client:
    """The sets of one namespace: `with Client() as cluster`. It has the methods of AsyncClient."""

    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: File | None = None,
        context: str | None = None,
        config: File | None = None,
    ) -> None:
        self._client = AsyncClient(namespace, kubeconfig=kubeconfig, context=context, config=config)
        self._loop: BackgroundLoop | None = BackgroundLoop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if loop := self._loop:
            self._loop = None
            loop.run(self._client.close())
            loop.close()

    submit = _blocking(AsyncClient.submit)
    get = _blocking(AsyncClient.get)
    scale = _blocking(AsyncClient.scale)
    suspend = _blocking(AsyncClient.suspend)
    resume = _blocking(AsyncClient.resume)
    switch = _blocking(AsyncClient.switch)
    delete = _blocking(AsyncClient.delete)

    def wait(
        self,
        name: str,
        *,
        timeout: float | None = None,
        progress: Callable[[Progress], object] | None = None,
    ) -> PodCliqueSet:
        """As `AsyncClient.wait`. `progress` is called in this thread, so it may use the client."""
        with closing(self._iterate(self._client._changes(name, timeout))) as changes:
            for change, result in changes:
                if progress:
                    progress(change)
                if result:
                    return result
        raise AssertionError("the changes end with a result or an error")

    def logs(
        self,
        name: str,
        *,
        clique: str | None = None,
        container: str | None = None,
        follow: bool = True,
    ) -> Generator[LogLine, None, None]:
        """As `AsyncClient.logs`."""
        lines = self._client.logs(name, clique=clique, container=container, follow=follow)
        return self._iterate(lines)

    def _open_loop(self) -> BackgroundLoop:
        if self._loop is None:
            raise RuntimeError("this client is closed; make another")
        return self._loop

    def _iterate(self, items: AsyncGenerator[R, None]) -> Generator[R, None, None]:
        async def take() -> list[R]:
            async for item in items:
                return [item]
            return []

        try:
            while taken := self._open_loop().run(take()):
                yield taken[0]
        finally:
            # After Ctrl-C it is still running, and ends by being cancelled.
            if self._loop:
                with suppress(RuntimeError):
                    self._loop.run(items.aclose())
