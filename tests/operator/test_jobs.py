"""Jobs, from start to end."""

import pytest

from grove_backends.api import labels
from grove_backends.backends.core.registry import load_registry
from grove_backends.objects.clock import seconds
from grove_backends.testing.cluster import condition
from tests.support.commands import run
from tests.support.invariants import GANG, label, uid_of
from tests.support.job_steps import (
    attempt_of,
    end,
    evict_pod,
    groups_left,
    wait_for_attempt,
    wait_for_ending,
)
from tests.support.jobs import (
    FAIL_ON_42,
    IGNORE_DISRUPTION,
    ON_FAILURE,
    job,
    pipeline,
    restarted,
    standing,
)
from tests.support.sets import clique, group, pcs, with_clique, with_image
from tests.support.steps import (
    group_of,
    images,
    is_unschedulable,
    outlast,
    pods,
    settle,
    start,
    uids,
    wait_for_event,
    wait_for_reason,
)

pytestmark = pytest.mark.slow

WORKERS = [f"s-0-w-{index}" for index in range(4)]


def test_pods_that_succeed_far_apart_complete_the_job(cluster, watch):
    before = start(cluster, job(terminationDelay="1s"), 4, watch)

    end(cluster, 0, *WORKERS[:3])
    outlast(cluster, "1s")
    assert standing(cluster.get("pcs", "s")) == ("Running", 1, 0)
    end(cluster, 0, WORKERS[3])

    owner = wait_for_ending(cluster, "Complete")
    assert standing(owner) == ("Complete", 1, 0)
    assert owner["status"]["job"]["succeededIndexes"] == "0"
    assert {name: uid_of(cluster.get("Pod", name)) for name in WORKERS} == before
    cluster.wait_for_condition("pcs", "s", "Ready")


def test_the_launcher_decides_and_the_workers_go(cluster, watch):
    workers = clique("w", 2, pod={"restartPolicy": "Always"})
    start(cluster, job(clique("run"), workers, policy={"successCliques": ["run"]}), 3, watch)
    cluster.steer("s-0-w-0", stop_after="never")

    end(cluster, 0, "s-0-run-0")
    cluster.wait_for("Pod", "s-0-w-0", lambda pod: pod["metadata"]["deletionTimestamp"])
    end(cluster, 143, "s-0-w-0")
    cluster.steer("s-0-w-0", stop_after=0)

    cluster.eventually(lambda: cluster.names("Pod") == ["s-0-run-0"])
    settle(cluster)
    assert standing(wait_for_ending(cluster, "Complete")) == ("Complete", 1, 0)
    assert not condition(cluster.get("pcs", "s"), "Failed")


def test_a_failure_names_its_pod_which_stays_while_its_peers_go(cluster, watch):
    start(cluster, job(), 4, watch)

    end(cluster, 7, "s-0-w-2")

    failed = condition(wait_for_ending(cluster, "Failed"), "Failed")
    assert failed["reason"] == "BackoffLimitExceeded"
    assert failed["message"].endswith("container main of pod s-0-w-2 exited with code 7")
    cluster.eventually(lambda: cluster.names("Pod") == ["s-0-w-2"])
    assert cluster.wait_for_condition("pcs", "s", "Stalled")["message"] == failed["message"]
    assert watch.created() == []


def test_two_retries_make_three_attempts(cluster, watch):
    cluster.apply(job(policy={"backoffLimit": 2}))

    for attempt in (1, 2, 3):
        last = wait_for_attempt(cluster, attempt, 4)
        end(cluster, 1, "s-0-w-0")

    assert standing(wait_for_ending(cluster, "Failed")) == ("Failed", 3, 2)
    cluster.eventually(lambda: cluster.names("Pod") == ["s-0-w-0"])
    assert uid_of(cluster.get("Pod", "s-0-w-0")) == last["s-0-w-0"]
    assert sorted(watch.created()) == sorted(WORKERS * 3)


