"""Taking over from Grove, on the model: every shape, cut short at every write, and life after."""

import pytest

from grove_backends.api import labels
from grove_backends.backends.schedulers import default, kai, volcano
from grove_backends.objects import kinds
from grove_backends.objects.clock import stamp
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import annotations_of, labels_of, status_of
from grove_backends.plan.gang.pod import parse_pod
from grove_backends.plan.takeover.holdings import GANG_MAP
from tests.support.grove import SHAPES, as_authored, rich, small
from tests.support.model import image, is_serving, uid, world
from tests.support.replicas import table
from tests.support.sets import with_clique, with_image
from tests.support.takeover import Left, world_with_old_kai

KEPT_KINDS = (
    *(kinds.GROUP, kinds.CLIQUE, kinds.SERVICE, kinds.HPA, kinds.CLAIM, kinds.COMPUTE_DOMAIN),
)
# Scaled away from the template, with gaps, a name of digits, and a scaled gang that has no room.
IRREGULAR = {
    "sizes": {"s-0-a": 4, "s-0-x": 3},
    "indices": {"s-0-x-1-c": [0, 2]},
    "names": {"s-0-a-1": "24567"},
    "gated": ["s-0-x-2-", "s-0-a-3"],
}
every_shape = pytest.mark.parametrize("shape", SHAPES)


def irregular(shape, **options):
    gated = {"gated": ["s-0-a-3"]} if SHAPES[shape].groups == "aggregate" else {}
    return Left(rich(priorityClassName="high"), shape, **(IRREGULAR | gated), **options)


def identities(left):
    return {uid(obj) for kind in KEPT_KINDS for obj in left.objects[kind].values()}


def assert_taken_over(left, before, pods=13):
    assert left.lost() == []
    assert before <= identities(left)
    assert find(left.owner, "Ready")["status"] == "True"
    assert "updateProgress" not in status_of(left.owner)
    assert status_of(left.owner)["backend"] == left.shape.backend
    assert sum(map(is_serving, left.pods.values())) == len(left.pods) == pods
    every = [obj for found in left.objects.values() for obj in found.values()]
    assert [obj for obj in every if obj["metadata"].get("finalizers")] == []
    assert left.objects[GANG_MAP] == {}
    groups = [g for kind in (kai.POD_GROUP, volcano.POD_GROUP) for g in left.objects[kind].values()]
    assert all(labels.COHORT in labels_of(group) for group in groups)
    assert left.endangered() == []


@pytest.mark.slow
@pytest.mark.parametrize("shape", [*SHAPES, "old-kai"])
def test_the_command_and_then_the_operator_may_die_after_any_write(shape):
    old_kai = shape == "old-kai"
    left = irregular("kai", within=world_with_old_kai()) if old_kai else irregular(shape)
    before, foretold, made = identities(left), left.review(), 0

    while writes := left.next_writes():
        # A step's writes land in any order.
        left.apply(writes[made % len(writes)])
        made += 1
        left.collect_garbage()
        assert (left.lost(), left.endangered()) == ([], [])
        if not left.objects[kinds.REVISION]:
            assert left.first_write_of_a_new_operator() is None
    assert made == sum(len(step.writes) for step in foretold.steps)

    while write := left.first_write_of_a_new_operator():
        left.carry_out([write])
        assert (left.lost(), left.endangered()) == ([], [])
    left.settle(wait=86_400)

    assert_taken_over(left, before)
    assert sorted(left.objects[kinds.GANG]) == ["s-0", "s-0-x-0", "s-0-x-1"]
    assert left.review().steps == []


