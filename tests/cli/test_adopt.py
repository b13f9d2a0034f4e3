"""Taking over from Grove on a real API server, from fixtures of what Grove leaves."""

import asyncio
import json
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from grove_backends.api import labels
from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.client import Client
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.operator.takeover import Takeover
from grove_backends.plan.settings import Settings
from grove_backends.plan.takeover.holdings import CHILDREN, GANG_MAP, GROVE_LEASE
from grove_backends.sandbox import BlockingSandbox, Options
from grove_backends.testing.cluster import Cluster, condition, is_ready
from grove_backends.testing.operator import Operator
from tests.support.commands import error_of, run
from tests.support.grove import SHAPES, Grove, as_authored, as_stored, rich, small
from tests.support.invariants import GROUP_KINDS, label, name_of, uid_of
from tests.support.pages import block, paste
from tests.support.proxy import FaultProxy
from tests.support.sets import with_image
from tests.support.steps import of_set, pods, settle, uids, wait_for_update

GUIDE = "docs/migration.md"
ANYTHING = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
GANG_MAP_CRD = {
    "apiVersion": kinds.CRD.api_version(),
    "kind": kinds.CRD.kind,
    "metadata": {"name": str(GANG_MAP)},
    "spec": {
        "group": GANG_MAP.group,
        "scope": "Namespaced",
        "names": {"plural": GANG_MAP.plural, "kind": GANG_MAP.kind},
        "versions": [
            {"name": GANG_MAP.version, "served": True, "storage": True, "schema": ANYTHING}
        ],
    },
}


def soaked(but):
    return [pytest.param(name, marks=[pytest.mark.soak] * (name != but)) for name in SHAPES]


@pytest.fixture(scope="module")
def own_sandbox():
    with BlockingSandbox(Options(nodes=2, gpus=64, crds=[GANG_MAP_CRD])) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def default_namespace(own_sandbox):
    with Cluster(own_sandbox.kubeconfig) as cluster:
        cluster.wait_for(kinds.SERVICE_ACCOUNT, "default")
        yield cluster


@pytest.fixture
def cluster(default_namespace):
    with default_namespace.fresh_namespace() as cluster:
        yield cluster
        for found in cluster.list("pcs"):
            cluster.patch("pcs", name_of(found), {"metadata": {"finalizers": None}})


def leave(cluster, manifest, shape, **irregularities):
    """No operator may run meanwhile. Returns the UIDs of the pods that have a node."""

    def create(kind, obj):
        stored = cluster.create({key: value for key, value in obj.items() if key != "status"})
        if "status" not in obj:
            return stored
        return cluster.patch(kind, name_of(obj), {"status": obj["status"]}, subresource="status")

    owner, node = cluster.create(as_stored(manifest, SHAPES[shape])), cluster.names("Node")[0]
    grove = Grove(create, SHAPES[shape], node=node, **irregularities).run(owner)
    cluster.patch("pcs", name_of(owner), {"status": grove.status(owner)}, subresource="status")
    bound = {
        n: uid_of(p) for n, p in pods(cluster, name_of(owner)).items() if "nodeName" in p["spec"]
    }
    cluster.eventually(lambda: all(is_ready(cluster.get("Pod", name)) for name in bound))
    return bound


def versions(cluster):
    found = (obj for kind in (*CHILDREN, kinds.REVISION) for obj in cluster.list(kind))
    return {uid_of(obj): obj["metadata"]["resourceVersion"] for obj in found}


def assert_kept(cluster, running):
    """They run, and each is in a scheduler group that exists."""
    present = {name_of(pod): pod for pod in cluster.list("Pod") if is_ready(pod)}
    assert running.items() <= {name: uid_of(pod) for name, pod in present.items()}.items()
    for key, kind in GROUP_KINDS.items():
        named = {present[name]["metadata"].get("annotations", {}).get(key) for name in running}
        assert named == {None} or named <= set(cluster.names(kind))


