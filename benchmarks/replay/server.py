"""As much of an API server as the operator uses. It validates nothing and ignores selectors.

Run as a module with a recording's path, a port, and the three numbers of a layout.
"""

import asyncio
import contextlib
import re
import sys
from collections import Counter
from pathlib import Path

import orjson
import uvloop
from aiohttp import web

from benchmarks.replay.copies import Copies, Layout
from benchmarks.replay.recording import load
from benchmarks.replay.state import State, merged
from grove_backends.api.types import Obj
from grove_backends.kube.lease import LEASE

# Answers with the number of writes so far, by method and plural.
WRITES_PATH = "/replay/writes"
_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+)?/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?"
    r"(?:/status)?"
)
_LIST = b'{"kind":"List","apiVersion":"v1","metadata":%b,"items":[%b]}'
_LONGEST_BODY = 3 << 20


class Server:
    def __init__(self, recording: Obj, layout: Layout) -> None:
        self._state = State(Copies(recording["originals"], layout), recording["others"])
        self._writes: Counter[str] = Counter()
        self._documents = {**recording["discovery"], WRITES_PATH: self._writes}

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.path in self._documents:
            return _reply(self._documents[request.path])
        if not (match := _PATH.fullmatch(request.path)):
            return _refusal(404, "NotFound")
        plural, name = match["plural"], match["name"]
        if request.method != "GET":
            return self._write(request, plural, name, orjson.loads(await request.read()))
        if "watch" in request.query:
            return await self._watch(request, plural)
        if not name:
            return self._list(request, plural)
        if (obj := self._state.get(plural, name)) is None:
            return _refusal(404, "NotFound")
        return _reply({"metadata": obj["metadata"]} if _wants_metadata(request) else obj)

    def _list(self, request: web.Request, plural: str) -> web.Response:
        start, limit = int(request.query.get("continue", 0)), int(request.query["limit"])
        texts, rest = self._state.page(plural, start, limit)
        if _wants_metadata(request):
            texts = [orjson.dumps({"metadata": orjson.loads(text)["metadata"]}) for text in texts]
        metadata = {"resourceVersion": str(self._state.version), "continue": str(rest or "")}
        body = _LIST % (orjson.dumps(metadata), b",".join(texts))
        return web.Response(body=body, content_type="application/json")

    async def _watch(self, request: web.Request, plural: str) -> web.StreamResponse:
        state, since = self._state, int(request.query["resourceVersion"])
        reply = web.StreamResponse()
        await reply.prepare(request)
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    changed = state.changed[plural]
                    lines = [line for version, line in state.events[plural] if version > since]
                    since = state.version
                    await reply.write(b"".join(lines))
                    await changed.wait()
        return reply

    def _write(self, request: web.Request, plural: str, name: str, body: Obj) -> web.Response:
        state, dry_run = self._state, "dryRun" in request.query
        if plural != LEASE.plural:
            self._writes[f"{'dry run' if dry_run else request.method} {plural}"] += 1
        stored = state.get(plural, name or body["metadata"].get("name", ""))
        if request.method == "POST":
            if stored:
                return _refusal(409, "AlreadyExists")
            return _reply(state.create(plural, body, dry_run=dry_run), 201)
        if stored is None:
            return _refusal(404, "NotFound")
        if request.method == "DELETE":
            return _reply(state.store(plural, stored, "DELETED"))
        if not isinstance(body, dict):
            return _refusal(415, "UnsupportedMediaType")
        obj = merged(stored, body) if request.method == "PATCH" else body
        return _reply(obj if dry_run else state.store(plural, obj))


def _wants_metadata(request: web.Request) -> bool:
    return "PartialObjectMetadata" in request.headers.get("Accept", "")


def _reply(obj: Obj, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(obj), status=status, content_type="application/json")


def _refusal(status: int, reason: str) -> web.Response:
    return _reply({"kind": "Status", "code": status, "reason": reason, "message": reason}, status)


def main(recording: str, port: str, *layout: str) -> None:
    server = Server(load(Path(recording)), Layout(*map(int, layout)))
    app = web.Application(client_max_size=_LONGEST_BODY)
    app.router.add_route("*", "/{path:.*}", server.handle)
    web.run_app(app, host="127.0.0.1", port=int(port), loop=uvloop.new_event_loop())


if __name__ == "__main__":
    main(*sys.argv[1:])
