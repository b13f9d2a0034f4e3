"""Real etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback."""

import asyncio
import base64
import json
import os
import secrets
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path

from grove_backends.kube.client import ApiError, Client, ConfigError
from grove_backends.sandbox.errors import SandboxError
from grove_backends.sandbox.options import Options
from grove_backends.sandbox.processes import ProcessGroup, free_ports

# All are administrators. They differ so that the audit log shows who wrote what.
USERS = ("admin", "operator", "kubelet", "kube-controller-manager", "kube-scheduler")

_CONTROLLERS = (
    "clusterrole-aggregation-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "resourceclaim-controller",
    "resourcequota-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "serviceaccount-token-controller",
)
_KEY_FILE = "service-accounts.key"
_QPS = 2000
_PATIENCE_SECONDS = 180
_AUDIT_WRITES = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}
    ],
}


class ControlPlane:
    def __init__(self, binaries: Mapping[str, Path], options: Options) -> None:
        self.processes = ProcessGroup()
        self.directory = self.processes.directory
        self.certificate = self.directory / "apiserver.crt"
        self.tokens = {user: secrets.token_urlsafe(24) for user in USERS}
        self._binaries = binaries
        self._options = options
        self._port, etcd_port, peer_port = free_ports(3)
        self.server = f"https://127.0.0.1:{self._port}"
        self._etcd = f"http://127.0.0.1:{etcd_port}"
        self._etcd_peer = f"http://127.0.0.1:{peer_port}"
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def kubeconfig(self, user: str, token: str | None = None) -> Path:
        """Write a kubeconfig for one of USERS, or for whoever holds `token`."""
        cluster = {"server": self.server, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token or self.tokens[user]}}],
        }
        return self._write(f"{user}.kubeconfig", json.dumps(config))

    def start_etcd(self) -> None:
        self._start(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={self._etcd_peer}",
            f"--initial-advertise-peer-urls={self._etcd_peer}",
            f"--initial-cluster=default={self._etcd_peer}",
            "--election-timeout=500",
            "--unsafe-no-fsync",
        )

    async def start_api_server(self) -> None:
        key = self._write(_KEY_FILE, _signing_key())
        users = "".join(
            f"{token},{user},{user},system:masters\n" for user, token in self.tokens.items()
        )
        # No node controller runs to lift the taint that this plug-in puts on new nodes.
        disabled = ["TaintNodesByCondition"]
        flags = [
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            "--permit-address-sharing",
            f"--cert-dir={self.directory}",
            f"--token-auth-file={self._write('tokens.csv', users)}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            # It needs progress reports that this etcd lacks; watches would then fail to start.
            "--feature-gates=WatchList=false",
        ]
        if self._options.workload_api:
            # A CRD cannot join a group that the server has built in.
            flags.append("--runtime-config=scheduling.k8s.io/v1=false")
            disabled.append("Priority")
        if self._options.audit_log:
            policy = self._write("audit-policy.json", json.dumps(_AUDIT_WRITES))
            flags += [
                f"--audit-policy-file={policy}",
                f"--audit-log-path={self._options.audit_log.absolute()}",
                "--audit-log-maxsize=10000",
            ]
        self._start("kube-apiserver", *flags, f"--disable-admission-plugins={','.join(disabled)}")
        await self.wait_until("the API server to be ready", self._api_server_ready)

    def stop_api_server(self) -> None:
        server = self._running.pop("kube-apiserver")
        server.kill()
        server.wait()

    def start_controllers(self) -> None:
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig('kube-controller-manager')}",
            f"--controllers={','.join(_CONTROLLERS)}",
            # A create that fails after admission is counted as used until then: 5 min by default.
            "--resource-quota-sync-period=5s",
            f"--service-account-private-key-file={self.directory / _KEY_FILE}",
            f"--root-ca-file={self.certificate}",
            f"--kube-api-qps={_QPS}",
            f"--kube-api-burst={_QPS}",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def start_scheduler(self, names: Iterable[str]) -> None:
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": str(self.kubeconfig("kube-scheduler")),
                "qps": _QPS,
                "burst": _QPS,
            },
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
            "profiles": [{"schedulerName": name} for name in sorted({"default-scheduler", *names})],
        }
        path = self._write("scheduler.json", json.dumps(config))
        self._start("kube-scheduler", f"--config={path}", "--secure-port=0")

    def check(self) -> None:
        """Raise if a program has died."""
        for name, process in self._running.items():
            if process.poll() is not None:
                tail = self.processes.tail(name)
                raise SandboxError(f"{name} exited with status {process.returncode}:\n{tail}")

    async def wait_until(self, what: str, condition: Callable[[], Awaitable[object]]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not await condition():
            self.check()
            if time.monotonic() > deadline:
                tail = self.processes.tail("kube-apiserver")
                raise SandboxError(f"gave up waiting for {what}. The API server said:\n{tail}")
            await asyncio.sleep(0.1)

    async def _api_server_ready(self) -> bool:
        try:
            async with await Client.connect(self.kubeconfig("admin")) as client:
                await client.request("GET", "/readyz", accept="text/plain", direct=True)
        except (ConfigError, ApiError):  # ConfigError until it has written its certificate.
            return False
        return True

    def _start(self, program: str, *flags: str) -> None:
        # A bare environment: etcd reads ETCD_* as flags, and a proxy must not see this traffic.
        env = {"PATH": os.defpath, "ETCD_UNSUPPORTED_ARCH": "arm64"}
        env["GOGC"] = os.environ.get("GOGC", "100")
        command: list[str | Path] = [self._binaries[program], *flags]
        try:
            self._running[program] = self.processes.start(program, command, env)
        except OSError as error:
            raise SandboxError(f"cannot start {program}: {error}") from error

    def _write(self, name: str, text: str) -> Path:
        """Write a file unless it exists: keys must survive a restart of the API server."""
        path = self.directory / name
        if not path.exists():
            path.touch(mode=0o600)
            path.write_text(text)
        return path


def _signing_key() -> str:
    """A random P-256 key in SEC 1 form, which needs no arithmetic and so no crypto library."""
    scalar = (1 + secrets.randbits(255)).to_bytes(32)
    der = bytes.fromhex("30310201010420") + scalar + bytes.fromhex("a00a06082a8648ce3d030107")
    body = base64.encodebytes(der).decode()
    return f"-----BEGIN EC PRIVATE KEY-----\n{body}-----END EC PRIVATE KEY-----\n"