def test_eight_pods_that_fail_together_spend_one_retry(cluster, watch):
    cliques = clique("a", 2), clique("b", 2)
    manifest = job(*cliques, groups=[group("g", "b", 3)], policy={"backoffLimit": 5})
    before = start(cluster, manifest, 8, watch)

    end(cluster, 1, *before)

    wait_for_attempt(cluster, 2, 8)
    settle(cluster)
    assert standing(cluster.get("pcs", "s")) == ("Running", 2, 1)


def test_the_next_attempt_waits_for_a_slow_pod(cluster, watch):
    cliques = clique("a", 2), clique("b")
    manifest = job(*cliques, groups=[group("g", "b", 2)], policy={"backoffLimit": 1})
    start(cluster, manifest, 4, watch)
    cluster.steer(slow := "s-0-g-1-b-0", stop_after="never")

    end(cluster, 1, "s-0-a-0")

    cluster.eventually(lambda: cluster.names("Pod") == [slow])
    wait_for_reason(cluster, "pcs", "s", "Terminating")
    settle(cluster)
    assert watch.created() == []
    cluster.steer(slow, stop_after=0)
    wait_for_attempt(cluster, 2, 4)


def test_it_does_not_wait_for_one_that_is_stuck(bare_cluster, start_operator):
    cluster = bare_cluster
    start_operator(config={"stuckPodSeconds": 1})
    quick = clique("w", 4, pod={"terminationGracePeriodSeconds": 1})
    start(cluster, job(quick, policy={"backoffLimit": 1}), 4)
    cluster.steer("s-0-w-3", stop_after="never")

    end(cluster, 1, "s-0-w-0")

    assert "s-0-w-3" not in wait_for_attempt(cluster, 2, 4)
    assert standing(cluster.get("pcs", "s")) == ("Running", 2, 1)


def test_pods_that_had_succeeded_run_again_in_a_new_group(cluster, watch):
    before = start(cluster, job(backend="volcano", policy={"backoffLimit": 1}), 4, watch)
    old_group = group_of(cluster.get("Pod", "s-0-w-0"))
    end(cluster, 0, *WORKERS[:2])
    cluster.wait_for("pclq", "s-0-w", lambda c: len(c["status"]["finished"][0]["nodes"]) == 2)

    end(cluster, 1, "s-0-w-3")

    assert {*wait_for_attempt(cluster, 2, 4).values()}.isdisjoint(before.values())
    (new_group,) = {group_of(pod) for pod in pods(cluster).values()}
    assert new_group != old_group
    cluster.eventually(lambda: groups_left(cluster) == [new_group])
    assert cluster.get("podgroups.scheduling.volcano.sh", new_group)["spec"]["minMember"] == 4


@pytest.mark.parametrize(("rules", "spent"), [([IGNORE_DISRUPTION], 0), ([], 1)])
def test_a_drain_is_free_only_under_the_ignore_rule(cluster, watch, rules, spent):
    start(cluster, job(rules=rules, policy={"backoffLimit": 1}), 4, watch)

    evict_pod(cluster, "s-0-w-1")

    wait_for_attempt(cluster, 2, 4)
    owner = cluster.get("pcs", "s")
    assert standing(owner) == ("Running", 2, spent)
    expected = "pod s-0-w-1 was disrupted (EvictionByEvictionAPI)"
    assert owner["status"]["job"]["lastFailure"] == expected


def test_an_exit_with_0_in_a_shutdown_is_no_success(cluster, watch):
    start(cluster, job(clique("w")), 1, watch)

    end(cluster, 0, "s-0-w-0", disrupted=True)

    assert "was disrupted" in condition(wait_for_ending(cluster, "Failed"), "Failed")["message"]


def test_fail_job_wins_over_peers_that_fail_with_it(bare_cluster, start_operator):
    cluster, operator = bare_cluster, start_operator()
    start(cluster, job(rules=[FAIL_ON_42], policy={"backoffLimit": 3}), 4)
    operator.kill()
    end(cluster, 1, *WORKERS[:3])
    end(cluster, 42, WORKERS[3])

    operator.start()

    owner = wait_for_ending(cluster, "Failed")
    assert standing(owner) == ("Failed", 1, 0)
    assert condition(owner, "Failed")["reason"] == "PodFailurePolicy"
    assert "pod s-0-w-3 exited with code 42" in condition(owner, "Failed")["message"]


