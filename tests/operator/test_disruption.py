"""`disruptionBudget`, against Kubernetes' own eviction API and disruption controller."""

import json

import pytest
import yaml

from grove_backends.api import labels
from grove_backends.backends.core.registry import load_registry
from grove_backends.kube.client import ApiError
from grove_backends.operator.rbac import manifests
from grove_backends.sandbox import BEHAVIOR, BlockingSandbox, Options
from grove_backends.testing.cluster import Cluster, condition
from tests.support import backups
from tests.support.commands import run
from tests.support.invariants import Invariants, uid_of
from tests.support.pages import ROOT, block, paste
from tests.support.sets import clique, group, pcs, with_image
from tests.support.steps import images, named, pods, settle, start, survivors, uids, wait_for_update

pytestmark = pytest.mark.slow

ONE = {"maxUnavailable": 1}
PAGE = "docs/node-maintenance.md"


def pairs(replicas=3, pod=None, **options):
    return pcs(clique("a", 2, pod=pod), replicas=replicas, disruptionBudget=ONE, **options)


def evict(cluster, pod):
    """Whether the pod has gone, or the API server lets it go."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = cluster.resource("Pod").path(cluster.namespace, pod, "eviction")
    try:
        cluster.request("POST", path, body=eviction, direct=True)  # No retry after a 429.
    except ApiError as error:
        if error.status not in (404, 429):
            raise
        return error.status == 404
    return True


def drain(cluster, doomed, name="s"):
    """Evicts these pods, given by name and UID, and tries again until none is left."""

    def gone():
        left = dict(uids(cluster, name).items() & doomed.items())
        for pod in left:
            evict(cluster, pod)
        return not left

    cluster.eventually(gone, "the drain to end", timeout=120)


def wait_for_budget(cluster, replicas, allowed, name="s"):
    """Until it selects those replicas, and Kubernetes allows that many evictions."""

    def matches(found):
        assert found["spec"]["selector"]["matchExpressions"][0]["values"] == replicas.split()
        assert found["status"]["observedGeneration"] == found["metadata"]["generation"]
        return found["status"]["disruptionsAllowed"] == allowed

    return cluster.wait_for("pdb", name, matches)


def wait_for_error(cluster, code):
    found = cluster.wait_for("pcs", "s", lambda s: s["status"]["lastErrors"][0]["code"] == code)
    return found["status"]["lastErrors"][0]["description"]


def own_budget(name):
    spec = {"minAvailable": 1, "selector": {"matchLabels": {labels.PART_OF: "s"}}}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    return {**kind, "metadata": {"name": name}, "spec": spec}


def test_a_drain_takes_the_rest_of_a_broken_replica_and_waits_for_it(cluster, watch, room):
    manifest = pairs(pod=room.pod)
    start(cluster, manifest, 6, watch)
    wait_for_budget(cluster, "0 1 2", 1)
    room.close()

    assert evict(cluster, "s-1-a-0")
    assert not evict(cluster, "s-0-a-0")
    wait_for_budget(cluster, "0 2", 0)
    assert evict(cluster, "s-1-a-1")
    assert not evict(cluster, "s-2-a-1")

    room.open()
    wait_for_budget(cluster, "0 1 2", 1)
    assert watch.lowest_available(manifest) == 2


@pytest.mark.parametrize(("most", "lowest"), [(1, 3), (2, 2), (None, 0)])
def test_a_drain_of_every_pod_ends_within_the_budget(cluster, watch, room, most, lowest):
    cliques = clique("a", 2, pod=room.pod), clique("b", pod=room.pod)
    budget = {"disruptionBudget": {"maxUnavailable": most}} if most else {}
    manifest = pcs(*cliques, groups=[group("x", "b", 2)], replicas=4, **budget)
    before = start(cluster, manifest, 16, watch)
    if most:
        wait_for_budget(cluster, "0 1 2 3", most)
    else:
        room.close()

    drain(cluster, before)

    assert lowest <= watch.lowest_available(manifest) <= (3 if most else 0)


def test_a_spare_is_awaited_while_it_starts_and_not_if_it_has_no_room(cluster, watch, room):
    start(cluster, pcs(clique("a", 3, 2, pod=room.pod), replicas=2, disruptionBudget=ONE), 6)
    cluster.steer("s-0-a-0", "unready")
    wait_for_budget(cluster, "0 1", 0)
    settle(cluster)
    assert not evict(cluster, "s-1-a-0")

    room.close()
    assert evict(cluster, "s-0-a-0")

    cluster.eventually(lambda: evict(cluster, "s-1-a-0"), "the next eviction")
    assert wait_for_budget(cluster, "0 1", 1)["spec"]["minAvailable"] == 3


def test_a_drain_waits_for_the_replica_that_an_update_is_in(cluster, watch):
    manifest = pcs(clique("a", 3, 2), replicas=2, disruptionBudget=ONE)
    before = start(cluster, manifest, 6, watch)
    update = with_image(manifest, "app:2")
    update["spec"]["template"]["cliques"][0]["annotations"] = {BEHAVIOR: "image-pull-back-off"}

    cluster.apply(update)
    cluster.wait_for("pcs", "s", lambda s: s["status"]["waiting"]["reason"] == "ImageNotStarting")

    assert wait_for_budget(cluster, "0 1", 0)["spec"]["minAvailable"] == 5
    assert not evict(cluster, "s-1-a-0")
    cluster.apply(with_image(manifest, "app:2"))
    drain(cluster, before)
    wait_for_update(cluster)
    wait_for_budget(cluster, "0 1", 1)
    assert watch.lowest_available(manifest) >= 1


def test_it_is_added_repaired_and_removed_and_no_pod_notices(sandbox, cluster, watch):
    def our_writes():
        lines = sandbox.options.audit_log.read_text().splitlines()
        events = (json.loads(line) for line in lines if cluster.namespace in line)
        ours = (event for event in events if event["user"]["username"] == "operator")
        return [e["verb"] for e in ours if e["objectRef"]["resource"] == "poddisruptionbudgets"]

    before = start(cluster, pcs(clique("a", 2), replicas=3), 6)
    cluster.wait_for_condition("pcs", "s", "Ready")
    cluster.apply(pairs())
    spec = wait_for_budget(cluster, "0 1 2", 1)["spec"]
    settle(cluster)
    assert our_writes() == ["create"]

    cluster.patch("pdb", "s", {"spec": {"minAvailable": None, "maxUnavailable": 6}})
    cluster.wait_for("pdb", "s", lambda found: found["spec"] == spec)
    cluster.patch("pdb", "s", {"metadata": {"labels": None}})
    cluster.wait_for("pdb", "s", lambda found: labels.PART_OF in found["metadata"]["labels"])
    cluster.delete("pdb", "s")
    cluster.wait_for("pdb", "s", lambda found: found["spec"] == spec)

    cluster.apply(pcs(clique("a", 2), replicas=3))
    cluster.wait_gone("pdb", "s")
    assert uids(cluster) == before
    history = json.loads(run(cluster, "rollout history", "s", "-o", "json").stdout)
    assert len(history["revisions"]) == 1


def test_an_undo_keeps_the_budget(cluster, watch):
    start(cluster, pcs(clique("a", 2)), 2)
    cluster.apply(with_image(pairs(1), "app:2"))
    wait_for_update(cluster)

    assert run(cluster, "rollout undo", "s").returncode == 0

    cluster.eventually(lambda: set(images(cluster).values()) == {"app:1"}, "the undo")
    assert cluster.get("pcs", "s")["spec"]["template"]["disruptionBudget"] == ONE


def test_it_is_adopted_after_an_orphaning_and_a_restore_and_goes_with_the_set(cluster, watch):
    start(cluster, pairs(), 6)
    before = wait_for_budget(cluster, "0 1 2", 1)

    backups.orphan(cluster)
    cluster.apply(pairs())
    backups.wait_until_owned(cluster)
    assert uid_of(wait_for_budget(cluster, "0 1 2", 1)) == uid_of(before)

    backups.orphan(cluster)
    cluster.delete("pdb", "s")
    backups.restore(cluster, [{**before, "spec": {**before["spec"], "minAvailable": 1}}])
    cluster.apply(pairs())
    backups.wait_until_owned(cluster)
    wait_for_budget(cluster, "0 1 2", 1)

    cluster.delete("pcs", "s")
    watch.nothing_left_behind()


def test_a_budget_of_the_users_own_is_left_alone_and_in_the_way(cluster, watch):
    theirs = cluster.create(own_budget("s"))
    start(cluster, pairs(), 6)

    assert "PodDisruptionBudget s exists and is not ours" in wait_for_error(cluster, "NameConflict")
    assert cluster.get("pdb", "s")["spec"] == theirs["spec"]

    cluster.delete("pdb", "s")
    wait_for_budget(cluster, "0 1 2", 1)
    cluster.create(own_budget("other"))
    with pytest.raises(ApiError, match="This pod has more than one PodDisruptionBudget"):
        evict(cluster, "s-0-a-0")


def test_it_holds_while_the_operator_is_down(bare_cluster, start_operator):
    cluster, operator = bare_cluster, start_operator()
    before = start(cluster, pairs(), 6)
    wait_for_budget(cluster, "0 1 2", 1)
    operator.stop()

    assert evict(cluster, "s-0-a-0")
    cluster.wait_gone("Pod", "s-0-a-0")
    cluster.wait_for("pdb", "s", lambda found: not found["status"].get("disruptedPods"))
    assert not any(evict(cluster, pod) for pod in pods(cluster))

    start_operator()
    drain(cluster, before)


def test_roles_that_lack_the_kind_cost_only_the_budget(bare_sandbox, bare_cluster, start_operator):
    cluster, namespace = bare_cluster, bare_cluster.namespace
    access = manifests(load_registry(), name="old", home=namespace, namespaces=[namespace])
    for obj in access:
        rules = [rule for rule in obj.get("rules", ()) if rule["apiGroups"] != ["policy"]]
        cluster.apply({**obj, "rules": rules} if rules else obj)
    account = bare_sandbox.service_account_kubeconfig(namespace, "old")
    start_operator(account, namespaces=[namespace])

    start(cluster, pairs(), 6)
    start(cluster, pcs(clique("a"), name="plain"), 1)

    assert "disruptionBudget is not enforced" in wait_for_error(cluster, "ApiMissing")
    cluster.wait_for("pcs", "s", lambda found: condition(found, "Ready")["reason"] == "ApiMissing")
    cluster.wait_for_condition("pcs", "plain", "Ready")

    for obj in access:
        cluster.apply(obj)
    wait_for_budget(cluster, "0 1 2", 1)
    cluster.wait_for_condition("pcs", "s", "Ready")


@pytest.fixture
def own_sandbox():
    with BlockingSandbox(Options(nodes=2)) as sandbox:
        yield sandbox


def test_the_guide(own_sandbox, start_operator, tmp_path):
    example = (ROOT / "examples/node-maintenance.yaml").read_text()
    assert all(line.strip() in example for line in block(PAGE, "yaml").splitlines())
    start_operator(own_sandbox.operator_kubeconfig)

    with Cluster(own_sandbox.kubeconfig) as cluster, Invariants(cluster) as watch:
        paste(own_sandbox, block(PAGE, "sh", "kubectl apply"), tmp_path)
        before = pods(cluster, "assistant")
        node = before["assistant-0-leader-0"]["spec"]["nodeName"]
        watch.mark()

        paste(own_sandbox, block(PAGE, "sh", "kubectl drain"), tmp_path)

        assert node not in {pod["spec"]["nodeName"] for pod in cluster.wait_for_pods(9)}
        assert watch.lowest_available(yaml.safe_load(example)) == 2

        paste(own_sandbox, block(PAGE, "sh", "restartTogether"), tmp_path)
        settle(cluster, "assistant")
        wait_for_budget(cluster, "0 1 2", 1, "assistant")
        before = uids(cluster, "assistant")
        assert evict(cluster, "assistant-1-worker-0")
        others = before.keys() - named(before, "assistant-1")
        cluster.eventually(lambda: survivors(cluster, before, "assistant") == others, "a restart")
