"""YuniKorn's placeholders follow the pods' rules, and neither repel them nor take their traffic."""

import json

from grove_backends.api import labels
from grove_backends.backends.marks import REQUIRED
from grove_backends.objects.meta import annotations_of, labels_of
from grove_backends.objects.selectors import expressions, meets
from tests.support.replicas import settled, table
from tests.support.sets import clique, pcs

APP_ID = "yunikorn.apache.org/app-id"
OUTSIDER = {"app": "llm", labels.PART_OF: "s"}
BY_APP = {"labelSelector": {"matchLabels": {"app": "llm"}}, "topologyKey": labels.HOSTNAME}


def seen_by_yunikorn(pod):
    """The task groups of cliques a and b, their placeholders' labels, and their pods'."""
    cliques = clique("a", 2, pod=pod, labels={"app": "llm"}), clique("b")
    pods = settled(pcs(*cliques, backend="yunikorn")).pods
    real = [labels_of(pods[f"s-0-{name}-0"]) for name in "ab"]
    groups = json.loads(annotations_of(pods["s-0-a-0"])["yunikorn.apache.org/task-groups"])
    assert all(key.startswith("grove.io/") for group in groups for key in group.get("labels", ()))
    return groups, [{APP_ID: real[0][APP_ID], **g.get("labels", {})} for g in groups], real


def selects(terms, tags):
    return any(all(meets(tags, test) for test in expressions(term, {})) for term in terms)


@table(
    "term, repelled, outsider",
    {
        "by-its-own-label": (BY_APP, [True, False], True),
        "by-one-of-ours": (
            {**BY_APP, "labelSelector": {"matchLabels": {labels.PART_OF: "s"}}},
            *([True, True], True),
        ),
        "by-a-label-key": (
            {**BY_APP, "labelSelector": {}, "matchLabelKeys": [labels.CLIQUE]},
            *([True, False], False),
        ),
        "in-another-namespace": ({**BY_APP, "namespaces": ["other"]}, [False, False], True),
    },
)
def test_anti_affinity_repels_placeholders_and_outsiders(term, repelled, outsider):
    groups, placeholders, real = seen_by_yunikorn(
        {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
    )
    terms = groups[0]["affinity"]["podAntiAffinity"][REQUIRED]

    assert [selects(terms, tags) for tags in placeholders] == repelled
    assert selects(terms, OUTSIDER) is outsider
    assert "namespaces" in term or not any(selects(terms, tags) for tags in real)


def test_affinity_and_spread_select_the_placeholders_and_their_pods():
    spread = {**BY_APP, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    pod = {"affinity": {"podAffinity": {REQUIRED: [BY_APP]}}, "topologySpreadConstraints": [spread]}
    (group, _), placeholders, real = seen_by_yunikorn(pod)

    for terms in (group["affinity"]["podAffinity"][REQUIRED], group["topologySpreadConstraints"]):
        assert [selects(terms, tags) for tags in (*placeholders, *real)] == [True, False] * 2


def test_a_rule_about_other_pods_is_left_as_it_is():
    term = {**BY_APP, "labelSelector": {"matchLabels": {"app": "database"}}}
    affinity = {"podAffinity": {REQUIRED: [term]}, "podAntiAffinity": {REQUIRED: [term]}}
    (group, _), _, _ = seen_by_yunikorn({"affinity": affinity})
    assert (group["affinity"], "labels" in group) == (affinity, False)
