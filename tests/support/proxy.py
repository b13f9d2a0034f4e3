"""A proxy on loopback that makes a sandbox's API server misbehave.

    with FaultProxy(sandbox.operator_kubeconfig, seed=7, rates=STORM) as proxy:
        start_operator(proxy.kubeconfig)

Faults come by chance (`rates`, from a seeded generator) or on demand (`inject` and the methods
on watches). Leases are spared by chance, and are not counted among `writes`.
"""

import asyncio
import contextlib
import json
import random
import secrets
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from grove_backends.kube.background import BackgroundLoop
from grove_backends.kube.credentials import Credentials


class Fault(StrEnum):
    CONFLICT = "conflict"
    THROTTLE = "throttle"
    ERROR = "error"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    # The connection breaks before the request reaches the server, or after it has acted.
    LOST_REQUEST = "lost-request"
    LOST_REPLY = "lost-reply"
    ROTATED_TOKEN = "rotated-token"
    # By chance, these are drawn for each piece of a watch stream.
    WATCH_DELAY = "watch-delay"
    WATCH_CUT = "watch-cut"
    WATCH_EXPIRED = "watch-expired"
    WATCH_SILENT = "watch-silent"


# Without silence, which an informer takes over half a minute to notice.
STORM = {
    Fault.CONFLICT: 0.04,
    Fault.THROTTLE: 0.01,
    Fault.ERROR: 0.04,
    Fault.LOST_REQUEST: 0.02,
    Fault.LOST_REPLY: 0.04,
    Fault.ROTATED_TOKEN: 0.01,
    Fault.WATCH_DELAY: 0.05,
    Fault.WATCH_CUT: 0.02,
    Fault.WATCH_EXPIRED: 0.01,
}

_REFUSALS = {
    Fault.CONFLICT: (409, "Conflict"),
    Fault.THROTTLE: (429, "TooManyRequests"),
    Fault.ERROR: (500, "InternalError"),
    Fault.UNAUTHORIZED: (401, "Unauthorized"),
    Fault.FORBIDDEN: (403, "Forbidden"),
}
_OF_WATCHES = [Fault.WATCH_DELAY, Fault.WATCH_CUT, Fault.WATCH_EXPIRED, Fault.WATCH_SILENT]
_OF_WRITES = [fault for fault in Fault if fault not in _OF_WATCHES]
_OF_READS = [fault for fault in _OF_WRITES if fault != Fault.CONFLICT]


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict
    body: bytes
    arrived: float = field(default_factory=time.monotonic, compare=False)

    @property
    def watch(self):
        return "watch" in self.query

    @property
    def write(self):
        return self.method != "GET" and "dryRun" not in self.query

    @property
    def lease(self):
        return "/leases" in self.path


@dataclass
class _Injection:
    fault: Fault
    times: float
    when: Callable[[Request], bool]


