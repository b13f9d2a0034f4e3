"""Requests to the API server, as plain JSON.

Generated models cost several times more CPU than the request itself, so none is built.
"""

import asyncio
import builtins
import itertools
import os
import random
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Self
from urllib.parse import urlencode

import aiohttp
import orjson
import tenacity
from multidict import CIMultiDict
from yarl import URL

from grove_backends.kube.clock import ServerClock
from grove_backends.kube.credentials import ConfigError, Credentials
from grove_backends.kube.envelope import metadata_text
from grove_backends.kube.kind import Kind, Obj, group_path
from grove_backends.kube.limiter import AdaptiveLimiter

__all__ = ["ApiError", "Client", "ConfigError", "WriteFenced"]

Params = Mapping[str, str | None]

_JSON = "application/json"
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_PAGE_SIZE = 500
# Decoded, a page can take twenty times as much.
_PAGE_BYTES = 6 << 20
# The event loop needs a few turns to send a request.
_SECONDS_TO_SEND = 0.001
_LONGEST_LINE = 1 << 20
_ATTEMPTS = 4
_LONGEST_WAIT = 10.0
# Less than the time between a lease's renew deadline and its expiry: a write that passed
# `may_write` cannot sit in a handshake until another leader has taken over.
_CONNECT_SECONDS = 4.0
_TO_CONNECT = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
# aiohttp uses its idle connections in turn, so none would ever time out: the pool, and each
# connection's buffers, would stay as large as the worst burst left them.
_REQUESTS_TO_RETIRE_A_CONNECTION = 100
_NO_ANSWER = (aiohttp.ClientError, OSError)


class ApiError(Exception):
    """A failed request. Status 0 means that no answer came, so a write may have taken effect."""

    def __init__(self, status: int, reason: str, message: str, retry_after: float = 0.0) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.status} {self.reason}: {self.message}" if self.status else self.message


class WriteFenced(Exception):
    """A write was not sent, because `Client.may_write` said no."""


class _TooLong(Exception):
    """A reply was longer than its request's `most_bytes`."""