@pytest.mark.slow
@every_shape
def test_an_operator_whose_cache_lags_behind_the_command_takes_no_pod(shape):
    start = irregular(shape)
    adopted, kinds_seen = (
        start.fork().adopt(),
        [kind for kind, found in start.objects.items() if found],
    )
    for stale in ([kind] for kind in kinds_seen), [kinds_seen[1:]]:
        for lagging in stale:
            left = adopted.fork()
            left.cache.update({kind: dict(start.objects[kind]) for kind in lagging})
            left.catch_up(kinds.REVISION)
            for _ in range(6):
                for key in (None, 0):
                    left.carry_out(left.plan(key))
            left.settle()
            assert_taken_over(left, identities(start))


def test_the_pod_grouper_is_kept_off_before_anything_else():
    first = Left(small(), "kai-pod-grouper").next_writes()

    skip = {"kai.scheduler/skip-podgrouper": "true"}
    assert [(w.kind, w.body["metadata"]["annotations"]) for w in first] == [(kinds.POD, skip)] * 4


def test_both_of_volcanos_annotations_name_our_group():
    left = Left(small(), "volcano").adopted()

    notes = annotations_of(left.pods[left.pod("s-0-a-0")])
    assert notes["scheduling.volcano.sh/group-name"] == notes["scheduling.k8s.io/group-name"]
    assert left.objects[volcano.POD_GROUP][notes["scheduling.k8s.io/group-name"]]["spec"][
        "minResources"
    ]


@table("api, cohort", {"with-the-workload-api": ("v1beta1", "1"), "without": ("none", "0")})
def test_no_successor_waits_in_a_group_that_adopted_pods_cannot_join(api, cohort):
    left = Left(small(), "default", within=world(api)).adopted()

    left.delete(kinds.POD, left.pod("s-0-a-0"))
    left.settle()

    assert labels_of(left.pods["s-0-a-0"])[labels.COHORT] == cohort
    groups = left.objects[default.POD_GROUP].values()
    new = [g["spec"]["schedulingPolicy"] for g in groups if labels_of(g)[labels.COHORT] == "1"]
    assert new == [{"gang": {"minCount": 1}}] * (api != "none")


def test_the_node_pool_of_a_group_is_kept():
    left, pool = Left(small()), {"kai.scheduler/node-pool": "h100"}
    left.patch(kai.POD_GROUP, "s-0", {"metadata": {"labels": pool}})

    assert any("node-pool" in note for note in left.review().notes)
    group = annotations_of(left.adopted().pods[left.pod("s-0-a-0")])["pod-group-name"]
    assert pool.items() <= labels_of(left.objects[kai.POD_GROUP][group]).items()


def test_only_groves_finalizers_are_removed():
    left = Left(small())
    finalizers = ["grove.io/podcliqueset.grove.io", "example.com/mine", "grove.io/mine"]
    left.patch(kinds.SET, "s", {"metadata": {"finalizers": finalizers}})

    assert left.adopt().owner["metadata"]["finalizers"] == finalizers[1:]


def test_a_terminating_pod_leaves_its_index_to_its_successor():
    left = Left(small())
    live = left.pods[left.pod("s-0-a-0")]
    old = {"name": "s-0-a-bbbbb", "uid": None, "deletionTimestamp": stamp(left.now)}
    left.put(kinds.POD, {**live, "metadata": {**live["metadata"], **old}})

    assert left.adopted().lost() == []
    assert len(left.pods) == 4


def test_a_failed_pod_is_replaced():
    left = Left(small())
    left.set_pod_state(left.pod("s-0-a-1"), "Failed", ready=False)

    left.adopt().settle(wait=60)

    assert left.lost() == ["s-0-a-1"]
    assert is_serving(left.pods["s-0-a-1"])


def test_a_breach_is_timed_afresh():
    left = Left(small(terminationDelay="1m"))
    left.set_pod_state(left.pod("s-0-a-1"), "Running", ready=False)

    left.adopt().settle(wait=59)
    assert left.lost() == []
    left.now += 3
    left.settle()
    assert len(left.lost()) == 4


