"""The chart's account, certificate and webhook rules, for one namespace, on a real API server.

The operator runs on this machine, where an ExternalName Service leads the API server.
"""

import base64
import json
import ssl
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from pathlib import Path
from types import SimpleNamespace

import pytest

from grove_backends.kube.client import ApiError
from grove_backends.sandbox.processes import free_ports
from grove_backends.testing.operator import Operator
from tests.support.helm import one, render
from tests.support.manifests import binding, clique, container, group, workload
from tests.support.probes import metric, said

HOOKS = "ValidatingWebhookConfiguration"


def write_certificate(objects, folder):
    """Swaps both files at once, as the kubelet does."""
    data = {key: base64.b64decode(value) for key, value in one(objects, "Secret")["data"].items()}
    (folder / "next.pem").write_bytes(data["tls.crt"] + data["tls.key"])
    (folder / "next.pem").rename(folder / "tls.pem")
    return ssl.PEM_cert_to_DER_cert(data["tls.crt"].decode())


@contextmanager
def install(sandbox, cluster, folder):
    namespace = cluster.namespace
    objects = render(namespace, watchNamespaces=[namespace])
    port, http_port = free_ports(2)
    one(objects, "Service")["spec"] = {"type": "ExternalName", "externalName": "localhost"}
    for hook in one(objects, HOOKS)["webhooks"]:
        hook["clientConfig"]["service"]["port"] = port
    write_certificate(objects, folder)
    pem = str(folder / "tls.pem")
    config = {"webhook": {"certFile": pem, "keyFile": pem, "port": port, "drainSeconds": 0}}
    try:
        for obj in objects:
            cluster.create(obj)
        with Operator(
            sandbox.service_account_kubeconfig(namespace, "grove-backends"),
            config={**config, "leaseNamespace": namespace},
            namespaces=[namespace],
            leader_elect=True,
            http_port=http_port,
        ) as operator:
            cluster.eventually(lambda: said(operator, "leading"), "the operator to lead")
            cluster.eventually(lambda: refusal(cluster, workload(clique(minAvailable=2))))
            yield SimpleNamespace(operator=operator, port=port, http_port=http_port)
            assert "Forbidden" not in operator.log()
    finally:
        for kind in (HOOKS, "ClusterRole", "ClusterRoleBinding"):
            cluster.delete(kind, one(objects, kind)["metadata"]["name"])


@pytest.fixture(scope="module")
def cluster(bare_sandbox_client):
    with bare_sandbox_client.fresh_namespace() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def installed(bare_sandbox, cluster, tmp_path_factory):
    with install(bare_sandbox, cluster, tmp_path_factory.mktemp("tls")) as installed:
        yield installed


def refusal(cluster, manifest):
    try:
        cluster.create(manifest, dry_run=True)
    except ApiError as error:
        return error.message
    return None


@contextmanager
def unguarded(cluster):
    """Stores what the webhook would refuse, as an older release might have."""
    name = f"grove-backends-{cluster.namespace}"
    hooks = cluster.get(HOOKS, name)["webhooks"]
    cluster.patch(HOOKS, name, {"webhooks": []})
    cluster.eventually(lambda: not refusal(cluster, workload(clique(minAvailable=2), name="probe")))
    yield
    cluster.patch(HOOKS, name, {"webhooks": hooks})
    cluster.eventually(lambda: refusal(cluster, workload(clique(minAvailable=2), name="probe")))


def test_every_problem_comes_in_one_refusal(cluster, installed):
    manifest = workload(clique(minAvailable=2), name="bad")
    manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["nodeSelectr"] = {}
    message = refusal(cluster, manifest)
    assert "2 problems" in message
    assert "minAvailable" in message
    assert "nodeSelector" in message
    assert metric(installed.http_port, "admission_reviews_total", outcome="refused") >= 2


