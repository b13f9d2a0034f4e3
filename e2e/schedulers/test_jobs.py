"""Jobs and suspension, in a queue that holds one gang at a time."""

import pytest

from e2e.schedulers.sites import A_FEW_CYCLES, OF_CLIQUE, PART_OF
from e2e.support.cluster import POD, SET
from e2e.support.waits import condition, eventually, throughout, uids

FIRST, NEXT = f"{PART_OF}=first", f"{PART_OF}=next"


@pytest.fixture
def policy(site, promises):
    """Quota for five pods, and nodes for more."""
    if promises["queue"].verdict == "ignored":
        pytest.skip(str(promises["queue"]))
    site.add_nodes(8)
    queue = site.administrator.limit(site.namespace, pods=5)
    return {"queue": queue} if queue else {}


def queue_behind(site, policy):
    site.create("next", site.clique("worker", 4), schedulingPolicy=policy)
    site.none_binds("next-0", NEXT)


def exit_with(site, pod, code):
    main = {"name": site.get(POD, pod)["spec"]["containers"][0]["name"], "ready": False}
    main |= {"image": "", "imageID": "", "restartCount": 0}
    status = {
        "phase": "Failed" if code else "Succeeded",
        "containerStatuses": [{**main, "state": {"terminated": {"exitCode": code}}}],
    }
    site.cluster.patch(POD, pod, {"status": status}, site.namespace, "status")


def wait_until(site, type_):
    eventually(lambda: condition(site.get(SET, "first"), type_).get("status") == "True", type_)


@pytest.mark.parametrize(
    ("codes", "ending"),
    [([0, 0, 0, 0], "Complete"), ([0, 1], "Failed")],
    ids=["complete", "failed"],
)
def test_the_next_gang_starts_when_a_job_ends(site, policy, codes, ending):
    site.create("first", site.clique("worker", 4), schedulingPolicy=policy, spec={"runPolicy": {}})
    before = uids(site.running(4, FIRST))
    queue_behind(site, policy)

    for index, code in enumerate(codes):
        exit_with(site, f"first-0-worker-{index}", code)

    wait_until(site, ending)
    site.running(4, NEXT)
    ended = {name: uid for name, uid in before.items() if int(name[-1]) < len(codes)}
    throughout(lambda: uids(site.pods(FIRST)) == ended, "ended pods stay", A_FEW_CYCLES)


def test_the_next_gang_starts_when_a_set_is_suspended(site, policy):
    site.create("first", site.clique("worker", 4), schedulingPolicy=policy)
    site.running(4, FIRST)
    queue_behind(site, policy)

    site.cluster.patch(SET, "first", {"spec": {"suspend": True}}, site.namespace)

    wait_until(site, "Suspended")
    site.running(4, NEXT)
    site.cluster.patch(SET, "first", {"spec": {"suspend": False}}, site.namespace)
    site.none_binds("first-0", FIRST)
    site.delete(SET, "next")
    site.running(4, FIRST)


def test_a_retry_and_a_later_stage_fit_the_quota_of_one(site, policy):
    cliques = site.clique("train", 4), site.clique("eval", 4, dependsOn=["train"])
    spec = {"runPolicy": {"backoffLimit": 1}}
    site.create("first", *cliques, schedulingPolicy=policy, spec=spec)
    before = set(uids(site.running(4)).values())

    exit_with(site, "first-0-train-0", 0)
    exit_with(site, "first-0-train-1", 1)

    eventually(lambda: before.isdisjoint(uids(site.pods()).values()), "the first attempt goes")
    for stage in ("train", "eval"):
        for pod in uids(site.running(4, f"{OF_CLIQUE}=first-0-{stage}")):
            exit_with(site, pod, 0)
    wait_until(site, "Complete")
    assert site.get(SET, "first")["status"]["job"]["retries"] == 1
    throughout(lambda: len(site.pods()) == 8, "ended pods stay", A_FEW_CYCLES)