class FaultProxy:
    def __init__(self, kubeconfig, *, seed=0, rates=None):
        self.rates = dict(rates or {})
        self.requests = []  # All that arrived.
        self.writes = []  # Those that took effect, as (request, status).
        self.unanswered = []  # Writes that were passed on, and whose reply the sender never got.
        # Writes that may hang. They would hold up the others when a stop is in sight.
        self.is_uncounted = lambda request: False
        self.faults = Counter()
        self.most_in_flight = 0
        self.replies_held = 0
        self.stopped = False
        self._upstream_kubeconfig = kubeconfig
        self._random = random.Random(seed)
        self._injections = []
        self._watches = set()
        self._in_flight = 0
        self._stop_at = None
        self._on_stop = None

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="grove-proxy-")
        self.kubeconfig = Path(self._folder.name, "kubeconfig")
        self._loop = BackgroundLoop()
        self._loop.run(self._start())
        return self

    def __exit__(self, *_):
        self._loop.run(self._stop())
        self._loop.close()
        self._folder.cleanup()

    def inject(self, fault, times=1, when=lambda request: True):
        """Hit the next requests that match. `times` may be `math.inf`."""
        self._injections.append(_Injection(fault, times, when))

    def reseed(self, seed):
        self._random.seed(seed)

    def calm(self):
        """No more faults of any kind."""
        self.rates, self._injections = {}, []
        self.stopped, self._stop_at = False, None
        self.release_watches()
        self.release_replies()

    def stop_after(self, writes, then=None):
        """Let that many more writes take effect, and none after them until `calm`.

        The last one gets no reply. `then`, such as `operator.kill`, is called right after it.
        """
        self._stop_at, self._on_stop = len(self.writes) + writes, then

    def rotate_token(self):
        """Write a new token to the file that the kubeconfig names, and refuse the old one."""
        self._token = secrets.token_hex(8)
        fresh = self.kubeconfig.with_name("token.new")
        fresh.write_text(self._token + "\n")
        fresh.replace(self.kubeconfig.with_name("token"))

    def hold_watches(self):
        """Keep events back, in order, until `release_watches`."""
        self._call(self._events_flow.clear)

    def release_watches(self):
        self._call(self._events_flow.set)

    def hold_replies(self, when=lambda request: True):
        """Let requests take effect, but keep their replies back until `release_replies`."""
        self._holds_reply = when
        self._call(self._replies_flow.clear)

    def release_replies(self):
        self._call(self._replies_flow.set)

    def break_watches(self, fault):
        """Cut, expire or silence every open watch. Events that were held back are lost."""
        self._call(lambda: [order.done() or order.set_result(fault) for order in self._watches])

    @property
    def open_watches(self):
        return len(self._watches)

    @property
    def open_connections(self):
        return len(self._runner.server.connections)

    def _call(self, function):
        async def call():
            function()

        self._loop.run(call())

    async def _start(self):
        self._events_flow, self._replies_flow = asyncio.Event(), asyncio.Event()
        self._events_flow.set()
        self._replies_flow.set()
        self._one_write = asyncio.Lock()
        self._upstream = await Credentials.load(self._upstream_kubeconfig, None)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._upstream.tls),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["Accept-Encoding"],
        )
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.rotate_token()
        cluster = {"server": f"http://127.0.0.1:{self._runner.addresses[0][1]}"}
        config = {
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": cluster}],
            "users": [{"name": "proxy", "user": {"tokenFile": "token"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, raw):
        request = Request(raw.method, raw.path, dict(raw.query), await raw.content.read())
        self.requests.append(request)
        fault = self._fault_for(request)
        if fault == Fault.ROTATED_TOKEN:
            self.rotate_token()
        if raw.headers.get("Authorization") != f"Bearer {self._token}":
            fault = Fault.UNAUTHORIZED
        if fault in _REFUSALS:
            return _refuse(*_REFUSALS[fault])
        if fault == Fault.LOST_REQUEST:
            return _hang_up(raw)
        answered = False
        try:
            if request.watch:
                return await self._relay_watch(raw, fault)
            # Shielded: a write that took effect is counted even if its sender has died.
            reply = await asyncio.shield(self._relay(raw, request))
            answered = reply is not None and fault != Fault.LOST_REPLY
        except aiohttp.ClientError:
            pass
        finally:
            if request.write and not answered:
                self.unanswered.append(request)
        return reply if answered else _hang_up(raw)

    def _fault_for(self, request):
        for injection in self._injections:
            if injection.times > 0 and injection.when(request):
                injection.times -= 1
                self.faults[injection.fault] += 1
                return injection.fault
        return None if request.lease else self._draw(_OF_WRITES if request.write else _OF_READS)

    def _draw(self, faults):
        for fault in faults:
            if fault in self.rates and self._random.random() < self.rates[fault]:
                self.faults[fault] += 1
                return fault
        return None

    def _forward(self, raw, body=None):
        passed = ("Accept", "Content-Type", "User-Agent")
        headers = {name: raw.headers[name] for name in passed if name in raw.headers}
        headers["Authorization"] = self._upstream.authorization
        url = URL(self._upstream.server + raw.raw_path, encoded=True)
        return self._session.request(raw.method, url, headers=headers, data=body or None)

    async def _relay(self, raw, request):
        counted = request.write and not request.lease and not self.is_uncounted(request)
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            # With a stop in sight writes go singly, so that exactly that many take effect.
            async with self._one_write if counted and self._stop_at else contextlib.nullcontext():
                if counted and self.stopped:
                    return None
                async with self._forward(raw, request.body) as reply:
                    body = await reply.read()
                if counted and reply.status < 300:
                    self.writes.append((request, reply.status))
                    if len(self.writes) == self._stop_at:
                        if self._on_stop:
                            self._on_stop()
                        self.stopped = True
                        return None
            if not self._replies_flow.is_set() and self._holds_reply(request):
                self.replies_held += 1
                await self._replies_flow.wait()
        except aiohttp.ClientError:
            return None
        finally:
            self._in_flight -= 1
        return _copy(reply, body)

    async def _relay_watch(self, raw, fault):
        async with self._forward(raw) as reply:
            if reply.status != 200:
                return _copy(reply, await reply.read())
            stream = web.StreamResponse(headers={"Content-Type": "application/json"})
            await stream.prepare(raw)
            if fault not in _OF_WATCHES:
                fault = await self._pump_until_broken(reply, stream)
        if fault == Fault.WATCH_CUT:
            await stream.write(b'{"type":"MODIFIED","obj')
            _hang_up(raw)
        elif fault == Fault.WATCH_EXPIRED:
            error = {"type": "ERROR", "object": _status(410, "Expired")}
            await stream.write(json.dumps(error).encode() + b"\n")
        elif fault == Fault.WATCH_SILENT:
            await asyncio.Future()
        return stream

    async def _pump_until_broken(self, reply, stream):
        order = asyncio.get_running_loop().create_future()
        pump = asyncio.create_task(self._pump(reply, stream))
        self._watches.add(order)
        try:
            await asyncio.wait([order, pump], return_when=asyncio.FIRST_COMPLETED)
            return order.result() if order.done() else pump.result()
        finally:
            self._watches.discard(order)
            pump.cancel()

    async def _pump(self, reply, stream):
        partial = b""
        try:
            async for chunk in reply.content.iter_any():
                events, newline, partial = (partial + chunk).rpartition(b"\n")
                fault = self._draw(_OF_WATCHES)
                if fault == Fault.WATCH_DELAY:
                    await asyncio.sleep(self._random.uniform(0.05, 1))
                elif fault:
                    return fault
                await self._events_flow.wait()
                await stream.write(events + newline)
        except aiohttp.ClientError:
            return Fault.WATCH_CUT
        return None


def _status(code, reason):
    message = f"{reason}, from the fault proxy"
    return {"kind": "Status", "code": code, "reason": reason, "message": message}


def _refuse(code, reason):
    headers = {"Retry-After": "1"} if code == 429 else {}
    return web.json_response(_status(code, reason), status=code, headers=headers)


def _copy(reply, body):
    passed = ("Content-Type", "Retry-After")
    headers = {name: reply.headers[name] for name in passed if name in reply.headers}
    return web.Response(status=reply.status, body=body, headers=headers)


def _hang_up(raw):
    if raw.transport:
        raw.transport.close()
    return web.Response()
