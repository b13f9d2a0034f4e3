import json

import pytest

from grove_backends.api import labels
from tests.support.commands import error_of, run, typing
from tests.support.invariants import label
from tests.support.moves import (
    NOWHERE,
    gang_backends,
    has_arrived,
    queue,
    relabel,
    serving,
    start,
    uids,
    wait_arrived,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("operator")]


def asked_for(cluster):
    return label(cluster.get("pcs", "s"), labels.BACKEND)


def dry_run(cluster, backend):
    result = run(cluster, "switch", "s", backend, "--dry-run", "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_dry_run_shows_what_is_gained_lost_and_restarted(cluster):
    policy = {"preemptible": True, "minResources": {"cpu": "1"}}
    start(cluster, serving("volcano", schedulingPolicy=policy))
    shown = run(cluster, "switch", "s", "default", "--dry-run").stdout
    # Offline, default would have a Workload API and enforce this. The sandbox has none.
    assert "lost      allOrNothing: enforced on volcano, then ignored" in shown
    assert "gained    nothing" in shown and "downtime" not in shown
    assert "restarted 9 pods in 6 gangs, 1 replica of 3 at a time" in shown
    move = dry_run(cluster, "kai")
    assert [change["requirement"] for change in move["lost"]] == ["minResources"]
    assert (move["applied"], asked_for(cluster)) == (False, "volcano")


def test_wait_shows_progress_and_ends_when_the_move_has(cluster):
    start(cluster, serving("default", replicas=2))
    result = run(cluster, "switch", "s", "kai", "--wait")
    assert (result.returncode, result.stderr) == (0, "")
    has_arrived(cluster, "kai")
    assert "gained    allOrNothing: ignored on default, then enforced" in result.stdout
    assert result.stdout.endswith("4/4 gangs moved, 2/2 replicas available\ns is on kai.\n")
    before = uids(cluster)
    again = json.loads(run(cluster, "switch", "s", "kai", "--wait", "-o", "json").stdout)
    assert (again["restartedPods"], again["progress"]["state"]) == (0, "Done")
    assert uids(cluster) == before


def test_it_asks_before_downtime(cluster):
    start(cluster, serving("kai", replicas=1))
    assert "--yes" in error_of(run(cluster, "switch", "s", "volcano"))
    with typing("\n") as terminal:
        declined = run(cluster, "switch", "s", "volcano", stdin=terminal)
    assert "downtime" in declined.stdout and "[y/N]" in declined.stderr
    assert (declined.returncode, asked_for(cluster)) == (1, "kai")
    with typing("y\n") as terminal:
        assert run(cluster, "switch", "s", "volcano", stdin=terminal).returncode == 0
    wait_arrived(cluster, "volcano")
    assert run(cluster, "switch", "s", "kai", "--yes").returncode == 0
    assert asked_for(cluster) == "kai"


def test_a_budget_as_large_as_the_set_is_downtime_too(cluster):
    start(cluster, serving("kai", replicas=2, strategy={"maxUnavailable": 2}))
    assert dry_run(cluster, "volcano")["downtime"]


def test_a_set_with_nothing_placed_moves_unasked(cluster):
    cluster.apply(serving("kai", replicas=1, pod=NOWHERE))
    cluster.eventually(lambda: len(gang_backends(cluster)) == 2)
    move = json.loads(run(cluster, "switch", "s", "volcano", "--wait", "-o", "json").stdout)
    assert (move["unplacedGangs"], move["downtime"], move["progress"]["state"]) == (
        2,
        False,
        "Done",
    )
    assert set(gang_backends(cluster).values()) == {"volcano"}


def test_it_refuses_what_the_operator_would_and_touches_nothing(cluster):
    cluster.apply(queue("kai", cluster.namespace))
    cluster.apply(queue("volcano", cluster.namespace))
    policy = {"queue": cluster.namespace}
    start(cluster, serving("kai", replicas=1, schedulingPolicy=policy))

    def refusal(backend):
        message = error_of(run(cluster, "switch", "s", backend, "--yes"))
        assert asked_for(cluster) == "kai"
        return message

    assert "UnknownBackend: no enabled backend is named '[/x]'" in refusal("[/x]")
    assert f"QueueMissing: ElasticQuota {cluster.namespace!r}" in refusal("koordinator")
    fraction = {"gpu-fraction": "0.5"}
    cluster.apply(serving("kai", replicas=1, schedulingPolicy=policy, annotations=fraction))
    assert "RequirementRefused: gpuFraction" in refusal("volcano")
    cluster.apply(serving("kai", replicas=1, terminationDelay="0s"))
    assert "InvalidSpec: spec.template.terminationDelay" in refusal("volcano")


def test_a_stall_exits_1_and_says_why(cluster):
    start(cluster, serving("kai", replicas=2))
    cluster.steer("s-0-g-1-w-0", stop_after="never")
    message = error_of(run(cluster, "switch", "s", "volcano", "--wait", "--stall-after", "4"))
    assert "stalled for 4 s at 0 of 4 gangs" in message
    assert "s-0-g-1-w-0 is terminating" in message and message.endswith("switch it to kai")


def test_a_canary_stays_unless_the_sets_label_changes(cluster):
    start(cluster, serving("kai", replicas=1))
    relabel(cluster, "volcano", "s-0-g-0", "PodGang")
    cluster.eventually(lambda: gang_backends(cluster)["s-0-g-0"] == "volcano")
    assert dry_run(cluster, "kai")["stayingGangs"] == ["s-0-g-0"]
    move = dry_run(cluster, "koordinator")
    assert (move["stayingGangs"], move["from"]) == ([], ["kai", "volcano"])
