"""Sets are created, scaled, rolled, reshaped and switched while everything that can go wrong does.

Beside every third, a job fails, is suspended and ends.

Seeds run side by side, each in its own namespace, and share what befalls the operator. A seed
fixes its set and steps, and a batch the dice of the proxy; timing still differs between runs.
"""

import random
import time
from contextlib import ExitStack

import pytest

from grove_backends.sandbox import BlockingSandbox
from grove_backends.testing.cluster import Cluster
from tests.faults import bystanders, disruptions
from tests.faults.job_story import JobStory
from tests.faults.story import STEPS, Story
from tests.faults.surge_story import SurgeStory
from tests.support.proxy import STORM, Fault, FaultProxy

# A silent watch and a lapsed lease each take a long time to notice, so only the soak has them.
QUICK = (
    disruptions.killed,
    disruptions.two_operators,
    disruptions.watches_expired,
    disruptions.api_server_restarted,
    disruptions.killed,
)
ALL = (
    disruptions.killed,
    disruptions.two_operators,
    disruptions.watches_silent,
    disruptions.api_server_restarted,
    disruptions.leader_paused,
)
SEEDS_A_BATCH = 40
PATIENCE_SECONDS = 300


@pytest.mark.timeout(600)
def test_a_few_seeds_converge(start_operator):
    run(range(1000, 1004), QUICK, start_operator, patience=180)


@pytest.mark.soak
@pytest.mark.parametrize("first", range(0, 200, SEEDS_A_BATCH))
def test_a_batch_of_seeds_converges(first, start_operator):
    # Each batch starts one further on, so that every disruption meets every step.
    turn = first // SEEDS_A_BATCH % len(ALL)
    order = ALL[turn:] + ALL[:turn]
    run(range(first, first + SEEDS_A_BATCH), order, start_operator, PATIENCE_SECONDS)


def run(seeds, order, start_operator, patience):
    assert len(order) == STEPS
    failures = []
    with ExitStack() as stack:
        scene = set_up(stack, seeds, start_operator)
        for disruption in order:
            started = time.monotonic()
            with disruption(scene):
                failures += settle(scene, "converged", "verify", disruption, patience)
            print(f"{disruption.__name__}: {time.monotonic() - started:.0f} s")
            scene.check_writes()
            assert scene.operator.running, "the operator died"
            if not scene.stories:
                break
        for story in scene.stories:
            story.delete()
        failures += settle(scene, "gone", "check", None, patience)
        scene.check_writes()
    assert not failures, f"{len(failures)} of {len(seeds)} runs failed:\n" + "\n".join(failures)
    assert scene.deletes_without_uid() == []
    announced = sum(story.announced for story in scene.stories)
    lost = sum(story.unannounced for story in scene.stories)
    print(f"{announced} deletions of Ready pods had their Event, and {lost} lost it to a fault")
    assert announced
    assert set(scene.proxy.faults) == set(STORM)


def set_up(stack, seeds, start_operator):
    sandbox = stack.enter_context(BlockingSandbox())
    admin = stack.enter_context(Cluster(sandbox.kubeconfig))
    proxies = [
        stack.enter_context(FaultProxy(sandbox.operator_kubeconfig, seed=seeds[0] + i, rates=STORM))
        for i in range(2)
    ]
    # Too rare for a short run to be sure of them.
    for fault in (Fault.THROTTLE, Fault.ROTATED_TOKEN, Fault.LOST_REQUEST):
        proxies[0].inject(fault, when=lambda request: request.write)
    for fault in (Fault.WATCH_CUT, Fault.WATCH_EXPIRED):
        proxies[0].inject(fault, when=lambda request: request.watch)
    scene = disruptions.Scene(sandbox, admin, proxies, start_operator, random.Random(seeds[0]))
    stack.callback(lambda: scene.operator.kill())

    def namespace(name):
        cluster = admin.within(name)
        admin.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        sandbox.add_local_queue(name)
        cluster.wait_for("ServiceAccount", "default")
        return cluster

    for seed in seeds:
        kind = SurgeStory if seed % 3 == 0 else Story
        story = stack.enter_context(kind(seed, namespace(f"seed-{seed}"), scene.wire))
        story.surroundings.enter(stack, sandbox)
        scene.stories.append(story)
        if seed % 3 == 1:
            beside = JobStory(seed, namespace(f"job-{seed}"), scene.wire)
            scene.stories.append(stack.enter_context(beside))
    finished = bystanders.FinishedWork(namespace("finished"), scene.wire)
    scene.stories.append(stack.enter_context(finished))
    if len(seeds) == SEEDS_A_BATCH:
        for proxy in proxies:
            proxy.is_uncounted = lambda request: "/hung/" in request.path
        stack.enter_context(bystanders.hung_webhook(sandbox, namespace("hung")))
    return scene


def settle(scene, reached, verify, disruption, patience):
    """`reached` and `verify` name methods. A story that fails is dropped, and the others go on."""
    failures = []
    for story in list(scene.stories):
        try:
            # They all ran while the first to fail was waited for.
            left = patience / 10 if failures else patience
            story.cluster.eventually(getattr(story, reached), "convergence", left)
            getattr(story, verify)()
        except AssertionError as error:
            during = f", {disruption.__name__}" if disruption else ""
            failures.append(f"{story}{during}: {error}")
            print(failures[-1])
            scene.stories.remove(story)
    return failures
