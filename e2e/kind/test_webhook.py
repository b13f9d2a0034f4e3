from e2e.support.builders import clique, clique_set
from e2e.support.waits import eventually


def test_apply_shows_every_error_at_once_and_verdicts_as_warnings(workloads):
    good = clique_set("llm", clique("worker", workloads.pod(), replicas=2), backend="yunikorn")
    good["spec"]["template"]["schedulingPolicy"] = {"placement": "Spread"}
    admitted = workloads.admit(good, "--dry-run=server")
    assert "Warning:" in admitted.stderr
    assert "on yunikorn" in admitted.stderr

    bad = clique_set(
        "llm",
        clique("leader", workloads.pod(), replicas=1, minAvailable=2),
        clique("worker", workloads.pod(container={"imagePulPolicy": "Never"})),
    )
    refused = workloads.apply(bad, check=False)
    assert refused.returncode == 1
    assert "cliques[0].spec.minAvailable" in refused.stderr
    assert "imagePulPolicy" in refused.stderr
    assert workloads.set("llm") is None


def test_a_dead_webhook_blocks_neither_scaling_nor_deleting(release, workloads):
    manifest = clique_set("llm", clique("worker", workloads.pod()))
    workloads.start(manifest, pods=1)
    release.scale(0)
    try:
        other = clique_set("other", clique("worker", workloads.pod()))
        assert "failed calling webhook" in workloads.apply(other, check=False).stderr

        workloads.kubectl("scale", "podcliqueset/llm", "--replicas=2")
        workloads.kubectl("scale", "podclique/llm-0-worker", "--replicas=2")
        assert workloads.set("llm")["spec"]["replicas"] == 2

        # This ends with the garbage collector updating the set, to remove its finalizer.
        workloads.kubectl("delete", "podcliqueset/llm", "--cascade=foreground", "--timeout=3m")
        eventually(lambda: not workloads.pods(), "the pods go with no operator")
    finally:
        release.scale(2)