def test_a_succeeded_pod_that_is_on_record_may_be_deleted(cluster, watch):
    start(cluster, job(), 4, watch)
    end(cluster, 0, "s-0-w-0")
    cluster.wait_for("pclq", "s-0-w", lambda live: live["status"]["finished"])

    cluster.delete("Pod", "s-0-w-0")
    settle(cluster)
    end(cluster, 0, *WORKERS[1:])

    assert standing(wait_for_ending(cluster, "Complete")) == ("Complete", 1, 0)
    assert watch.created() == []


def test_one_that_went_unseen_counts_as_lost(bare_cluster, start_operator):
    cluster, operator = bare_cluster, start_operator()
    start(cluster, job(), 4)
    operator.kill()
    end(cluster, 0, *WORKERS)
    cluster.delete("Pod", "s-0-w-0")

    operator.start()

    failed = condition(wait_for_ending(cluster, "Failed"), "Failed")
    assert failed["message"].endswith("pod s-0-w-0 was lost")


def test_container_restarts_spend_the_limit(cluster, watch):
    before = start(cluster, job(clique("w", 4, pod=ON_FAILURE), policy={"backoffLimit": 2}), 4)

    for name in WORKERS[:2]:
        cluster.patch("Pod", name, {"status": restarted(1)}, subresource="status")
    cluster.wait_for("pcs", "s", lambda live: standing(live) == ("Running", 1, 2))
    assert uids(cluster) == before
    cluster.steer("s-0-w-3", "crash-loop")

    failed = condition(wait_for_ending(cluster, "Failed"), "Failed")
    assert failed["message"].endswith("container main of pod s-0-w-3 exited with code 1")
    cluster.eventually(lambda: not pods(cluster))


def test_a_long_back_off_never_lets_one_rank_restart_alone(cluster, watch):
    """The pauses are 0, 5, 10 and 20 s, and failedPodSeconds is 10."""
    cluster.apply(job(clique("w", 2), policy={"backoffLimit": 4}, terminationDelay="1s"))

    for attempt in (1, 2, 3, 4):
        wait_for_attempt(cluster, attempt, 2)
        end(cluster, 1, "s-0-w-0")

    wait_for_attempt(cluster, 5, 2)
    end(cluster, 1, "s-0-w-0")
    assert standing(wait_for_ending(cluster, "Failed")) == ("Failed", 5, 4)
    assert sorted(watch.created()) == sorted(WORKERS[:2] * 5)
    born = [seconds(c.obj["metadata"]["creationTimestamp"]) for c in watch.changes()]
    *_, fourth, fifth = sorted({at for at in born if at + 1 not in born})
    assert fifth - fourth >= 18


@pytest.mark.parametrize(
    "manifest", [job, lambda **o: pcs(clique("w", 4), **o)], ids=["job", "service"]
)
def test_a_resume_takes_the_edit_that_was_made_meanwhile(cluster, watch, room, manifest):
    manifest = with_clique(manifest(backend="kai"), "w")
    pod_spec = manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"]
    pod_spec["nodeSelector"] = {"kubernetes.io/os": "linux"}
    start(cluster, manifest, 4, watch)

    manifest["spec"]["suspend"] = True
    cluster.apply(manifest)
    cluster.wait_for_condition("pcs", "s", "Suspended")
    assert cluster.names("Pod") == groups_left(cluster) == []
    pod_spec.update(room.pod)
    cluster.apply(manifest)
    settle(cluster)
    assert watch.created() == []
    manifest["spec"]["suspend"] = False
    cluster.apply(manifest)

    resumed = cluster.wait_for_pods(4)
    assert [pod["spec"]["nodeSelector"] for pod in resumed] == [room.pod["nodeSelector"]] * 4
    assert sorted(watch.created()) == WORKERS
    assert cluster.wait_for_condition("pcs", "s", "Suspended", "False")["reason"] == "Resumed"
    if "runPolicy" in manifest["spec"]:
        cluster.wait_for("pcs", "s", lambda live: standing(live) == ("Running", 1, 0))


