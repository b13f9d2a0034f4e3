from tests.support.sets import clique, pcs, with_image
from tests.support.steps import image, of_set, uids, wait_at_rest

GPU = {"nvidia.com/gpu": "1"}


def test_a_running_set_that_a_newer_rule_refuses_keeps_its_pods_and_can_be_edited(
    release, bare_cluster, start_operator
):
    """It requests a GPU with no limit, which works as a LimitRange supplies one."""
    cluster, here = bare_cluster, {"namespaces": [bare_cluster.namespace]}
    limits = {"limits": [{"type": "Container", "default": GPU}]}
    cluster.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "gpu"}, "spec": limits}
    )
    main = {"name": "main", "image": "app:1", "resources": {"requests": GPU}}
    manifest = pcs(clique("a", 2, pod={"containers": [main]}))
    old = start_operator(env=release.env, patient=False, **here)
    cluster.apply(manifest)
    cluster.wait_for_pods(2, of_set("s"))
    wait_at_rest(cluster, "s")
    before = uids(cluster, "s")
    assert old.stop() == 0 and release.wrote(old.log())

    start_operator(**here)
    cluster.scale("pcs", "s", 2)
    cluster.wait_for_pods(4, of_set("s"))
    assert before.items() < uids(cluster, "s").items()

    cluster.apply(with_image(manifest, "app:2"))
    cluster.eventually(lambda: [*map(image, cluster.list("Pod", of_set("s")))] == ["app:2"] * 2)

    cluster.apply(pcs(clique("a", 2, pod={"containers": [main]}), name="new"))
    cluster.wait_for_condition("pcs", "new", "Accepted", "False")
