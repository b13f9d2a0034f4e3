"""The validating webhook. kopf routes each AdmissionReview to a handler and builds the response.

kopf has admission handlers only, so it watches nothing. The HTTPS server is ours, plugged in as
`settings.admission.server`, because kopf's own refuses a review of over 1 MiB.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

import kopf
import orjson
from aiohttp import web

from grove_backends.kube.client import Client
from grove_backends.objects.kinds import Kind
from grove_backends.operator import pacing
from grove_backends.operator.config import Webhook
from grove_backends.operator.review import Reviewer
from grove_backends.operator.serving import Certificate, listening
from grove_backends.operator.tasks import race
from grove_backends.operator.threads import NO_PLUGINS, NeedsPlugins, Threads, calling

log = logging.getLogger(__name__)

T = TypeVar("T")

# A review holds the old and the new object, each of up to 3 MiB.
_MAX_REVIEW_BYTES = 8 * 2**20
# The API server waits no longer than this for a webhook.
_SHUTDOWN_TIMEOUT = 30


class WebhookServer:
    """`async with` takes the port, and raises OSError if it or the certificate cannot be had."""

    def __init__(self, config: Webhook, address: str | None) -> None:
        self.ready = asyncio.Event()
        self._config, self._address = config, address
        self._cleanup = AsyncExitStack()

    async def __aenter__(self) -> "WebhookServer":
        self._certificate = Certificate(self._config.cert_file, self._config.key_file)
        app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
        app.router.add_post("/{path:.*}", self._answer)
        listener = listening(
            app,
            self._address,
            self._config.port,
            tls=self._certificate.context,
            reuse_port=True,
            shutdown_timeout=_SHUTDOWN_TIMEOUT,
        )
        await self._cleanup.enter_async_context(listener)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    async def serve(self, review: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        """A `kopf.WebhookServerProtocol`. kopf calls it once it has discovered our kinds."""
        self._review = review
        self.ready.set()
        log.info("serving the webhook with the certificate in %s", self._config.cert_file)
        yield kopf.WebhookClientConfig()  # The chart registers the webhook, not kopf.
        await self._certificate.follow()

    async def _answer(self, request: web.Request) -> web.Response:
        if not self.ready.is_set():
            raise web.HTTPServiceUnavailable(text="the webhook is starting\n")
        body = await request.read()
        try:
            review = orjson.loads(body)
            asked = review["request"]
            # The API server sends one version, whichever the client wrote.
            if written := asked.get("requestKind"):
                asked["object"]["apiVersion"] = f"{written['group']}/{written['version']}"
            # kopf keeps a memo for each UID until it sees the deletion, which it never would.
            asked["object"]["metadata"].pop("uid", None)
            answer: Any = await self._review(review)
        except Exception:  # Never a handler's: kopf turns those into a response.
            raise web.HTTPBadRequest(text="not an AdmissionReview of one of our kinds\n") from None
        if status := answer["response"].get("status"):
            status["reason"] = "BadRequest"
        return web.json_response(answer)


async def run_admission(
    server: WebhookServer, reviewer: Reviewer, client: Client, restore_signals: Callable[[], None]
) -> None:
    """Runs until cancelled. kopf takes SIGTERM and SIGINT, so `restore_signals` is called."""
    registry, threads = kopf.OperatorRegistry(), Threads()
    for kind in reviewer.kinds:
        _register(registry, reviewer, threads, kind)

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=client.server, aiohttp_session=client.new_session())

    settings = kopf.OperatorSettings()
    settings.admission.server = server.serve
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    # kopf would log each refusal as an error, and a refusal may quote a user's spec.
    logging.getLogger("kopf.objects").setLevel(logging.CRITICAL)

    # kopf would name itself after the user, and a container's UID has no name.
    identity: Any = "grove-backends"
    tasks = await kopf.spawn_tasks(
        registry=registry, settings=settings, standalone=True, clusterwide=True, identity=identity
    )
    restore_signals()
    await race(*tasks)


def _register(
    registry: kopf.OperatorRegistry, reviewer: Reviewer, threads: Threads, kind: Kind
) -> None:
    @kopf.on.validate(kind.group, kind.version, kind.plural, id=kind.plural, registry=registry)
    async def validate(body: kopf.Body, warnings: list[str], old: Any = None, **_: Any) -> None:
        review = partial(reviewer.review, kind, dict(body), dict(old) if old else None)
        try:
            async with asyncio.timeout(pacing.REVIEW_TIMEOUT):
                refusal, notes = await _off_the_loop(threads, body.metadata.namespace or "", review)
        except TimeoutError:
            # The reconciler checks again, and a slow backend must not keep a set from being edited.
            log.warning("the review of %s %s took too long", kind.plural, body.metadata.name)
            refusal, notes = None, ["grove-backends could not check this object in time"]
        warnings.extend(notes)
        if refusal:
            raise kopf.AdmissionError(refusal, code=400)


async def _off_the_loop(threads: Threads, namespace: str, review: Callable[[], T]) -> T:
    plugins = NO_PLUGINS
    while True:
        try:
            with calling(plugins):
                return await threads.run(namespace, review, large=True)
        except NeedsPlugins as needed:
            plugins = needed.plugins