@pytest.mark.parametrize(
    ("backend", "words"), [("default", "on default:"), ("nonesuch", "no new gang will start")]
)
def test_verdicts_are_warnings(bare_sandbox, cluster, installed, backend, words):
    manifest = workload(clique(replicas=2), name="warned")
    manifest["metadata"]["labels"] = {"grove.io/scheduler-backend": backend}
    done = subprocess.run(
        [bare_sandbox.kubectl, "create", "-f-", "--dry-run=server", "-n", cluster.namespace],
        input=json.dumps(manifest),
        env={"KUBECONFIG": str(bare_sandbox.kubeconfig)},
        cwd=bare_sandbox.kubeconfig.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("Warning: ")
    assert words in done.stderr


@pytest.mark.parametrize("version", ["v1alpha1", "v1beta1"])
def test_either_version_is_reviewed_as_it_was_written(bare_sandbox, cluster, installed, version):
    reads_a_rank = clique(replicas=2, podSpec=container(args=["$(GROVE_PCSG_POD_INDEX)"]))
    api = {"apiVersion": f"grove.io/{version}"}
    done = subprocess.run(
        [bare_sandbox.kubectl, "create", "-f-", "--dry-run=server", "-n", cluster.namespace],
        input=json.dumps(workload(reads_a_rank, name="warned") | api),
        env={"KUBECONFIG": str(bare_sandbox.kubeconfig)},
        cwd=bare_sandbox.kubeconfig.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "args[0]: GROVE_PCSG_POD_INDEX is set only in a scaling group" in done.stderr
    assert ("minAvailable: it is absent" in done.stderr) == (version == "v1beta1")
    assert "minAvailable" in refusal(cluster, workload(clique(minAvailable=2)) | api)
    assert "denied the request" in refusal(cluster, binding(domains=["rack", "rack"]) | api)


def test_a_set_may_be_tried_in_one_batch_with_its_binding(bare_sandbox, cluster, installed):
    example = Path(__file__).parents[2] / "examples/topology.yaml"
    done = subprocess.run(
        [bare_sandbox.kubectl, "apply", "-f", example, "--dry-run=server", "-n", cluster.namespace],
        env={"KUBECONFIG": str(bare_sandbox.kubeconfig)},
        cwd=bare_sandbox.kubeconfig.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Warning: the set waits" in done.stderr
    assert "no ClusterTopologyBinding named 'datacenter'" in done.stderr


def test_a_set_runs_and_edits_are_held_against_what_was_accepted(cluster, installed):
    cluster.create(workload(name="edited"))
    cluster.wait_for_pods(1, "app.kubernetes.io/part-of=edited")
    regroup = {"spec": {"template": {"podCliqueScalingGroups": [group()]}}}
    with pytest.raises(ApiError, match="denied the request"):
        cluster.patch("PodCliqueSet", "edited", regroup)


def test_an_invalid_set_can_still_be_edited_and_deleted(cluster, installed):
    manifest = workload(clique(minAvailable=2), name="legacy")
    manifest["metadata"]["finalizers"] = ["example.com/hold"]
    with unguarded(cluster):
        cluster.create(manifest)

    cluster.patch("PodCliqueSet", "legacy", {"metadata": {"labels": {"team": "a"}}})
    cluster.patch("PodCliqueSet", "legacy", {"spec": {"replicas": 2}})
    with pytest.raises(ApiError, match=r"1 problem:\n.*terminationDelay"):
        cluster.patch("PodCliqueSet", "legacy", {"spec": {"template": {"terminationDelay": "0s"}}})
    cluster.delete("PodCliqueSet", "legacy")
    cluster.patch("PodCliqueSet", "legacy", {"metadata": {"finalizers": None}})
    cluster.wait_gone("PodCliqueSet", "legacy")


def test_a_set_whose_review_exceeds_a_mebibyte_can_be_edited(cluster, installed):
    manifest = workload(name="large")
    manifest["spec"]["replicas"] = 0
    pod = manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"]
    pod["containers"][0]["args"] = ["x" * 1000] * 600
    cluster.create(manifest)
    cluster.patch("PodCliqueSet", "large", {"metadata": {"labels": {"team": "a"}}})
    assert metric(installed.http_port, "admission_reviews_total", outcome="failed") == 0


def post_review(port, body):
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with closing(HTTPSConnection("127.0.0.1", port, timeout=60, context=tls)) as connection:
        connection.request("POST", "/validate", body)
        reply = connection.getresponse()
        return reply.status, reply.read()


def test_a_review_of_nearly_eight_mebibytes_is_answered(cluster, installed):
    manifest = workload(clique(minAvailable=2), name="padded")
    manifest["metadata"]["namespace"] = cluster.namespace
    request = {
        "uid": "1",
        "operation": "CREATE",
        "resource": {"group": "grove.io", "version": "v1alpha1", "resource": "podcliquesets"},
        "userInfo": {},
        "object": manifest,
    }
    status, body = post_review(installed.port, json.dumps({"request": request}).ljust(2**23 - 1))
    response = json.loads(body)["response"]
    assert (status, response["uid"], response["allowed"]) == (200, "1", False)
    assert (response["status"]["code"], response["status"]["reason"]) == (400, "BadRequest")
    assert "minAvailable" in response["status"]["message"]
    assert "minAvailable" not in installed.operator.log()


@pytest.mark.parametrize("body", ["", "{}", '{"request": {"object": {"metadata": {}}}}'])
def test_what_is_not_a_review_is_a_bad_request(installed, body):
    assert post_review(installed.port, body)[0] == 400


def test_a_bad_binding_is_refused(cluster, installed):
    def binding(**spec):
        metadata = {"name": "checked"}
        kind = {"apiVersion": "grove.io/v1alpha1", "kind": "ClusterTopologyBinding"}
        return {**kind, "metadata": metadata, "spec": spec}

    rack = {"domain": "rack", "key": "example.com/rack"}
    unknown = [{"schedulerName": "nonesuch", "topologyReference": "t"}]
    assert refusal(cluster, binding(levels=[rack])) is None
    assert "denied the request" in refusal(cluster, binding(levels=[rack, {**rack, "domain": "b"}]))
    assert "nonesuch" in refusal(cluster, binding(levels=[rack], schedulerTopologyBindings=unknown))


def test_a_renewed_certificate_is_served_and_a_dead_webhook_locks_nothing(
    bare_sandbox, bare_cluster, tmp_path
):
    cluster = bare_cluster
    with install(bare_sandbox, cluster, tmp_path) as installed:
        manifest = workload()
        manifest["metadata"]["finalizers"] = ["example.com/a", "example.com/b"]
        cluster.create(manifest)
        cluster.wait_for_pods(1)

        first = served_certificate(installed.port)
        (tmp_path / "tls.pem").write_text("not a certificate")
        cluster.eventually(lambda: "keeping the old certificate" in installed.operator.log())
        assert served_certificate(installed.port) == first
        renewed = write_certificate(render(cluster.namespace), tmp_path)
        cluster.eventually(lambda: served_certificate(installed.port) == renewed)
        assert installed.operator.stop() == 0
        levels = {json.loads(line)["level"] for line in installed.operator.log().splitlines()}
        assert "error" not in levels

        assert "failed calling webhook" in refusal(cluster, workload(name="other"))
        cluster.scale("PodCliqueSet", "demo", 2)
        cluster.scale("PodClique", "demo-0-worker", 2)
        cluster.patch("PodCliqueSet", "demo", {"metadata": {"finalizers": ["example.com/a"]}})
        cluster.delete("PodCliqueSet", "demo")
        cluster.patch("PodCliqueSet", "demo", {"metadata": {"finalizers": None}})
        cluster.wait_gone("PodCliqueSet", "demo")


def served_certificate(port):
    try:
        return ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", port), timeout=10))
    except OSError:
        return None
