import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

from grove_backends.backends.core.registry import load_registry
from grove_backends.backends.priorities import PRIORITY_CLASS
from grove_backends.doctor.probes import LABEL
from grove_backends.objects import kinds
from grove_backends.testing.cluster import Cluster
from tests.support import installs
from tests.support.commands import command_line, error_of, run
from tests.support.pages import ROOT, block, paste
from tests.support.policy_engine import mutating, sets

GANG_SCHEDULERS = ("coscheduling", "kai", "koordinator", "volcano", "yunikorn")
# Under this name the backend's pods are left to the test.
UNSERVED = "backends: {configure: {volcano: {schedulerNames: [nobody]}}}"
ACTING = """
from grove_backends.backends import Backend, Rendering

class Acting(Backend):
    name = "acting"
    def render(self, gang, cluster): return Rendering()
    async def prepare_gang(self, gang): raise SystemExit(3)
    async def release_gang(self, state): raise SystemExit(3)
    async def report_gangs(self): raise SystemExit(3)
"""


def only(*backends):
    return [f"--backend={name}" for name in backends]


def doctor(cluster, *arguments, **options):
    result = run(cluster, "doctor", "-o", "json", *arguments, **options)
    assert result.stderr == ""
    report = json.loads(result.stdout)
    assert result.returncode == bool(report["counts"]["broken"])
    return report


def found(report, check):
    return {
        backend["name"]: finding
        for backend in report["backends"]
        for finding in backend["findings"]
        if finding["check"] == check
    }


def states(report, check):
    return {name: finding["state"] for name, finding in found(report, check).items()}


def canaries(cluster):
    written = (*load_registry().writes, kinds.POD, PRIORITY_CLASS)
    served = (kind for kind in written if kind.group != "scheduling.k8s.io" or not kind.namespaced)
    return [name for kind in served for name in cluster.names(kind, LABEL)]


def install_volcano(cluster, *plugins):
    for (obj,) in installs.volcano(plugins, namespace=cluster.namespace).values():
        cluster.apply(obj)


@contextmanager
def volcano_with(cluster, *plugins):
    """Doctor sees every namespace, and this one outlasts its test."""
    install_volcano(cluster, *plugins)
    try:
        yield
    finally:
        cluster.delete("Deployment", "scheduler")