def test_a_gang_that_lost_a_pod_while_nobody_watched_is_mended():
    left = Left(small(), indices={"s-0-a": [1]}).adopted()

    assert (left.lost(), left.endangered()) == ([], [])
    assert is_serving(left.pods["s-0-a-0"])
    assert status_of(left.objects[kinds.CLIQUE]["s-0-a"])["scheduledOnce"]["minAvailable"] == 2


def test_a_clique_scaled_below_its_minimum_is_no_breach():
    left = Left(small(terminationDelay="1s"), sizes={"s-0-a": 1})

    left.adopt().settle(wait=3600)

    assert left.lost() == []


@table(
    "name, hostname, index",
    {
        "groves": ("s-0-a-x7k2p", "s-0-a-3", 3),
        "all-digits": ("s-0-a-24567", "s-0-a-0", 0),
        "cut-short": ("c" * 58 + "x7k2p", "c" * 60 + "-1", 1),
        "ours": ("s-0-a-24567", "s-0-a-24567", None),
        "ours-with-a-suffix": ("s-0-a-3-bcdf2", "s-0-a-3", None),
        "a-copy": ("s-0-a-debug", "s-0-a-3", None),
        "no-hostname": ("s-0-a-x7k2p", "", None),
    },
)
def test_only_a_random_name_takes_its_index_from_the_hostname(name, hostname, index):
    metadata = {"name": name, "namespace": "ns", "uid": "u", "resourceVersion": "1"}

    assert parse_pod({"metadata": metadata, "spec": {"hostname": hostname}}).adopted_index == index


def test_under_on_delete_outdated_pods_are_adopted_as_outdated():
    left = Left(small(strategy={"type": "OnDelete"}))
    left.relabel(left.pod("s-0-a-1"), {labels.TEMPLATE_HASH: "earlier"})

    assert "pods that stay on an earlier template until you delete them: 1" in left.review().notes
    left.adopted().restart_operator()
    left.settle()

    assert left.lost() == []
    assert status_of(left.objects[kinds.CLIQUE]["s-0-a"])["updatedReplicas"] == 1


# Life after.


@every_shape
def test_a_replacement_a_scale_a_rollout_and_a_switch(shape):
    left = irregular(shape).adopted()
    manifest = as_authored(rich(priorityClassName="high"), left.shape)

    left.edit(manifest)
    assert left.lost() == [], "the manifest as its author spells it is no edit"

    left.delete(kinds.POD, left.pod("s-0-a-1"))
    left.settle()
    assert left.lost() == ["s-0-a-1"]
    assert is_serving(left.pods["s-0-a-1"])

    left.patch(kinds.CLIQUE, "s-0-a", {"spec": {"replicas": 6}})
    left.patch(kinds.GROUP, "s-0-x", {"spec": {"replicas": 2}})
    left.settle()
    assert len(left.bound()) == 12

    def never_two_down(write):
        serving = [
            name for name, pod in left.pods.items() if name[:6] == "s-0-a-" and is_serving(pod)
        ]
        assert len(serving) >= 4 + (not left.shape.coherent)

    left.before_write = never_two_down
    left.edit(manifest := with_image(manifest, "app:2", "a"))
    assert [name for name in left.lost() if "-x-" in name and "-x-2-" not in name] == []
    assert {image(left.pods[f"s-0-a-{i}"]) for i in range(6)} == {"app:2"}

    left.before_write = lambda write: None
    manifest["metadata"]["labels"] = {labels.BACKEND: "koordinator"}
    left.edit(manifest)
    assert status_of(left.owner)["backend"] == "koordinator"
    assert all(name == pod["spec"]["hostname"] for name, pod in left.pods.items())
    assert "s-0-x-1-c-1" in left.pods, "the gap is closed"
    assert find(left.owner, "Ready")["status"] == "True"


