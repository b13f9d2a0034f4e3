import json

import pytest

from grove_backends.objects.diff import merged
from grove_backends.plan.edits.applying import LAST_APPLIED, applied
from tests.support.sets import clique, pcs

MARK = {"annotations": {"restarted": "now"}}


def without_replicas(manifest):
    return merged(manifest, {"spec": {"replicas": None}})


def client_side(last, **others):
    return merged(
        merged(last, others), {"metadata": {"annotations": {LAST_APPLIED: json.dumps(last)}}}
    )


def test_what_someone_else_set_stays():
    manifest = without_replicas(pcs(clique("a")))
    live = client_side(manifest, metadata={"labels": {"x": "y"}}, spec={"replicas": 5})
    assert applied(live, manifest) == live


def test_what_the_last_apply_had_and_this_lacks_goes():
    live = client_side(pcs(clique("a"), backend="kai", replicas=3, strategy={"paused": True}))
    result = applied(live, without_replicas(pcs(clique("a"))))
    assert "labels" not in result["metadata"] and list(result["spec"]) == ["template"]


def test_a_client_side_apply_replaces_the_cliques_whole():
    manifest = pcs(clique("a"))
    live = client_side(manifest, spec={"template": {"cliques": [clique("a", **MARK)]}})
    assert applied(live, manifest)["spec"] == manifest["spec"]


def test_a_server_side_apply_merges_cliques_by_name():
    owned = {f'k:{{"name":"{n}"}}': {".": {}, "f:name": {}, "f:spec": {}} for n in "ab"}
    fields = {"f:spec": {"f:template": {"f:cliques": owned}}}
    live = pcs(clique("a", **MARK), clique("b"), clique("theirs"))
    live["metadata"]["managedFields"] = [{"operation": "Apply", "fieldsV1": fields}]
    result = applied(live, pcs(clique("a", image="app:2")))
    assert result["spec"]["template"]["cliques"] == [
        clique("a", image="app:2", **MARK),
        clique("theirs"),
    ]


@pytest.mark.parametrize("stale", [{"status": {"replicas": 9}}, {"metadata": {"uid": "old"}}])
def test_what_the_server_sets_is_not_taken_from_a_saved_copy(stale):
    live = merged(pcs(clique("a")), {"metadata": {"uid": "new"}, "status": {"replicas": 1}})
    assert applied(live, merged(live, stale)) == live