def test_a_deadline_and_a_time_to_live_need_no_event(cluster, watch):
    policy = {"backoffLimit": 3, "activeDeadlineSeconds": 3, "ttlSecondsAfterFinished": 2}
    cluster.apply(job(clique("w"), policy=policy))

    cluster.wait_gone("pcs", "s")

    *_, (_, _, _, owner) = watch.changes("pcs")
    status = owner["status"]["job"]
    assert condition(owner, "Failed")["reason"] == "DeadlineExceeded"
    assert seconds(status["completionTime"]) - seconds(status["startTime"]) >= 3
    assert watch.created() == ["s-0-w-0"]


def test_they_outlive_the_operator(bare_cluster, start_operator):
    cluster, operator = bare_cluster, start_operator()
    policy = {"activeDeadlineSeconds": 8, "ttlSecondsAfterFinished": 4}
    cluster.apply(job(clique("w"), policy=policy))
    began = cluster.wait_for("pcs", "s", lambda live: live["status"]["job"]["startTime"])

    operator.restart()
    ended = wait_for_ending(cluster, "Failed")
    operator.restart()

    assert ended["status"]["job"]["startTime"] == began["status"]["job"]["startTime"]
    cluster.wait_gone("pcs", "s")


def test_later_stages_begin_after_the_first_and_are_retried_alone(cluster, watch):
    start(cluster, pipeline(backend="volcano", policy={"backoffLimit": 1}), 2, watch)
    end(cluster, 0, "s-0-train-0")
    settle(cluster)
    assert cluster.names("pclq") == ["s-0-train"]

    end(cluster, 0, "s-0-train-1")
    later = wait_for_attempt(cluster, 1, 4)
    groups = {group_of(pod) for pod in pods(cluster).values()}
    assert len(groups) == 2
    cluster.eventually(lambda: {*groups_left(cluster)} == groups)
    watch.mark()
    end(cluster, 1, "s-0-eval-0")

    cluster.eventually(lambda: [*map(attempt_of, pods(cluster).values())] == [2, 2, 1, 1])
    cluster.wait_for_pods(2, f"{labels.CLIQUE}=s-0-eval")
    end(cluster, 0, *later)
    assert standing(wait_for_ending(cluster, "Complete")) == ("Complete", 2, 1)
    assert sorted(watch.created()) == sorted(watch.deleted()) == ["s-0-eval-0", "s-0-eval-1"]


def test_an_edit_and_a_switch_wait_for_the_next_attempt(cluster, watch):
    manifest = job(backend="kai", policy={"backoffLimit": 1})
    before = start(cluster, manifest, 4, watch)

    edited = job(clique("w", 3, image="app:2"), backend="volcano", policy={"backoffLimit": 1})
    cluster.apply(edited)

    owner = cluster.wait_for("pcs", "s", lambda live: live["status"]["job"]["pendingChange"])
    assert owner["status"]["job"]["pendingChange"].startswith(
        "the edit of the template and the switch to volcano wait"
    )
    settle(cluster)
    assert uids(cluster) == before
    end(cluster, 1, "s-0-w-0")
    wait_for_attempt(cluster, 2, 3)
    assert set(images(cluster).values()) == {"app:2"}
    assert {label(pod, labels.BACKEND) for pod in pods(cluster).values()} == {"volcano"}
    assert sorted(watch.created()) == WORKERS[:3]
    cluster.wait_for("pcs", "s", lambda live: "pendingChange" not in live["status"]["job"])


def test_a_job_with_no_pod_bound_takes_an_edit_at_once(cluster, watch, room):
    room.close()
    cluster.apply(manifest := job(clique("w", 2, pod=room.pod)))
    cluster.wait_for("Pod", "s-0-w-1", is_unschedulable)

    cluster.apply(with_image(manifest, "app:2"))

    cluster.eventually(lambda: [*images(cluster).values()] == ["app:2"] * 2)
    cluster.delete("Pod", "s-0-w-0")
    cluster.wait_for("Pod", "s-0-w-0")
    room.open()
    wait_for_attempt(cluster, 1, 2)
    assert standing(cluster.get("pcs", "s")) == ("Running", 1, 0)


