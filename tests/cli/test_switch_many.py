"""`switch` with a selection, and `--reset-gangs`, on a real API server."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from grove_backends.api import labels
from grove_backends.cli.configured import configured
from grove_backends.client.switching import set_label
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.reports.selection import survey
from grove_backends.reports.snapshot import observe
from tests.support.commands import command_line, error_of, run, typing
from tests.support.invariants import label, name_of
from tests.support.jobs import job
from tests.support.moves import gang_backends, has_arrived, of, queue, relabel, serving, start, uids
from tests.support.sets import clique, pcs

slow = pytest.mark.slow


@pytest.fixture
def cluster(cluster, operator):
    return cluster


def up(cluster, *manifests):
    for manifest in manifests:
        cluster.apply(manifest)
    for manifest in manifests:
        replicas = manifest["spec"]["replicas"]
        cluster.wait_for_pods(replicas, of(name_of(manifest)))
        cluster.wait_for(
            "pcs",
            name_of(manifest),
            lambda s: s["status"]["availableReplicas"] == s["spec"]["replicas"],
        )


def small(name, backend="kai", replicas=2, tags=(), **options):
    """One pod a replica, NAME-N-w-0."""
    manifest = pcs(clique("w"), name=name, backend=backend, replicas=replicas, **options)
    manifest["metadata"].setdefault("labels", {}).update(tags)
    return manifest


def asked(cluster):
    return {name_of(found): label(found, labels.BACKEND) for found in cluster.list("pcs")}


def states(printed):
    return {found["name"]: found["state"] for found in json.loads(printed)["sets"]}


def hold(cluster, name):
    """Its move then waits for old pods that do not stop."""
    for pod in uids(cluster, name):
        cluster.steer(pod, stop_after="never")


def release(cluster, name):
    for pod in cluster.list("Pod", of(name)):
        cluster.steer(name_of(pod), stop_after=0)


@contextmanager
def running(cluster, *arguments):
    command = command_line(cluster, "switch", *arguments, "-o", "json")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, text):
    assert any(text in row for row in iter(process.stderr.readline, "")), f"never printed {text}"


def without_namespace(kubeconfig, *arguments):
    command = [sys.executable, "-m", "grove_backends", "switch", "--kubeconfig", str(kubeconfig)]
    return subprocess.run(
        [*command, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


@slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["volcano"], "give NAME and BACKEND"),
        (["s", "volcano", "-l", "a=b"], "give NAME and BACKEND"),
        (["volcano", "-l", " "], "-l is empty"),
        (["volcano", "-l", "a=b", "--all"], "either --all or -l"),
        (["volcano", "-A", "-n", "a"], "either -A or -n"),
        (["s", "volcano", "--max-concurrent", "2"], "--max-concurrent needs"),
        (["volcano", "-A", "--max-concurrent", "0"], "--max-concurrent"),
    ],
)
def test_wrong_usage_exits_2(tmp_path, arguments, message):
    result = without_namespace(tmp_path / "absent", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@slow
def test_a_bad_selector_no_match_and_an_unknown_backend(cluster):
    bad = run(cluster, "switch", "-l", "team in [/a]", "volcano")
    assert bad.returncode == 2 and "Invalid value for -l: " in bad.stderr
    none = error_of(run(cluster, "switch", "-l", "team=a", "volcano"))
    assert f"no PodCliqueSet that matches 'team=a' in namespace {cluster.namespace!r}" in none
    assert "named '[/x]'" in error_of(run(cluster, "switch", "--all", "[/x]"))


def test_sets_move_and_the_others_are_listed_and_left_alone(cluster):
    team = {"team": "a"}
    up(
        cluster,
        small("a", tags=team, strategy={"paused": True}),
        small("b", tags=team),
        small("c", None, tags=team),
        small("other"),
    )
    before = {name: uids(cluster, name) for name in ("a", "c", "other")}
    result = run(cluster, "switch", "-l", "team=a", "default", "-o", "json")
    assert states(result.stdout) == {"a": "Refused", "b": "Moved", "c": "AlreadyThere"}
    assert result.returncode == 1 and "1 set of 3 did not move to default" in result.stderr
    assert asked(cluster) == {"a": "kai", "b": "default", "c": None, "other": "kai"}
    assert set(gang_backends(cluster, "b").values()) == {"default"}
    assert {name: uids(cluster, name) for name in before} == before


@slow
def test_a_dry_run_spans_namespaces(cluster, sandbox_client):
    tags = {"test": cluster.namespace}
    with sandbox_client.fresh_namespace() as other:
        up(cluster, small("a", tags=tags))
        up(other, small("b", replicas=1, tags=tags))
        selection = "-A", "-l", f"test={cluster.namespace}"
        result = without_namespace(cluster.kubeconfig, *selection, "volcano", "--dry-run")
        assert result.returncode == 0
        assert result.stdout.endswith(
            "2 sets to move to volcano, 1 at a time, with 3 pods to restart; 0 skipped.\n"
            f"Downtime for {other.namespace}/b.\n"
        )
        assert asked(cluster) | asked(other) == {"a": "kai", "b": "kai"}


@slow
def test_the_clusters_facts_are_read_once(cluster):
    up(cluster, small("a", replicas=1), small("b", replicas=1))
    config, registry = configured(None)
    read = []

    async def look():
        async with await Client.connect(cluster.kubeconfig) as client:
            client.on_request = lambda _verb, plural, *_: read.append(plural)
            where = cluster.namespace, None, "volcano"
            await survey(client, *where, registry, config.settings, reset_gangs=False)

    asyncio.run(look())
    assert (read.count(kinds.REVISION.plural), read.count(kinds.BINDING.plural)) == (2, 1)


def test_a_set_that_was_written_after_the_look_is_not_labelled(cluster):
    cluster.apply(small("a", replicas=0))

    async def label_late():
        async with await Client.connect(cluster.kubeconfig) as client:
            snapshot = await observe(client, cluster.namespace, "a")
            cluster.patch("pcs", "a", {"metadata": {"labels": {"team": "b"}}})
            await set_label(client, snapshot, "volcano", if_unchanged=True)

    with pytest.raises(ApiError, match="409"):
        asyncio.run(label_late())
    assert asked(cluster) == {"a": "kai"}


@slow
def test_one_question_names_the_sets_with_downtime(cluster):
    up(cluster, small("a"), small("b", replicas=1), small("c", replicas=1))
    down = f"{cluster.namespace}/b, {cluster.namespace}/c"
    assert f"{down} would have downtime" in error_of(run(cluster, "switch", "--all", "volcano"))
    with typing("\n") as terminal:
        assert run(cluster, "switch", "--all", "volcano", stdin=terminal).returncode == 1
    assert set(asked(cluster).values()) == {"kai"}
    with typing("y\n") as terminal:
        result = run(cluster, "switch", "--all", "volcano", stdin=terminal)
    assert result.stderr == f"Move 3 sets, with downtime for {down}? [y/N] "
    assert result.returncode == 0 and "Summary: 3 moved\n" in result.stdout


@slow
def test_no_set_starts_beyond_the_limit_or_after_a_stall(cluster):
    up(cluster, *map(small, "abc"))
    hold(cluster, "a")
    hold(cluster, "b")
    options = "--max-concurrent", "2", "--stall-after", "4", "-o", "json"
    result = run(cluster, "switch", "--all", "volcano", *options)
    assert states(result.stdout) == {"a": "Stalled", "b": "Stalled", "c": "Pending"}
    assert asked(cluster) == {"a": "volcano", "b": "volcano", "c": "kai"}
    assert result.returncode == 1 and "is terminating" in result.stderr.splitlines()[-1]


@slow
def test_a_set_that_was_left_blocked_stops_the_run_though_the_limit_has_room(cluster):
    cluster.apply(queue("kai", cluster.namespace))
    up(cluster, small("a"), small("b", schedulingPolicy={"queue": cluster.namespace}))
    relabel(cluster, "volcano", "b")
    cluster.wait_for("pcs", "b", lambda s: s["status"]["switch"]["state"] == "Blocked")
    result = run(cluster, "switch", "--all", "volcano", "--max-concurrent", "2", "-o", "json")
    assert states(result.stdout) == {"a": "Pending", "b": "Blocked"}
    assert (result.returncode, asked(cluster)["a"]) == (1, "kai")


@slow
def test_ctrl_c_prints_the_summary_and_the_next_run_resumes(cluster):
    up(cluster, small("a", replicas=1), small("b"))
    hold(cluster, "a")
    on_kai = "-l", f"{labels.BACKEND}=kai", "volcano"
    with running(cluster, *on_kai, "--yes") as first:
        read_until(first, "a: moving at")
        first.send_signal(signal.SIGINT)
        printed, said = first.communicate()
    assert (first.returncode, json.loads(printed)["interrupted"]) == (130, True)
    assert "Summary: 1 not started, 1 moving" in said

    # The selector no longer matches a, whose downtime needs no second --yes.
    waited = run(cluster, "switch", *on_kai, "--stall-after", "1", "-o", "json")
    assert states(waited.stdout) == {"a": "Stalled", "b": "Pending"}
    release(cluster, "a")
    assert run(cluster, "switch", *on_kai).returncode == 0
    assert {*gang_backends(cluster, "a").values(), *gang_backends(cluster, "b").values()} == {
        "volcano"
    }


@slow
def test_each_set_is_looked_at_again_at_its_turn(cluster):
    names = "a", "deleted", "deselected", "edited", "redirected", "replaced", "z"
    up(cluster, *(small(name, tags={"team": "a"}) for name in names))
    hold(cluster, "a")
    with running(cluster, "-l", "team=a", "volcano", "--yes") as process:
        read_until(process, "a: moving at")
        cluster.delete("pcs", "deleted")
        cluster.patch("pcs", "deselected", {"metadata": {"labels": {"team": "b"}}})
        cluster.patch("pcs", "edited", {"spec": {"updateStrategy": {"maxUnavailable": 2}}})
        relabel(cluster, "default", "redirected")
        cluster.delete("pcs", "replaced")
        cluster.wait_gone("pcs", "replaced")
        cluster.apply(small("replaced", tags={"team": "a"}))
        release(cluster, "a")
        printed, said = process.communicate()
    changed = dict.fromkeys(("deselected", "edited", "redirected", "replaced"), "Changed")
    assert states(printed) == {"a": "Moved", "deleted": "Deleted", **changed, "z": "Moved"}
    assert [name for name, to in asked(cluster).items() if to == "volcano"] == ["a", "z"]
    assert process.returncode == 1 and "edited: changed - its move would now cause down" in said


@slow
def test_an_edit_that_the_operator_has_not_taken_up_is_not_moved_on_the_old_spec(cluster, operator):
    up(cluster, small("a"))
    operator.pause()
    try:
        cluster.patch("pcs", "a", {"spec": {"updateStrategy": {"maxUnavailable": 2}}})
        result = run(cluster, "switch", "--all", "volcano", "--stall-after", "1", "-o", "json")
    finally:
        operator.resume()
    assert (states(result.stdout), asked(cluster)) == ({"a": "Changed"}, {"a": "kai"})


@slow
def test_sets_that_cannot_move_now_do_not_hold_up_the_rest(cluster):
    suspended, ended = small("c"), job(clique("w"), name="d", backend="kai")
    suspended["spec"]["suspend"] = True
    cluster.apply(suspended)
    training = job(clique("w"), name="b", backend="kai")
    up(cluster, small("a", strategy={"type": "OnDelete"}), training, ended, small("e"))
    cluster.steer("d-0-w-0", "succeed")
    cluster.wait_for("pcs", "d", lambda s: s["status"]["job"]["completionTime"])
    before = uids(cluster, "a"), uids(cluster, "b")
    result = run(cluster, "switch", "--all", "volcano", "--stall-after", "20", "-o", "json")
    later = {"a": "Deferred", "b": "Deferred"}
    assert states(result.stdout) == {**later, "c": "Moved", "d": "Ended", "e": "Moved"}
    assert asked(cluster) == dict.fromkeys("abce", "volcano") | {"d": "kai"}
    assert (result.returncode, uids(cluster, "a"), uids(cluster, "b")) == (1, *before)


@slow
@pytest.mark.parametrize("selection", ["s", "--all"])
def test_reset_gangs_moves_gangs_with_their_own_label_and_counts_them(cluster, selection):
    start(cluster, serving("kai", replicas=1))
    for gang in ("s-0", "s-0-g-0"):
        relabel(cluster, "volcano", gang, "PodGang")
    cluster.wait_for("pcs", "s", lambda s: s["status"]["backend"] == "volcano")
    cluster.wait_for("pcs", "s", lambda s: s["status"]["switch"]["state"] == "Done")
    before = uids(cluster)
    command = "switch", selection, "kai", "--wait"
    assert run(cluster, *command).returncode == 0
    unasked = run(cluster, *command, "--reset-gangs")
    assert "--yes" in error_of(unasked) and "restarted 3 pods in 2 gangs" in unasked.stdout
    assert uids(cluster) == before
    assert run(cluster, *command, "--reset-gangs", "--yes").returncode == 0
    has_arrived(cluster, "kai")
