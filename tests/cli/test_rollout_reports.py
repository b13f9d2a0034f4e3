"""What the rollout commands, `switch` and `explain` make of a set's objects, with no server."""

import pytest

from grove_backends.api import labels
from grove_backends.cli.errors import Failure
from grove_backends.cli.rollout.preview import _steps
from grove_backends.cli.rollout.status import describe
from grove_backends.cli.rollout.undo import undoing
from grove_backends.client.editing import problems_of
from grove_backends.objects.diff import merged
from grove_backends.plan.cliqueset.acceptance import References, decide
from grove_backends.plan.cliqueset.history import template_digest
from grove_backends.reports.history import RESTARTED_AT, Revision, changes, rows
from grove_backends.reports.rollout import rollout_progress
from grove_backends.reports.snapshot import SetSnapshot
from tests.support.model import world
from tests.support.sets import clique, group, pcs

WORLD = world()
SURGE = {"maxSurge": 1, "maxUnavailable": 0}
KAI, VOLCANO = ({"schedulerName": name} for name in ("kai-scheduler", "volcano"))
NEW = {"image": "app:2"}


def history(*manifests):
    revisions, accepted = [], None
    for number, manifest in enumerate(manifests, 1):
        decision = decide(manifest, accepted, WORLD, References())
        accepted = decision.accepted
        assert accepted, decision.problems
        digest = template_digest(accepted.data["spec"]["template"])
        revisions.append(Revision(number, "", digest, accepted))
    return revisions


def live(manifest):
    return merged(manifest, {"metadata": {"namespace": "ns", "generation": 2}})


UNDOS = {
    "sizes-and-pace-stay": (
        pcs(clique("a", 2, 1)),
        pcs(clique("a", 5, 1, **NEW, rollingUpdate=SURGE, autoscaling={"maxReplicas": 9})),
        pcs(clique("a", 5, 1, rollingUpdate=SURGE, autoscaling={"maxReplicas": 9})),
    ),
    "an-implied-minimum-stays-unwritten": (
        pcs(clique("a", 4)),
        pcs(clique("a", 4, **NEW)),
        pcs(clique("a", 4)),
    ),
    "a-minimum-falls-to-the-present-size": (
        pcs(clique("a", 4, 4), clique("b"), groups=[group("g", "b", 3, 3)]),
        pcs(clique("a", 2, 1, **NEW), clique("b"), groups=[group("g", "b", 2, 1)]),
        pcs(clique("a", 2, 2), clique("b"), groups=[group("g", "b", 2, 2)]),
    ),
    "a-world-size-goes-back": (
        pcs(clique("a", 4, 4), clique("b", 3, 2), groups=[group("g", "b", 2, 2)]),
        pcs(clique("a", 2, 2, **NEW), clique("b", 1, 1), groups=[group("g", "b", 2, 2)]),
        pcs(clique("a", 4, 4), clique("b", 3, 2), groups=[group("g", "b", 2, 2)]),
    ),
    "a-role-comes-back-on-the-present-scheduler": (
        pcs(clique("a", pod=KAI), clique("b", 2, 1, pod=KAI)),
        pcs(clique("a", pod=VOLCANO)),
        pcs(clique("a", pod=VOLCANO), clique("b", 2, 1, pod=VOLCANO)),
    ),
    "the-only-role-that-names-the-scheduler-goes": (
        pcs(clique("a")),
        pcs(clique("a"), clique("b", pod=KAI)),
        pcs(clique("a", pod=KAI)),
    ),
}


@pytest.mark.parametrize(("old", "present", "expected"), UNDOS.values(), ids=UNDOS)
def test_undo(old, present, expected):
    revisions = history(old, present)
    undone = {**present, "spec": undoing(live(present), revisions, 0).spec}
    assert undone == expected
    assert (
        history(old, present, undone)[-1].accepted.generation_hash
        == revisions[0].accepted.generation_hash
    )


