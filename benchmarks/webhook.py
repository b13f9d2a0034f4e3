"""Our admission webhook, served on loopback and registered with the sandbox."""

import asyncio
import base64
import json
import shlex
import time

from benchmarks.shapes import pod_clique_set
from benchmarks.stage import Stage
from benchmarks.subject import BenchmarkError
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.sandbox.processes import free_ports

_PATIENCE_SECONDS = 15
_CONFIGURATION = Kind(
    "admissionregistration.k8s.io",
    "validatingwebhookconfigurations",
    "ValidatingWebhookConfiguration",
    ("v1",),
    namespaced=False,
)


class Webhook:
    """It borrows the API server's certificate, which is valid for loopback."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._plane = stage, stage.sandbox.control_plane
        (self._port,) = free_ports()

    def command(self, operator: str) -> str:
        certificate, config = self._plane.certificate, self._plane.directory / "operator.json"
        files = {"certFile": str(certificate), "keyFile": str(certificate.with_suffix(".key"))}
        config.write_text(json.dumps({"webhook": files | {"port": self._port, "drainSeconds": 0}}))
        return f"{operator} --config {shlex.quote(str(config))}"

    async def register(self) -> None:
        """Returns once the API server calls it. From then on no set is stored without a review."""
        await self._stage.client.create(_CONFIGURATION, self._configuration())
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not await self._refuses():
            if time.monotonic() > deadline:
                raise BenchmarkError("the webhook is registered, but lets a bad set in")
            await asyncio.sleep(0.1)

    def _configuration(self) -> Obj:
        rule = {
            "apiGroups": [kinds.SET.group],
            "apiVersions": [kinds.SET.version],
            "resources": [kinds.SET.plural],
            "operations": ["CREATE", "UPDATE"],
        }
        webhook = {
            "name": str(kinds.SET),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "rules": [rule],
            "clientConfig": {
                "url": f"https://127.0.0.1:{self._port}/validate",
                "caBundle": base64.b64encode(self._plane.certificate.read_bytes()).decode(),
            },
        }
        return {"metadata": {"name": "grove-backends"}, "webhooks": [webhook]}

    async def _refuses(self) -> bool:
        bad = pod_clique_set("bad", "default")
        template = bad["spec"]["template"]
        template["cliqueStartupType"] = "CliqueStartupTypeExplicit"
        template["cliques"][0]["spec"]["startsAfter"] = ["missing"]
        try:
            await self._stage.client.create(kinds.SET, bad, dry_run=True)
        except ApiError as error:
            if "denied the request" not in error.message:
                raise
            return True
        return False