@pytest.mark.parametrize(("code", "type_"), [(0, "Complete"), (1, "Failed")])
def test_a_finished_set_never_runs_again(cluster, watch, code, type_):
    start(cluster, manifest := job(clique("w", 2)), 2, watch)
    end(cluster, code, *WORKERS[:2])
    status = wait_for_ending(cluster, type_)["status"]["job"]

    cluster.apply(manifest)
    cluster.apply(job(clique("w", 3, image="app:2"), replicas=2, policy={"backoffLimit": 9}))
    settle(cluster)
    for lost in ([(GANG, "s-0")], [("pclq", "s-0-w")], [(GANG, "s-0"), ("pclq", "s-0-w")]):
        for kind, name in lost:
            cluster.delete(kind, name)
        for kind, name in lost:
            cluster.wait_for(kind, name)
        settle(cluster)

    assert watch.created() == []
    assert cluster.get("pcs", "s")["status"]["job"] == status


@pytest.mark.parametrize("backend", load_registry().names)
def test_no_scheduler_object_outlasts_a_job(sandbox, cluster, watch, backend):
    """That a real scheduler then admits the next gang is tested in e2e/schedulers."""
    sandbox.add_local_queue(cluster.namespace)
    start(cluster, job(clique("w", 2), backend=backend), 2, watch)
    assert groups_left(cluster) or backend in ("default", "yunikorn")

    end(cluster, 0, "s-0-w-0")
    end(cluster, 1, "s-0-w-1")

    wait_for_ending(cluster, "Failed")
    cluster.eventually(lambda: groups_left(cluster) == [])
    assert cluster.names("Pod") == WORKERS[:2]


def test_one_replicas_failure_ends_the_others(cluster, watch):
    start(cluster, job(clique("w"), replicas=3), 3, watch)
    end(cluster, 0, "s-0-w-0")
    cluster.wait_for("pcs", "s", lambda live: live["status"]["job"]["succeededIndexes"] == "0")

    end(cluster, 1, "s-2-w-0")

    assert "replica 2 failed" in condition(wait_for_ending(cluster, "Failed"), "Failed")["message"]
    cluster.eventually(lambda: cluster.names("Pod") == ["s-0-w-0", "s-2-w-0"])
    wait_for_event(cluster, "Failed")


def test_a_lost_podgang_forgets_no_retry(cluster, watch):
    start(cluster, job(policy={"backoffLimit": 1}), 4, watch)
    end(cluster, 1, "s-0-w-0")
    before, gang = wait_for_attempt(cluster, 2, 4), uid_of(cluster.get(GANG, "s-0"))

    cluster.delete(GANG, "s-0")
    cluster.wait_for(GANG, "s-0", lambda live: uid_of(live) != gang)
    settle(cluster)
    assert uids(cluster) == before
    end(cluster, 1, "s-0-w-0")

    assert standing(wait_for_ending(cluster, "Failed")) == ("Failed", 2, 1)


def test_the_commands_say_that_a_job_is_not_restarted(cluster, watch):
    before = start(cluster, job(backend="kai"), 4, watch)
    wait_for_attempt(cluster, 1, 4)

    switched = run(cluster, "switch", "s", "volcano", "--wait")
    rolled = run(cluster, "rollout restart", "s")

    assert "restarted nothing" in switched.stdout
    assert "waits for the next attempt" in " ".join(switched.stderr.split())
    assert "with its next attempt" in " ".join(rolled.stderr.split())
    settle(cluster)
    assert uids(cluster) == before
    end(cluster, 3, "s-0-w-1")
    wait_for_ending(cluster, "Failed")
    assert "JobEnded" in run(cluster, "switch", "s", "kai").stderr
    shown = " ".join(run(cluster, "explain", "s").stdout.split())
    assert "job Failed, attempt 1" in shown
    assert "container main of pod s-0-w-1 exited with code 3" in shown