@pytest.mark.parametrize(
    "refused",
    [pcs(clique("a", 1, 3, image="app:3")), pcs(clique("a"), strategy={"maxUnavailable": 0})],
    ids=["template", "strategy"],
)
def test_undo_of_a_refused_spec_goes_to_the_last_accepted(refused):
    revisions = history(pcs(clique("a", 2)), pcs(clique("a", 2, **NEW)))
    edit = undoing(live(refused), revisions, 0)
    undone = {**refused, "spec": edit.spec}
    assert not problems_of(undone, revisions)
    assert edit.spec["template"]["cliques"] == [clique("a", 2, 2, **NEW)]


def test_undo_of_an_edit_that_has_no_revision_yet_goes_back_one_step():
    revisions = history(pcs(clique("a")), pcs(clique("a", **NEW)))
    assert undoing(live(pcs(clique("a", image="app:3"))), revisions, 0).details["revision"] == 2


def test_a_scale_is_no_entry_of_the_history():
    scaled = pcs(clique("a", 3, 1))
    revisions = history(pcs(clique("a", 2, 1)), scaled)
    assert [(row["revision"], row["current"]) for row in rows(revisions)] == [(2, True)]
    with pytest.raises(Failure, match="no earlier template"):
        undoing(live(scaled), revisions, 0)


@pytest.mark.parametrize(
    ("edited", "summary"),
    [
        (pcs(clique("a", 3, 1, **NEW, pod=KAI)), ["a: image app:2"]),
        (pcs(clique("a", gpus=1), clique("b")), ["clique b added", "a: resources"]),
        (pcs(clique("a", annotations={RESTARTED_AT: "now"})), ["a: restarted"]),
        (pcs(clique("a"), terminationDelay="1h"), ["terminationDelay"]),
    ],
)
def test_the_summary_of_a_change(edited, summary):
    assert changes(*(r.template for r in history(pcs(clique("a")), edited))) == summary


def progress(reason, message="", *, edit=None, gangs=(), cliques=None, **status):
    ready = {
        "type": "Ready",
        "status": str(reason == "Ready"),
        "reason": reason,
        "message": message,
    }
    stalled = {**ready, "type": "Stalled", "status": str(reason == "ProgressDeadlineExceeded")}
    status = {"observedGeneration": 2, "conditions": [ready, stalled], "backend": "kai", **status}
    manifest = merged(live(pcs(clique("a"))), {"status": status, **(edit or {})})
    return rollout_progress(SetSnapshot(manifest, list(gangs), cliques or {}))


def test_ready_counts_only_for_the_latest_spec_and_label():
    assert progress("Ready")["state"] == "Ready"
    assert progress("Ready", observedGeneration=1)["state"] == "Pending"
    relabelled = {"metadata": {"labels": {labels.BACKEND: "volcano"}}}
    assert progress("Ready", edit=relabelled, gangs=[{"metadata": {}}])["state"] == "Pending"


def test_a_passed_deadline_is_a_stall():
    assert progress("ProgressDeadlineExceeded")["state"] == "Stalled"


def test_the_line_of_progress_counts_extras_that_a_scale_out_has_not_overtaken():
    surging = {"spec": {"replicas": 3}, "status": {"surge": {"replicas": 2, "extra": 2}}}
    found = progress(
        "Updating",
        updateProgress={"waitingFor": "a\x1b[0m"},
        extraReplicas=[{}, {"replicaIndex": 1}],
        cliques={"s-0-a": surging},
    )
    figures = "0 of 1 replica updated, 0 available, 1 extra replica, 1 extra pod"
    assert describe(found) == f"Waiting: {figures}; a\\x1b[0m"


def test_a_long_preview_is_cut_in_the_middle():
    shown = [row.plain for row in _steps([{"restart": [f"p{i}" for i in range(50)]}] * 300)]
    assert len(shown) == 21 and "280 more steps" in shown[16]
    assert shown[-1] == "  300. restart p0, p1, p2, p3, p4, p5 and 44 more"
