"""A running set through both versions of the API, and what it is warned of with no webhook."""

from grove_backends.api import labels
from tests.support.commands import run
from tests.support.invariants import label
from tests.support.pages import paste
from tests.support.sets import clique, group, pcs
from tests.support.steps import pods, settle, start, survivors, wait_for_event

BETA = {"apiVersion": "grove.io/v1beta1"}


def test_a_set_is_written_scaled_and_exported_in_either_version(sandbox, cluster, watch, tmp_path):
    cliques = clique("a", autoscaling={"maxReplicas": 3}), clique("b", 1, 1), clique("c")
    manifest = pcs(*cliques, groups=[group("x", "bc")], backend="volcano")
    before = start(cluster, manifest | BETA, 3)
    target = cluster.get("hpa", "s-0-a")["spec"]["scaleTargetRef"]
    scale = f"/apis/{target['apiVersion']}/namespaces/{cluster.namespace}/podcliques/s-0-a/scale"
    assert cluster.request("GET", scale)["spec"]["replicas"] == 1

    # As Grove v0.2 leaves them.
    for kind, name in (("Pod", "s-0-a-0"), ("pclq", "s-0-x-0-c"), ("pcsg", "s-0-x")):
        (owner,) = cluster.get(kind, name)["metadata"]["ownerReferences"]
        cluster.patch(kind, name, {"metadata": {"ownerReferences": [owner | BETA]}})
    cluster.apply(manifest)
    script = f"""
        kubectl scale -n {cluster.namespace} pclq s-0-x-0-b --replicas 2
        kubectl get -n {cluster.namespace} pcs,pcsg,pclq,podgangs -o yaml | tee all.yaml
        grove-backends validate all.yaml
    """
    printed = paste(sandbox, script, tmp_path, cwd=tmp_path)

    assert "- apiVersion: grove.io/v1beta1" in printed
    assert printed.endswith("is valid on volcano\n")
    cluster.wait_for_pods(4)
    cluster.wait_for("Pod", "s-0-x-0-c-0", lambda pod: label(pod, labels.GROUP_POD_INDEX) == "2")
    assert label(pods(cluster)["s-0-x-0-b-1"], labels.GROUP_POD_INDEX) == "1"
    settle(cluster)
    assert survivors(cluster, before) == before.keys()


def test_a_variable_that_is_not_set_shows_in_status_an_event_and_explain(cluster, watch):
    container = {"name": "main", "image": "app:1", "args": ["--rank=$(GROVE_PCSG_POD_INDEX)"]}
    start(cluster, pcs(clique("a", pod={"containers": [container]})), 1)

    words = "GROVE_PCSG_POD_INDEX is set only in a scaling group"
    assert words in wait_for_event(cluster, "SpecWarning")["message"]
    shown = " ".join(run(cluster, "explain", "s").stdout.split())
    assert f"Warning: spec.template.cliques[0].spec.podSpec.containers[0].args[0]: {words}" in shown