def user(sandbox, cluster, verbs, *resources):
    """Arguments that make doctor an account with those rights in the namespace, and no others."""
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "user"}}
    rule = {"apiGroups": ["*"], "resources": list(resources), "verbs": verbs.split()}
    account = {"kind": "ServiceAccount", "name": "default", "namespace": cluster.namespace}
    cluster.create(rbac | {"kind": "Role", "rules": [rule]})
    role = {"kind": "Role", "name": "user"}
    cluster.create(rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": [account]})
    kubeconfig = sandbox.service_account_kubeconfig(cluster.namespace, "default")
    asked = {"verb": "list", "resource": "pods", "namespace": cluster.namespace}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    with Cluster(kubeconfig) as own:
        body = {"spec": {"resourceAttributes": asked}}
        cluster.eventually(lambda: own.request("POST", path, body=body)["status"]["allowed"])
    return "--kubeconfig", str(kubeconfig)


@pytest.fixture
def unserved(tmp_path):
    (tmp_path / "config.yaml").write_text(UNSERVED)
    return "--canary", "--backend=volcano", "--config", str(tmp_path / "config.yaml")


def test_it_finds_a_missing_plugin_and_shows_what_the_guide_does(cluster):
    with volcano_with(cluster, "priority", "predicates", "proportion"):
        result = run(cluster, "doctor", "--backend", "volcano")
        assert (result.returncode, result.stderr) == (1, "")
        for row in block("docs/doctor.md", "console").splitlines()[1:]:
            assert row.rstrip(".") in result.stdout.replace(cluster.namespace, "ml")

        install_volcano(cluster, "gang", "network-topology-aware")
        assert states(doctor(cluster, *only("volcano")), "gang") == {"volcano": "ok"}


def test_a_webhook_that_rewrites_the_scheduler_is_caught_for_plug_ins_too(
    sandbox, cluster, tmp_path
):
    config = tmp_path / "config.yaml"
    config.write_text("backends: {plugins: ['example_backend:Example']}")
    arguments = *only("example", "kai", "yunikorn"), "--config", str(config)
    env = {"PYTHONPATH": f"{ROOT}:{ROOT / 'examples/plugin'}"}
    with mutating(sandbox, cluster, ["pods"], sets("spec.schedulerName", "yunikorn")):
        report = doctor(cluster, *arguments, env=env)
    assert states(report, "schedulerName") == {"example": "broken", "kai": "broken"}
    assert states(report, "admission") == {"yunikorn": "ok"}
    assert cluster.names("pods") == []


@pytest.mark.slow
def test_a_restricted_namespace_admits_the_probe_but_no_placeholder(cluster):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.patch(kinds.NAMESPACE, cluster.namespace, {"metadata": {"labels": level}})
    report = doctor(cluster, *only("yunikorn"))
    assert states(report, "admission") == {"yunikorn": "ok"}
    first = report["backends"][0]["findings"][0]
    assert (first["check"], first["state"]) == ("placeholders", "broken")


def test_what_the_user_may_not_read_or_do_is_unknown(sandbox, cluster):
    account = user(sandbox, cluster, "list", "pods")
    with volcano_with(cluster, "gang"):
        report = doctor(cluster, *account, "--canary")
        strict = run(cluster, "doctor", *account, "--strict")
    assert report["counts"]["ok"] == report["counts"]["broken"] == 0
    assert "403" in found(report, "configuration")["volcano"]["cause"]
    assert "--priority-class" in found(report, "canary")["volcano"]["remedy"]
    assert (strict.returncode, strict.stderr) == (1, "")


def test_the_canary_catches_schedulers_that_bind_pod_by_pod_and_cleans_up(sandbox, cluster):
    sandbox.add_local_queue(cluster.namespace, "team")
    backends = only(*GANG_SCHEDULERS, "default", "kueue")
    report = doctor(cluster, "--canary", "--queue=kueue=team", *backends)
    admitted = {"default": "limited", "kueue": "limited"}
    assert states(report, "canary") == dict.fromkeys(GANG_SCHEDULERS, "broken") | admitted
    assert all("fits no node" in one["cause"] for one in found(report, "canary").values())
    assert report["canaryObjects"] and canaries(cluster) == report["leftBehind"] == []


@pytest.mark.slow
def test_a_dry_run_lists_the_canaries_and_runs_none(cluster):
    report = doctor(cluster, "--canary", "--dry-run", *only("volcano", "kueue"))
    listed = sorted(name.partition(".")[0].partition("/")[0] for name in report["canaryObjects"])
    assert listed == ["podgroups"] * 2 + ["pods"] * 4 + ["priorityclasses"]
    assert "--queue kueue=NAME" in found(report, "canary")["kueue"]["remedy"]
    assert [e for e in cluster.list("events") if e["involvedObject"]["kind"] == "Pod"] == []


@pytest.mark.slow
def test_no_canary_runs_on_a_backend_whose_hooks_it_would_skip(cluster, tmp_path):
    (tmp_path / "acting.py").write_text(ACTING)
    (tmp_path / "config.yaml").write_text("backends: {plugins: ['acting:Acting']}")
    arguments = "--canary", *only("acting"), "--config", str(tmp_path / "config.yaml")
    report = doctor(cluster, *arguments, env={"PYTHONPATH": f"{ROOT}:{tmp_path}"})
    assert "hooks" in found(report, "canary")["acting"]["cause"]


@contextmanager
def started(cluster, *arguments):
    """Yields the command and its four pods."""
    command = command_line(cluster, "doctor", "-o", "json", *arguments)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process, cluster.eventually(lambda: (p := cluster.list("pods"))[3:] and p)
        finally:
            process.terminate()


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGINT,
        *(pytest.param(n, marks=pytest.mark.slow) for n in (signal.SIGTERM, signal.SIGHUP)),
    ],
)
def test_an_interrupted_canary_cleans_up(cluster, unserved, number):
    with started(cluster, *unserved) as (process, pods):
        for pod in pods:
            assert pod["spec"]["preemptionPolicy"] == "Never" and pod["spec"]["priority"] < 0
        process.send_signal(number)
        assert process.communicate() == (b"", b"")
    assert (process.returncode, canaries(cluster)) == (128 + number, [])


