"""The simulated kubelet's one endpoint: a container's log, which is an annotation of its pod."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from grove_backends.sandbox.kubelet import Kubelet
from grove_backends.sandbox.pod_status import LOG

_LOOK_SECONDS = 0.1


@asynccontextmanager
async def serving_logs(kubelet: Kubelet, certificate: Path) -> AsyncIterator[int]:
    """Yields the port, on loopback. The API server does not check whose certificate it is."""

    async def log(request: web.Request) -> web.StreamResponse:
        place = request.match_info["namespace"], request.match_info["pod"]
        if (first := kubelet.pod(*place)) is None:
            raise web.HTTPNotFound(text="the simulated kubelet has not seen this pod")
        reply, sent = web.StreamResponse(), 0
        await reply.prepare(request)
        with suppress(ConnectionError):
            while (pod := kubelet.pod(*place)) and pod["metadata"]["uid"] == first["metadata"][
                "uid"
            ]:
                lines = pod["metadata"].get("annotations", {}).get(LOG, "").splitlines()
                for number, line in enumerate(lines[sent:], sent):
                    # The pod's creation, and the line's number as nanoseconds.
                    time = f"{pod['metadata']['creationTimestamp'][:-1]}.{number:09}Z "
                    stamp = time if request.query.get("timestamps") == "true" else ""
                    await reply.write(f"{stamp}{line}\n".encode())
                sent = max(sent, len(lines))
                ended = pod["status"].get("phase") in ("Succeeded", "Failed")
                if ended or request.query.get("follow") != "true":
                    break
                await asyncio.sleep(_LOOK_SECONDS)
        return reply

    application = web.Application()
    application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", log)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    runner = web.AppRunner(
        application, access_log=None, shutdown_timeout=_LOOK_SECONDS, handler_cancellation=True
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