def test_scaling_in_keeps_the_adopted_pods_that_it_should():
    left = Left(rich()).adopted()
    left.set_pod_state(left.pod("s-0-a-0"), "Running", ready=False)

    left.patch(kinds.CLIQUE, "s-0-a", {"spec": {"replicas": 2}})
    left.patch(kinds.CLIQUE, "s-0-x-0-c", {"spec": {"replicas": 1}})
    left.settle()

    assert left.lost() == ["s-0-a-0", "s-0-x-0-c-1"]
    assert "s-0-a-0-gpu" not in left.objects[kinds.CLAIM]


def test_a_successor_waits_for_an_adopted_parent_and_groves_waiter_is_not_ours():
    left = Left(small()).adopted()
    left.set_pod_state(left.pod("s-0-x-0-b-0"), "Running", ready=False)
    left.delete(kinds.POD, left.pod("s-0-a-0"))
    left.settle()
    assert annotations_of(left.pods["s-0-a-0"])[labels.MAY_START] == "false"

    left.set_pod_state(left.pod("s-0-x-0-b-0"), "Running", ready=True)
    left.settle()

    assert is_serving(left.pods["s-0-a-0"])
    assert labels.MAY_START not in annotations_of(left.pods[left.pod("s-0-a-1")])


@table(
    "changes",
    {
        "hidden-from-the-watch": {labels.MANAGED_BY: None},
        "another-index": {labels.POD_INDEX: "0"},
        "groves-hash-again": {labels.TEMPLATE_HASH: "5f7c9d8b6c4d5f7c9d8"},
        "no-epoch": {labels.EPOCH: None, labels.COHORT: None},
    },
)
def test_the_labels_of_an_adopted_pod_are_put_back(changes):
    left = irregular("kai").adopted()
    name = left.pod("s-0-a-1")
    before = labels_of(left.pods[name])

    left.relabel(name, changes)
    left.settle()

    assert labels_of(left.pods[name]) == before
    assert (left.lost(), len(left.pods)) == ([], 13)


@table(
    "missing",
    {
        "nothing": (),
        "revisions": (kinds.REVISION,),
        "podgangs": (kinds.GANG,),
        "cliques": (kinds.CLIQUE, kinds.GROUP),
        "all-but-pods": (kinds.REVISION, kinds.GANG, kinds.CLIQUE, kinds.GROUP),
    },
)
def test_a_restore_keeps_adopted_pods(missing):
    left = irregular("kai").adopted()
    manifest = left.owner
    for kind, found in left.objects.items():
        for name in list(found) if kind is not kinds.SET else ():
            status = {} if kind is kinds.POD else {"status": None}
            left.patch(kind, name, {"metadata": {"ownerReferences": None}, **status})
    for kind in missing:
        left.objects[kind].clear()

    left.apply_again(manifest)
    left.settle()

    assert (left.lost(), len(left.pods)) == ([], 13)
    assert all(pod["metadata"]["ownerReferences"] for pod in left.pods.values())
    assert find(left.owner, "Ready")["status"] == "True"


def test_an_older_crd_that_prunes_the_index_costs_no_pod():
    left = irregular("kai").adopted()
    for name, gang in list(left.objects[kinds.GANG].items()):
        roles = [
            {**role, "podReferences": [{**r, "index": None} for r in role["podReferences"]]}
            for role in gang["spec"]["podgroups"]
        ]
        for reference in (r for role in roles for r in role["podReferences"]):
            del reference["index"]
        left.patch(kinds.GANG, name, {"spec": {"podgroups": roles}})

    left.settle()

    assert (left.lost(), len(left.pods)) == ([], 13)


# Refusals.


def edited(kind, name, patch):
    return lambda left: left.patch(kind, name, patch)


def of_pod(hostname, patch):
    return lambda left: left.patch(kinds.POD, left.pod(hostname), patch)


def applied(change):
    return lambda left: left.edit(change(left.owner))


def unnamed_domain(left):
    service = left.objects[kinds.SERVICE]["s-0"]
    left.put(kinds.COMPUTE_DOMAIN, {**service, "metadata": {**service["metadata"], "uid": None}})