@pytest.mark.slow
def test_a_scheduler_that_binds_all_or_nothing_passes(cluster, unserved):
    with started(cluster, *unserved) as (process, pods):
        for pod in pods:
            if (name := pod["metadata"]["name"])[-3] == "w":
                body = {"metadata": {"name": name}, "target": {"name": "node-0"}}
                cluster.request(
                    "POST", kinds.POD.path(cluster.namespace, name, "binding"), body=body
                )
        report = json.loads(process.communicate()[0])
    assert (states(report, "canary"), canaries(cluster)) == ({"volcano": "ok"}, [])


@pytest.mark.slow
def test_a_scheduler_that_does_nothing_fails(cluster, unserved):
    finding = found(doctor(cluster, *unserved, "--timeout=1"), "canary")["volcano"]
    assert finding["state"] == "broken" and finding["cause"].startswith("0 of 2 pods")


@pytest.mark.slow
def test_a_canary_that_is_refused_half_way_cleans_up(cluster, unserved):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    cluster.create(quota | {"spec": {"hard": {"pods": "3"}}})
    cluster.wait_for(kinds.QUOTA, "few", lambda stored: stored["status"]["used"])
    finding = found(doctor(cluster, *unserved), "canary")["volcano"]
    assert finding["state"] == "unknown" and "exceeded quota" in finding["cause"]
    assert canaries(cluster) == []


@pytest.mark.slow
def test_nothing_is_created_that_the_user_could_not_delete(sandbox, cluster):
    account = user(sandbox, cluster, "get list create", "pods", "podgroups")
    report = doctor(cluster, *account, "--canary", "--priority-class=low", *only("volcano"))
    assert "you may not delete" in found(report, "canary")["volcano"]["cause"]
    assert canaries(cluster) == []


@pytest.mark.slow
def test_a_class_that_preempts_is_not_used(cluster):
    report = doctor(cluster, "--canary", "--priority-class=system-node-critical", *only("kai"))
    assert "preemptionPolicy" in found(report, "canary")["kai"]["cause"]
    assert report["canaryObjects"] == []


@pytest.mark.slow
def test_what_a_finalizer_holds_is_reported(sandbox, cluster):
    hold = sets("metadata.finalizers", ["example.com/hold"])
    with mutating(sandbox, cluster, ["podgroups"], hold, operations=["CREATE"]):
        result = run(cluster, "doctor", "--canary", *only("volcano"))
    kind = "podgroups.scheduling.volcano.sh"
    held = cluster.names(kind)
    for name in held:
        cluster.patch(kind, name, {"metadata": {"finalizers": None}})
    assert held and sorted(result.stderr.splitlines()) == [
        f"left behind: {kind}/{name} is still being deleted" for name in held
    ]


@pytest.mark.slow
def test_the_clusters_text_stays_text(cluster):
    with volcano_with(cluster):
        container = {"op": "replace", "path": "/spec/template/spec/containers/0/args"}
        args = ["--scheduler-conf=/[bold]\x1b[2J"]
        cluster.patch("Deployment", "scheduler", [container | {"value": args}])
        assert r"/[bold]\x1b[2J" in run(cluster, "doctor", *only("volcano")).stdout


@pytest.mark.slow
@pytest.mark.parametrize("argument", ["--backend=volcan", "--queue=team", "--namespace=A/b"])
def test_wrong_usage_exits_2(cluster, argument):
    result = run(cluster, "doctor", argument)
    assert (result.returncode, result.stdout) == (2, "")


@pytest.mark.slow
def test_a_namespace_that_does_not_exist_is_an_error(cluster):
    assert "namespace nowhere does not exist" in error_of(run(cluster, "doctor", "-n", "nowhere"))


@pytest.mark.slow
def test_the_guides_commands_run(sandbox, tmp_path):
    # The installed script may belong to another checkout.
    script = 'export PYTHONPATH="$PWD"\n' + block("docs/doctor.md", "sh", "--dry-run")
    printed = paste(sandbox, script, tmp_path)
    assert "Dry run: --canary would create" in printed and "fits no node" in printed
    paste(sandbox, block("docs/doctor.md", "sh", "kubectl delete"), tmp_path)
