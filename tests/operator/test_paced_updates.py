"""`rollingUpdate`, and the strategy Coherent."""

import pytest

from grove_backends.sandbox import BEHAVIOR
from grove_backends.testing.cluster import condition, is_ready
from tests.support.invariants import name_of
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.steps import (
    group_of,
    image,
    images,
    pods,
    start,
    survivors,
    wait_for_event,
    wait_for_update,
)


def serving(found, role, tag=None):
    mine = (pod for pod in found if name_of(pod).split("-")[-2] == role and is_ready(pod))
    return sum("deletionTimestamp" not in p["metadata"] and tag in (None, image(p)) for p in mine)


def test_an_update_takes_max_unavailable_and_reports_its_deadline(cluster, watch):
    pace = {"maxUnavailable": "50%", "progressDeadline": "1s"}
    manifest = pcs(clique("a", 5, 1, rollingUpdate=pace), backend="volcano")
    before = start(cluster, manifest, 5, watch)

    cluster.apply(with_clique(manifest, "a", annotations={BEHAVIOR: "unready"}))

    wait_for_event(cluster, "ProgressDeadlineExceeded")
    assert condition(cluster.get("pcs", "s"), "Stalled")["reason"] == "ProgressDeadlineExceeded"
    cluster.wait_for(
        "pclq", "s-0-a", lambda c: condition(c, "UpdateInProgress")["status"] == "Unknown"
    )
    assert len(survivors(cluster, before)) == 3

    cluster.apply(with_image(manifest, "app:2"))
    wait_for_update(cluster)
    assert condition(cluster.get("pcs", "s"), "UpdateInProgress")["reason"] == "NoActiveUpdate"
    assert set(images(cluster).values()) == {"app:2"}
    assert min(watch.series(lambda now: serving(now, "a"))) == 3


@pytest.mark.parametrize(
    "backend",
    [
        "kai",
        *(pytest.param(b, marks=pytest.mark.soak) for b in ("default", "volcano", "koordinator")),
    ],
)
def test_a_coherent_update_keeps_both_versions_in_proportion(cluster, watch, backend):
    cliques, groups = (clique("a", 4, 2), clique("b")), [group("x", "b", 2)]
    manifest = pcs(*cliques, groups=groups, backend=backend, strategy={"type": "Coherent"})
    start(cluster, manifest, 6, watch)

    cluster.apply(with_image(manifest, "app:2"))
    wait_for_update(cluster)

    def counts(now):
        return [serving(now, role, tag) for tag in ("app:1", "app:2") for role in "ab"]

    for old_a, old_b, new_a, new_b in watch.series(counts):
        assert (old_a >= 2 and old_b) or (new_a >= 2 and new_b), (
            "no version had the minimum of both roles"
        )
    groups = {name: group_of(pod) for name, pod in pods(cluster).items()}
    assert groups["s-0-a-0"] == groups["s-0-a-1"] == groups["s-0-x-0-b-0"] != groups["s-0-a-2"]
    assert set(images(cluster).values()) == {"app:2"}