class Client:
    def __init__(self, credentials: Credentials, max_in_flight: int) -> None:
        self.server = credentials.server
        self.namespace = credentials.namespace
        self.own_namespace = credentials.own_namespace
        self.max_in_flight = max_in_flight
        self.may_write: Callable[[], bool] = lambda: True
        self.may_write_to: Callable[[str], bool] = lambda _path: True
        self.on_request: Callable[[str, str, int, float], None] = lambda *_: None
        # Whose share of `max_in_flight` a request for this path takes, if anyone's.
        self.holder_of: Callable[[str], str | None] = lambda _: None
        self.clock = ServerClock()
        self._credentials = credentials
        self._limiter = AdaptiveLimiter(max_in_flight)
        self._requests = itertools.count(1)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=["Accept-Encoding"],
            proxy=credentials.proxy,
        )

    @classmethod
    async def connect(
        cls,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        *,
        max_in_flight: int = 32,
    ) -> Self:
        """Raises ConfigError if no usable cluster is configured. Sends no request."""
        return cls(await Credentials.load(kubeconfig, context), max_in_flight)

    def new_session(self) -> aiohttp.ClientSession:
        """A session with these credentials, for a library that reads the API by itself."""
        credentials = self._credentials

        class Request(aiohttp.ClientRequest):
            def __init__(self, *args: Any, **options: Any) -> None:
                options.update(ssl=credentials.tls, server_hostname=credentials.tls_name)
                super().__init__(*args, **options)

        async def authorize(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            request.headers.update(await self._headers(_JSON))
            reply = await send(request)
            if reply.status == 401:
                credentials.rejected(request.headers.get("Authorization"), request.ssl)
            return reply

        return aiohttp.ClientSession(
            request_class=Request, proxy=credentials.proxy, middlewares=(authorize,)
        )

    async def close(self) -> None:
        await self._credentials.close()
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def get(
        self,
        kind: Kind,
        namespace: str | None,
        name: str,
        *,
        metadata_only: bool = False,
        not_before: str | None = None,
    ) -> Obj | None:
        """With `not_before`, a resource version, the API server may answer from its own cache."""
        params = {"resourceVersion": not_before}
        path, accept = kind.path(namespace, name), _METADATA.format("") if metadata_only else _JSON
        try:
            return await self.request("GET", path, params=params, accept=accept, plural=kind.plural)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list(
        self,
        kind: Kind,
        namespace: str | None = None,
        *,
        label_selector: str | None = None,
        field_selector: str | None = None,
    ) -> builtins.list[Obj]:
        selectors = {"labelSelector": label_selector, "fieldSelector": field_selector}
        return [
            item async for page in self.pages(kind, namespace, selectors) for item in page["items"]
        ]

    async def pages(
        self,
        kind: Kind,
        namespace: str | None,
        selectors: Params,
        *,
        metadata_only: bool = False,
        ahead: bool = False,
    ) -> AsyncGenerator[Obj, None]:
        """The pages of one consistent list. Large objects make for shorter pages.

        With `ahead`, the server prepares the next page while this one is decoded and used.
        """
        size, identity = _PAGE_SIZE, {"apiVersion": kind.api_version(), "kind": kind.kind}

        async def fetch(token: str | None) -> Obj:
            nonlocal size
            while True:
                try:
                    reply = await self.request(
                        "GET",
                        kind.path(namespace),
                        params={**selectors, "continue": token, "limit": str(size)},
                        accept=_METADATA.format("List") if metadata_only else _JSON,
                        plural=kind.plural,
                        verb="list",
                        timeout=65,
                        most_bytes=_PAGE_BYTES if size > 1 else None,
                        decode=self._envelope,
                    )
                except _TooLong:
                    size = max(1, size // 8)
                    continue
                if len(reply["text"]) < _PAGE_BYTES // 4:
                    size = min(_PAGE_SIZE, 2 * size)
                return reply

        token, coming = None, None
        try:
            while True:
                reply = await (coming or fetch(token))
                token, coming = reply["metadata"].get("continue"), None
                if token and ahead:
                    coming = asyncio.create_task(fetch(token))
                    await asyncio.sleep(_SECONDS_TO_SEND)
                # Decoded only now, so that several lists never hold a decoded page each.
                page = self._decode(reply.pop("text"))
                page["items"] = page.get("items") or []
                for item in page["items"]:
                    item.update(identity)
                yield page
                if not token:
                    return
        finally:
            if coming:
                coming.cancel()
                await asyncio.gather(coming, return_exceptions=True)

    async def create(
        self, kind: Kind, body: Obj, *, dry_run: bool = False, strict: bool = False
    ) -> Obj:
        metadata = body.get("metadata", {})
        return await self.request(
            "POST",
            kind.path(metadata.get("namespace") or self.namespace),
            body=body,
            params={
                "dryRun": "All" if dry_run else None,
                # The default, Warn, costs the server a strict decode for unread warnings.
                "fieldValidation": "Strict" if strict else "Ignore",
            },
            plural=kind.plural,
            repeatable="name" in metadata,
        )

    async def patch(
        self,
        kind: Kind,
        namespace: str | None,
        name: str,
        patch: Obj | builtins.list[Obj],
        *,
        subresource: str | None = None,
        dry_run: bool = False,
    ) -> Obj:
        """A merge patch for a dict, a JSON patch for a list."""
        merge = isinstance(patch, dict)
        return await self.request(
            "PATCH",
            kind.path(namespace, name, subresource),
            body=patch,
            params={"fieldValidation": "Ignore", "dryRun": "All" if dry_run else None},
            content_type=f"application/{'merge' if merge else 'json'}-patch+json",
            plural=kind.plural,
            repeatable=merge,
        )

    async def replace(self, kind: Kind, body: Obj, *, subresource: str | None = None) -> Obj:
        metadata = body["metadata"]
        path = kind.path(metadata.get("namespace") or self.namespace, metadata["name"], subresource)
        return await self.request("PUT", path, body=body, plural=kind.plural)

    async def delete(
        self,
        kind: Kind,
        namespace: str | None,
        name: str,
        *,
        uid: str,
        resource_version: str | None = None,
        grace_seconds: int | None = None,
        dry_run: bool = False,
    ) -> Obj | None:
        """The object if it lingers; None if it is gone, or its name has passed to another."""
        options = {
            "propagationPolicy": "Background",
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
            "gracePeriodSeconds": grace_seconds,
            # With a body, the API server ignores the query's options.
            **({"dryRun": ["All"]} if dry_run else {}),
        }
        try:
            reply = await self.request(
                "DELETE", kind.path(namespace, name), body=options, plural=kind.plural
            )
        except ApiError as error:
            if error.status == 404 or (error.status == 409 and "UID in" in error.message):
                return None
            raise
        return reply if _lingers(reply) else None

    async def served(self, group: str, version: str) -> set[str]:
        """The plurals that the server offers in one version of a group."""
        try:
            found = await self.request("GET", group_path(group, version))
        except ApiError as error:
            if error.status == 404:
                return set()
            raise
        return {entry["name"] for entry in found["resources"] if "/" not in entry["name"]}

    async def request(
        self,
        method: str,
        path: str,
        *,
        body: Any = None,
        params: Params | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
        timeout: float = 30.0,
        plural: str = "",
        verb: str | None = None,
        repeatable: bool = True,
        direct: bool = False,
        most_bytes: int | None = None,
        decode: Callable[[bytes], Obj] | None = None,
    ) -> Obj:
        """Any request, tried again a few times after a transient error.

        One that is not `repeatable` is sent again only if the server certainly did not act.
        A `direct` one is sent once, ahead of the queue and regardless of `may_write`.
        A reply that is accepted as `text/plain` is discarded.
        `plural` and `verb` are only reported to `on_request`.
        """
        url = self._url(path, params)
        data = None if body is None else orjson.dumps(body)
        fenced, holder = method != "GET" and not direct, self.holder_of(path)

        async def send() -> Obj:
            headers, tls = await self._headers(accept), self._credentials.tls
            if data is not None:
                headers["Content-Type"] = content_type
            started = time.monotonic()
            try:
                async with (
                    asyncio.timeout(timeout),
                    self._open(method, url, headers, data, fenced) as reply,
                ):
                    content = await _read(reply, most_bytes)
            except _NO_ANSWER as error:
                self.on_request(verb or _VERBS[method], plural, 0, time.monotonic() - started)
                raise self._no_answer(error) from error
            self.on_request(
                verb or _VERBS[method], plural, reply.status, time.monotonic() - started
            )
            self.clock.correct(reply.headers.get("Date"), started)
            self._limiter.weigh(holder, len(content))
            if reply.status < 500 and reply.status != 429:
                self._limiter.succeeded()
            if reply.status >= 300:
                raise self._refusal(reply, content, headers, tls, started)
            return {} if accept == "text/plain" else (decode or self._decode)(content)

        async def send_when_admitted() -> Obj:
            await self._limiter.acquire(holder, len(data or b""))
            try:
                return await send()
            finally:
                self._limiter.release(holder)

        if direct:
            return await send()
        try:
            return await send_when_admitted()
        except ApiError as error:
            if not _is_transient(error, repeatable):
                raise
            await asyncio.sleep(_pause(error, 1))
        return await _retry(send_when_admitted, repeatable)

    async def watch(
        self,
        kind: Kind,
        namespace: str | None,
        selectors: Params,
        *,
        since: int,
        seconds: int,
        metadata_only: bool = False,
    ) -> AsyncGenerator[builtins.list[Obj], None]:
        """Batches of events, until the server ends the watch after about `seconds`.

        A watch that outlives its term has gone silent, and raises like any other fault.
        """
        params = {
            **selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(since),
            "timeoutSeconds": str(seconds),
        }
        url = self._url(kind.path(namespace), params)
        headers = await self._headers(_METADATA.format("") if metadata_only else _JSON)
        tls = self._credentials.tls
        started = time.monotonic()
        term = aiohttp.ClientTimeout(total=seconds * 1.25 + 1, sock_connect=_CONNECT_SECONDS)
        try:
            async with self._open("GET", url, headers, timeout=term) as reply:
                self.on_request("watch", kind.plural, reply.status, time.monotonic() - started)
                if reply.status >= 300:
                    raise self._refusal(reply, await reply.read(), headers, tls, started)
                partial = b""
                while chunk := await reply.content.readany():
                    *lines, partial = (partial + chunk).split(b"\n")
                    if lines:
                        yield [self._decode(line) for line in lines]
        except _NO_ANSWER as error:
            raise self._no_answer(error) from error

    async def lines(self, path: str, params: Params) -> AsyncGenerator[bytes, None]:
        """Of a reply that may go on for ever, as a log does. A very long one comes in parts."""
        headers, tls, started = await self._headers("*/*"), self._credentials.tls, time.monotonic()
        try:
            async with self._open("GET", self._url(path, params), headers) as reply:
                if reply.status >= 300:
                    raise self._refusal(reply, await reply.read(), headers, tls, started)
                partial = b""
                while chunk := await reply.content.readany():
                    *lines, partial = (partial + chunk).split(b"\n")
                    if len(partial) > _LONGEST_LINE:
                        lines, partial = [*lines, partial], b""
                    for line in lines:
                        yield line
                if partial:
                    yield partial
        except _NO_ANSWER as error:
            raise self._no_answer(error) from error

    def _url(self, path: str, params: Params | None) -> URL:
        query = urlencode([pair for pair in params.items() if pair[1]]) if params else ""
        return URL(f"{self.server}{path}?{query}" if query else self.server + path, encoded=True)

    async def _headers(self, accept: str) -> CIMultiDict[str]:
        if self._credentials.stale:
            await self._credentials.refresh()
        headers = CIMultiDict(self._credentials.impersonation)
        headers["Accept"], headers["User-Agent"] = accept, "grove-backends"
        if self._credentials.authorization:
            headers["Authorization"] = self._credentials.authorization
        if next(self._requests) % _REQUESTS_TO_RETIRE_A_CONNECTION == 0:
            headers["Connection"] = "close"
        return headers

    def _open(
        self,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        data: bytes | None = None,
        fenced: bool = False,
        timeout: aiohttp.ClientTimeout = _TO_CONNECT,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.request(
            method,
            url,
            headers=headers,
            data=data,
            timeout=timeout,
            allow_redirects=False,
            ssl=self._credentials.tls,
            server_hostname=self._credentials.tls_name,
            middlewares=(self._fence,) if fenced else (),
        )

    async def _fence(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """A middleware, as aiohttp itself resends a PUT or DELETE whose connection broke."""
        if not (self.may_write() and self.may_write_to(request.url.path)):
            raise WriteFenced(f"{request.method} {request.url.path}")
        return await send(request)

    def _refusal(
        self,
        reply: aiohttp.ClientResponse,
        content: bytes,
        sent: CIMultiDict[str],
        tls: object,
        sent_at: float,
    ) -> ApiError:
        if reply.status == 401:
            self._credentials.rejected(sent.get("Authorization"), tls)
        elif reply.status == 429:
            self._limiter.throttled(sent_at)
        reason, message = reply.reason or "", content[:300].decode(errors="replace").strip()
        try:
            status = orjson.loads(content)
            reason, message = status.get("reason") or reason, status.get("message") or message
        except (orjson.JSONDecodeError, AttributeError):
            pass  # A proxy's page, or the plain text of an unknown path.
        wait = reply.headers.get("Retry-After", "")
        return ApiError(reply.status, reason, message, int(wait) if wait.isdecimal() else 0)

    def _decode(self, content: bytes) -> Obj:
        try:
            answer: Obj = orjson.loads(content)
        except orjson.JSONDecodeError as error:
            raise ApiError(0, "NoAnswer", f"{self.server} answered, but not in JSON") from error
        return answer

    def _envelope(self, page: bytes) -> Obj:
        """A page's `metadata` and its `text`."""
        found = metadata_text(page)
        metadata = self._decode(found) if found else self._decode(page)["metadata"]
        return {"metadata": metadata, "text": page}

    def _no_answer(self, error: Exception) -> ApiError:
        cause = "timed out" if isinstance(error, TimeoutError) else str(error) or repr(error)
        if isinstance(error, aiohttp.ClientHttpProxyError):  # Its text has the proxy's password.
            cause = f"the proxy answered {error.status} {error.message}"
        cause = re.sub(r" ssl:<[^>]*>", "", cause)
        return ApiError(0, "NoAnswer", f"no answer from {self.server}: {cause}")


async def _read(reply: aiohttp.ClientResponse, most_bytes: int | None) -> bytes:
    if most_bytes is None:
        return await reply.read()
    try:
        await reply.content.readexactly(most_bytes + 1)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
    raise _TooLong


def _lingers(deleted: Obj) -> bool:
    metadata = deleted.get("metadata", {})
    return "deletionTimestamp" in metadata and bool(
        metadata.get("deletionGracePeriodSeconds")
        or metadata.get("finalizers")
        or deleted.get("kind") == "Namespace"
    )


def _is_transient(error: BaseException, repeatable: bool) -> bool:
    if not isinstance(error, ApiError):
        return False
    return error.status in (401, 429) or (repeatable and (error.status == 0 or error.status >= 500))


def _pause(error: BaseException | None, failures: int) -> float:
    asked = error.retry_after if isinstance(error, ApiError) else 0.0
    return min(asked, _LONGEST_WAIT) + random.uniform(0.5, 1) * 0.05 * 3.0 ** (failures - 1)


async def _retry(send: Callable[[], Awaitable[Obj]], repeatable: bool) -> Obj:
    """Every attempt but the first, which is spared tenacity's bookkeeping."""
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(lambda error: _is_transient(error, repeatable)),
        wait=lambda state: _pause(
            state.outcome.exception() if state.outcome else None, state.attempt_number + 1
        ),
        stop=tenacity.stop_after_attempt(_ATTEMPTS - 1),
        reraise=True,
    )
    return await retrying(send)