async def adopt_until_killed(proxy, owner):
    """The command's own code, in this process so that each of its many runs starts at once."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    proxy.calm()
    proxy.stop_after(1, then=lambda: loop.call_soon_threadsafe(task.cancel))
    async with await Client.connect(proxy.kubeconfig) as client:
        takeover = await Takeover.begin(client, load_registry(), Settings())
        with suppress(asyncio.CancelledError):
            assert await takeover.carry_out(owner) == []


@pytest.mark.parametrize("shape", soaked(but="kai-pod-grouper"))
def test_the_command_and_the_operator_are_killed_after_each_write(own_sandbox, cluster, shape):
    running, kills = leave(cluster, small(), shape), 0
    with (
        FaultProxy(own_sandbox.kubeconfig) as user,
        FaultProxy(own_sandbox.operator_kubeconfig) as proxy,
        Operator(proxy.kubeconfig, namespaces=[cluster.namespace]) as operator,
    ):
        owner = cluster.wait_for("pcs", "s", lambda found: "adoption" in found["status"])
        operator.kill()
        while not cluster.list(kinds.REVISION):
            asyncio.run(adopt_until_killed(user, owner))
            assert_kept(cluster, running)
            kills += 1
        assert kills > 15

        def is_over():
            return condition(cluster.get("pcs", "s"), "Ready")["status"] == "True"

        while not is_over():
            proxy.calm()
            proxy.stop_after(1, then=operator.kill)
            operator.start()
            cluster.eventually(lambda: proxy.stopped, "the operator's next write")
            assert_kept(cluster, running)
        proxy.calm()
        operator.start()
        settle(cluster)

        assert uids(cluster) == running
        assert "updateProgress" not in cluster.get("pcs", "s")["status"]
        cluster.delete("pcs", "s")
        cluster.eventually(lambda: not versions(cluster), "all of the set to go")


@pytest.mark.parametrize("shape", soaked(but="epochs"))
def test_life_after_adoption(own_sandbox, cluster, start_operator, shape):
    irregular = {"sizes": {"s-0-x": 3}, "names": {"s-0-a-1": "24567"}, "gated": ["s-0-x-2-"]}
    running = leave(cluster, rich(), shape, **irregular)
    kept = (kinds.CLAIM, kinds.COMPUTE_DOMAIN, kinds.SERVICE, kinds.HPA, kinds.CLIQUE, kinds.GROUP)
    before = {uid_of(obj) for kind in kept for obj in cluster.list(kind, of_set())}
    start_operator(own_sandbox.operator_kubeconfig, namespaces=[cluster.namespace])
    cluster.wait_for_condition("pcs", "s", "Stalled")

    result = run(cluster, "adopt", "s", "-o", "json")

    (report,) = json.loads(result.stdout)["sets"]
    assert (result.returncode, report["state"]) == (0, "Adopted"), result.stderr
    assert (report["keptPods"], report["replacedPods"]) == (9, 3)
    cluster.wait_for("pcs", "s", lambda found: found["status"]["availableReplicas"] == 1)
    cluster.wait_for("Pod", "s-0-x-2-b-0")
    manifest = as_authored(rich(), SHAPES[shape])
    cluster.patch("pcs", "s", {"spec": manifest["spec"]})
    settle(cluster)
    assert_kept(cluster, running)
    assert before == {uid_of(obj) for kind in kept for obj in cluster.list(kind, of_set())}
    assert cluster.list(GANG_MAP) == []

    # A pod that its labels hide is found, not replaced.
    cluster.patch("Pod", "s-0-a-24567", {"metadata": {"labels": {labels.MANAGED_BY: None}}})
    cluster.wait_for("Pod", "s-0-a-24567", lambda pod: label(pod, labels.MANAGED_BY))
    assert cluster.get("Pod", "s-0-a-1") is None
    cluster.delete("Pod", "s-0-a-24567")
    assert cluster.wait_for("Pod", "s-0-a-1")["spec"]["hostname"] == "s-0-a-1"
    cluster.delete("pcs", "s")
    cluster.eventually(lambda: not versions(cluster), "all of the set to go")


def almost_entitled(cluster, folder):
    """The kubeconfig of a user who may make every write of a takeover but the last."""
    rbac, named = "rbac.authorization.k8s.io", {"metadata": {"name": cluster.namespace}}
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "patch", "delete"]}]
    cluster.create({"apiVersion": f"{rbac}/v1", "kind": "ClusterRole", **named, "rules": rules})
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": cluster.namespace},
        "subjects": [{"kind": "User", "name": "almost"}],
    }
    cluster.create({"apiVersion": f"{rbac}/v1", "kind": "ClusterRoleBinding", **named, **binding})
    config = yaml.safe_load(Path(cluster.kubeconfig).read_text())
    config["users"][0]["user"]["as"] = "almost"
    (folder / "kubeconfig").write_text(json.dumps(config))
    return str(folder / "kubeconfig")


def test_refusals_write_nothing(own_sandbox, cluster, start_operator, tmp_path):
    leave(cluster, small(), "volcano")
    running = leave(cluster, small(name="t"), "default")
    held = {"holderIdentity": "grove", "leaseDurationSeconds": 3600}
    held["renewTime"] = stamp(4e9).replace("Z", ".000000Z")
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": held}
    cluster.create({**lease, "metadata": {"name": GROVE_LEASE}})
    before = versions(cluster)

    assert "Grove's operator holds it; stop Grove" in error_of(run(cluster, "adopt", "s"))
    cluster.delete("Lease", GROVE_LEASE)
    start_operator(own_sandbox.operator_kubeconfig, namespaces=[cluster.namespace])
    for name in "st":
        cluster.wait_for_condition("pcs", name, "Stalled")
    denied = run(cluster, "adopt", "t", "--kubeconfig", almost_entitled(cluster, tmp_path))
    assert "Refused: nothing was changed" in denied.stdout
    assert "ask for that permission" in error_of(denied)
    assert versions(cluster) == before

    cluster.patch("pcs", "s", {"spec": with_image(cluster.get("pcs", "s"), "app:2")["spec"]})
    both = run(cluster, "adopt", "-l", "!absent", "-o", "json")
    assert both.returncode == 1
    assert [found["state"] for found in json.loads(both.stdout)["sets"]] == ["Refused", "Adopted"]
    assert "another template than the set has now" in both.stderr

    cluster.patch("pcs", "t", {"spec": with_image(cluster.get("pcs", "t"), "app:2", "a")["spec"]})
    wait_for_update(cluster, "t")
    assert [name for name in running if name in uids(cluster, "t")] == [
        name for name in running if "-b-" in name
    ]
    assert all(
        before[uid_of(pod)] == pod["metadata"]["resourceVersion"]
        for pod in cluster.list("Pod", of_set())
    )


@pytest.mark.parametrize("arguments", [[], ["s", "-A"], ["s", "-l", "a=b"]])
def test_it_takes_a_name_or_a_selection(cluster, arguments):
    result = run(cluster, "adopt", *arguments)

    assert result.returncode == 2 and "give either a NAME" in result.stderr


def test_the_guide(own_sandbox, default_namespace, start_operator, tmp_path):
    cluster = default_namespace

    def shell(holding):
        script = textwrap.dedent(block(GUIDE, "sh", holding))
        return paste(own_sandbox, script, tmp_path, cwd=tmp_path)

    cluster.eventually(lambda: not cluster.within(None).list("pcs"), "the other tests' sets to go")
    running = leave(cluster, small(name="llm"), "kai")

    assert "first    status.adoption" in shell("--dry-run")
    shell("kubectl replace")
    operator = start_operator(own_sandbox.operator_kubeconfig, namespaces=["default"])
    assert block(GUIDE, "text") in shell("adopt llm")
    assert uids(cluster, "llm") == running

    operator.kill()
    shell("delete controllerrevisions")
    for name in cluster.names("pclq"):
        by_grove = {"updateProgress": {"podTemplateHash": "groves"}}
        cluster.patch("pclq", name, {"status": by_grove}, subresource="status")
    shell("scheduler-object")
    shell("RollingRecreate")
    assert cluster.list(GROUP_KINDS["pod-group-name"]) == []
    for pod in pods(cluster, "llm").values():
        assert pod["metadata"]["annotations"]["pod-group-name"] == label(pod, labels.PODGANG)
        assert label(pod, labels.TEMPLATE_HASH) == "groves"
    assert "currentGenerationHash" not in cluster.get("pcs", "llm")["status"]
    assert uids(cluster, "llm") == running