def stray_domain(left):
    service = left.objects[kinds.SERVICE]["s-0"]
    metadata = {**service["metadata"], "uid": None, "name": "s-0-other"}
    left.put(kinds.COMPUTE_DOMAIN, {**service, "metadata": metadata})


MIGRATING = {"type": "PodGangMigrationInProgress", "status": "True"}
DELETED = {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}
IN_A_RACK = {"spec": {"template": {"topologyConstraint": {"packDomain": "rack"}}}}
STRANGERS = {"metadata": {"ownerReferences": None}}


@table(
    "damage, says",
    {
        "invalid-here": (edited(kinds.SET, "s", {"spec": {"colour": 1}}), "spec.colour"),
        "no-binding": (edited(kinds.SET, "s", IN_A_RACK), "apply the ClusterTopologyBinding"),
        "deleted": (edited(kinds.SET, "s", DELETED), "metadata.deletionTimestamp"),
        "updating": (
            edited(kinds.SET, "s", {"status": {"updateProgress": {"updateEndedAt": None}}}),
            "an update is under way",
        ),
        "scaling": (
            edited(kinds.SET, "s", {"status": {"scalingProgress": {"to": 1}}}),
            "a change of scale is under way",
        ),
        "migrating": (
            edited(kinds.SET, "s", {"status": {"conditions": [MIGRATING]}}),
            "PodGangMigrationInProgress",
        ),
        "a-gap-in-the-replicas": (
            edited(kinds.SET, "s", {"spec": {"replicas": 1}}),
            "it is in replica 1, but spec.replicas is 1",
        ),
        "a-group-scaled-in": (
            edited(kinds.GROUP, "s-0-x", {"spec": {"replicas": 1}}),
            "PodClique s-0-x-1-b: the set's spec and its groups' sizes have no place",
        ),
        "a-clique-scaled-in": (
            edited(kinds.CLIQUE, "s-0-a", {"spec": {"replicas": 1}}),
            "it has 2 pods, but spec.replicas is 1",
        ),
        "a-clique-deleted": (edited(kinds.CLIQUE, "s-0-a", DELETED), "s-0-a: it is being deleted"),
        "a-clique-misfiled": (
            edited(kinds.CLIQUE, "s-0-a", {"metadata": {"labels": {labels.REPLICA_INDEX: "1"}}}),
            "does not fit its name",
        ),
        "edited-since": (applied(lambda m: with_image(m, "app:2", "a")), "another template"),
        "relabelled-since": (
            applied(lambda m: with_clique(m, "a", labels={"new": "1"})),
            "another template",
        ),
        "an-outdated-pod": (
            of_pod("s-0-a-0", {"metadata": {"labels": {labels.TEMPLATE_HASH: "x"}}}),
            "1 of its pods have an earlier template",
        ),
        "twins": (of_pod("s-0-a-0", {"spec": {"hostname": "s-0-a-1"}}), "has its hostname too"),
        "no-hostname": (of_pod("s-0-a-0", {"spec": {"hostname": None}}), "name and hostname"),
        "another-backend": (
            edited(kinds.SET, "s", {"metadata": {"labels": {labels.BACKEND: "volcano"}}}),
            'its pods run on "kai-scheduler", but the set selects backend volcano',
        ),
        "another-configuration": (
            edited(kinds.SET, "s", {"status": {"adoption": {"backend": "mine"}}}),
            "pass the operator's --config",
        ),
        "another-queue": (
            edited(kai.POD_GROUP, "s-0", {"spec": {"queue": "research"}}),
            'schedulingPolicy.queue: its pods run with queue "research"',
        ),
        "another-priority": (
            edited(kai.POD_GROUP, "s-0", {"spec": {"priorityClassName": "inference"}}),
            "spec.template.priorityClassName",
        ),
        "not-preemptible": (
            edited(kai.POD_GROUP, "s-0", {"spec": {"preemptibility": "non-preemptible"}}),
            "schedulingPolicy.preemptible",
        ),
        "a-strangers-group": (edited(kai.POD_GROUP, "s-0", STRANGERS), "the set does not own it"),
        "a-strangers-podgang": (edited(kinds.GANG, "s-0", STRANGERS), "it is not the set's"),
        "auto-mnnvl": (unnamed_domain, "grove.io/auto-mnnvl"),
        "what-the-operator-would-delete": (stray_domain, "s-0-other: the operator would delete it"),
    },
)
def test_it_refuses_with_a_reason_and_no_step(damage, says):
    left = Left(small(replicas=2))
    damage(left)

    review = left.review()

    assert says in "\n".join(map(str, review.problems))
    assert review.steps == []


@table("shape, refused", {"renamed": ("epochs", True), "not-renamed": ("volcano", False)})
def test_no_gang_is_renamed_while_groves_waiter_runs(shape, refused):
    left = Left(small(), shape)
    left.set_pod_state(left.pod("s-0-a-0"), "Pending", ready=False)

    assert [p.cause[:24] for p in left.review().problems] == ["it waits for its parents"] * refused


def test_a_dry_run_works_while_grove_runs():
    left = Left(small(), seen=False)
    held = {"holderIdentity": "grove", "renewTime": stamp(left.now), "leaseDurationSeconds": 15}
    left.leases = [{"metadata": {"namespace": "grove", "name": "lease"}, "spec": held}]

    review = left.review()
    assert [problem.field for problem in review.awaited] == ["Lease grove/lease", "status.adoption"]
    assert review.steps and not review.problems

    left.now += 15
    assert [problem.field for problem in left.review().awaited] == ["status.adoption"]
    left.patch(kinds.SET, "s", {"spec": {"replicas": 2}})
    assert [problem.field for problem in left.review().problems] == ["status.observedGeneration"]


def test_nothing_but_the_command_starts_a_takeover():
    left = Left(small())
    before = {kind: dict(found) for kind, found in left.objects.items() if kind is not kinds.SET}

    left.patch(kinds.SET, "s", {"metadata": {"finalizers": None}, "status": {"adoption": None}})
    left.settle(wait=86_400)

    assert all(left.objects[kind] == found for kind, found in before.items())
    assert "run: grove-backends adopt s -n ns" in find(left.owner, "Accepted")["message"]


def test_a_set_that_is_ours_is_not_adopted_again_whatever_it_claims():
    left = Left(small()).adopted()
    left.patch(kinds.SET, "s", {"status": {"adoption": {"backend": "kai"}}})
    left.patch(kinds.CLIQUE, "s-0-a", {"metadata": {"annotations": None}})

    review = left.review()

    assert (review.is_ours, review.steps) == (True, [])
    left.settle()
    assert (left.lost(), "adoption" in status_of(left.owner)) == ([], False)


def test_a_set_that_grove_has_run_since_awaits_adoption_despite_its_revision():
    left = Left(small())
    revisions = left.fork().adopted().objects[kinds.REVISION]
    left.objects[kinds.REVISION].update(revisions)

    left.restart_operator()
    left.settle(wait=86_400)

    assert find(left.owner, "Accepted")["reason"] == "ManagedByGrove"
    assert left.adopted().lost() == []
    assert find(left.owner, "Ready")["status"] == "True"


def test_a_set_with_no_replicas_only_loses_its_finalizer():
    left = Left(small(replicas=0))

    assert [write.body["metadata"]["finalizers"] for write in left.next_writes()] == [None]


def test_a_size_that_is_not_the_templates_is_named():
    left = Left(small())
    assert not any("keep their size" in note for note in left.review().notes)

    left.edit(with_clique(left.owner, "a", spec={"replicas": 4}))

    assert any("s-0-a (2, not 4)" in note for note in left.review().notes)
