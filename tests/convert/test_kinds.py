"""What each kind becomes. The expected variables are those that its own controller sets."""

import json

import pytest

from tests.support.sources import (
    BINDING,
    Outcome,
    from_field,
    job,
    jobset,
    lws,
    pytorch,
    replicated,
    task,
    template,
    volcano,
)

LWS, JOBSET = "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
NO_LIMIT = 2**31 - 1
FAILED = {"operator": "NotIn", "values": [0]}
COMPLETES = {"policies": [{"event": "TaskCompleted", "action": "CompleteJob"}]}


def rules(*found, **policy):
    return {**policy, "podFailurePolicy": {"rules": list(found)}}


def test_a_leaderworkersets_pods_know_their_leader_and_their_index():
    found = Outcome(lws(replicas=2)).variables(
        "LWS_LEADER_ADDRESS", "LWS_GROUP_SIZE", "LWS_WORKER_INDEX"
    )

    assert found == {
        f"w-{i}-group-0-{pod}": (f"w-{i}-group-0-leader-0.w-{i}.default.svc.cluster.local", "3", k)
        for i in (0, 1)
        for pod, k in (("leader-0", "0"), ("worker-0", "1"), ("worker-1", "2"))
    }


def test_a_leaderworkerset_becomes_no_more_than_a_person_would_write():
    defaults = {
        "rolloutStrategy": {
            "type": "RollingUpdate",
            "rollingUpdateConfiguration": {"maxSurge": 0, "maxUnavailable": 1, "partition": 0},
        },
        "startupPolicy": "LeaderCreated",
        "networkConfig": {"subdomainPolicy": "Shared"},
    }
    outcome = Outcome(lws(size=1, group={"restartPolicy": "None"}, **defaults))
    (leader,) = outcome.spec["template"].pop("cliques")

    group = {"name": "group", "cliqueNames": ["leader"], "minAvailable": 1}
    assert outcome.spec == {"replicas": 1, "template": {"podCliqueScalingGroups": [group]}}
    assert list(leader["spec"]) == ["replicas", "minAvailable", "podSpec"]
    assert not outcome.fields("approximated")


@pytest.mark.parametrize(
    ("pace", "expected"),
    [
        ({"maxSurge": "50%"}, {"maxUnavailable": 1, "maxSurge": "50%"}),
        ({"maxUnavailable": "30%", "partition": 2}, {"maxUnavailable": 3, "partition": 2}),
        ({"maxUnavailable": "5%", "maxSurge": 1}, {"maxUnavailable": 0, "maxSurge": 1}),
        ({"maxUnavailable": "5%"}, None),
    ],
)
def test_a_leaderworkersets_rollout(pace, expected):
    source = lws(replicas=10, rolloutStrategy={"rollingUpdateConfiguration": pace})
    assert Outcome(source).spec.get("updateStrategy") == expected


def test_workers_start_after_a_leader_that_must_be_ready_and_all_restart_together():
    outcome = Outcome(lws(startupPolicy="LeaderReady"))

    assert outcome.cliques["worker"]["spec"]["startsAfter"] == ["leader"]
    assert outcome.spec["template"]["cliqueStartupType"] == "CliqueStartupTypeExplicit"
    (group,) = outcome.spec["template"]["podCliqueScalingGroups"]
    assert group["restartTogether"] == "OnContainerRestart"


@pytest.mark.parametrize("bindings", [[], [BINDING]], ids=["by affinity", "by a binding"])
def test_exclusive_placement(bindings):
    source = lws(metadata={"annotations": {f"{LWS}exclusive-topology": "example.com/rack"}})

    outcome = Outcome(source, *bindings)

    packed = {"topologyName": "dc", "pack": {"required": "rack"}}
    assert outcome.spec["template"].get("topologyConstraint") == (packed if bindings else None)
    affinity = outcome.cliques["worker"]["spec"]["podSpec"]["affinity"]
    assert list(affinity) == ["podAffinity", "podAntiAffinity"][len(bindings) :]
    ((term,),) = affinity["podAntiAffinity"].values()
    assert term["mismatchLabelKeys"] == ["grove.io/podcliqueset-replica-index"]
    assert "annotations" not in outcome.one("PodCliqueSet")["metadata"]


def test_a_jobsets_pods_read_their_indexes_as_before():
    keys = "job-index", "replicatedjob-name", "replicatedjob-replicas", "global-replicas"
    reads = [from_field(key, f"metadata.annotations['{JOBSET}{key}']") for key in keys]
    reads.append(from_field("to", f"metadata.labels['{JOBSET}coordinator']"))
    own = {"template": template(env=reads)}
    jobs = replicated("a", 1, own), replicated("b", 2, own, replicas=2)
    source = jobset(*jobs, coordinator={"replicatedJob": "b", "jobIndex": 1})

    found = Outcome(source).variables("JOB_COMPLETION_INDEX", *keys, "to")

    to = "w-0-b-1-b-0.w-0"
    assert found == {
        "w-0-a-0-a-0": ("0", "0", "a", "1", "3", to),
        **{f"w-0-b-{j}-b-{k}": (k, j, "b", "2", "3", to) for j in "01" for k in "01"},
    }


def test_all_jobs_of_a_replicated_job_start_together():
    (group,) = Outcome(jobset(replicated("a", replicas=3))).spec["template"][
        "podCliqueScalingGroups"
    ]
    assert (group["replicas"], group["minAvailable"]) == (3, 3)


def test_a_job_that_waits_for_a_later_stage_to_be_ready_joins_that_stage():
    def after(name, status):
        return {"dependsOn": [{"name": name, "status": status}]}

    jobs = replicated("a"), replicated("b", **after("a", "Complete"))
    cliques = Outcome(jobset(*jobs, replicated("c", **after("b", "Ready")))).cliques

    assert [clique.get("dependsOn") for clique in cliques.values()] == [None, ["a"], ["a"]]
    assert cliques["c"]["spec"]["startsAfter"] == ["b"]


def two_jobs(**spec):
    return jobset(replicated("a"), replicated("b"), **spec)


def on_failure(*found, restarts=2):
    return {"failurePolicy": {"maxRestarts": restarts, "rules": list(found)}}


EVICTED = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
EXIT_3 = {"onExitCodes": {"operator": "In", "values": [3]}}
RUN_POLICIES = {
    "a Job's defaults": (job(1, backoffLimit=None), {"backoffLimit": 6}),
    "a Job's own": (
        job(activeDeadlineSeconds=9, ttlSecondsAfterFinished=0, **rules(EVICTED)),
        rules(EVICTED, activeDeadlineSeconds=9, ttlSecondsAfterFinished=0),
    ),
    "restarts": (two_jobs(**on_failure()), {"backoffLimit": 2}),
    "restarts and tries": (
        jobset(replicated("a", spec={"backoffLimit": 1}), **on_failure()),
        {"backoffLimit": 5},
    ),
    "a rule that says the default": (
        two_jobs(**on_failure({"action": "RestartJobSet"})),
        {"backoffLimit": 2},
    ),
    "a rule for one job": (
        two_jobs(**on_failure({"action": "FailJobSet", "targetReplicatedJobs": ["b"]})),
        rules(
            {"action": "FailJob", "onExitCodes": {"containerName": "b"} | FAILED}, backoffLimit=2
        ),
    ),
    "a Job's failure restarts its JobSet": (
        jobset(replicated("a", spec=rules({"action": "FailJob"} | EXIT_3)), **on_failure()),
        rules({"action": "Count"} | EXIT_3, backoffLimit=2),
    ),
    "success of one": (
        two_jobs(successPolicy={"operator": "Any", "targetReplicatedJobs": ["b"]}),
        {"successCliques": ["b"]},
    ),
    "a master": (pytorch(runPolicy={"backoffLimit": 4}), {"successCliques": ["master"]}),
    "no limit": (
        pytorch(restart="OnFailure"),
        {"successCliques": ["master"], "backoffLimit": NO_LIMIT},
    ),
    "by exit code": (
        pytorch(restart="ExitCode", runPolicy={"backoffLimit": 4}),
        rules(
            {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [*range(1, 128)]}},
            successCliques=["master"],
            backoffLimit=4,
        ),
    ),
    "a task that completes": (
        volcano(task("a", **COMPLETES), task("b", restart="Always")),
        {"successCliques": ["a"], "backoffLimit": NO_LIMIT},
    ),
    "Volcano's retries": (
        volcano(
            maxRetry=5, policies=[{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}]
        ),
        {"backoffLimit": 4},
    ),
    "Volcano's exit code": (
        volcano(policies=[{"exitCode": 3, "action": "TerminateJob"}]),
        rules({"action": "FailJob"} | EXIT_3),
    ),
    "one that never completes": (volcano(task("a", restart=None)), None),
}


@pytest.mark.parametrize(("source", "expected"), RUN_POLICIES.values(), ids=RUN_POLICIES)
def test_the_run_policy(source, expected):
    assert Outcome(source).spec.get("runPolicy") == expected


@pytest.mark.parametrize(("limit", "policy"), [(0, None), (1, "OnFailure")])
def test_a_jobsets_containers_restart_in_place_only_if_their_job_allowed_it(limit, policy):
    outcome = Outcome(jobset(replicated("a", spec={"backoffLimit": limit})))
    assert outcome.cliques["a"]["spec"]["podSpec"].get("restartPolicy") == policy


def test_a_task_that_the_job_does_not_wait_for_keeps_restarting():
    outcome = Outcome(volcano(task("a", **COMPLETES), task("b", restart=None)))
    assert outcome.cliques["b"]["spec"]["podSpec"]["restartPolicy"] == "Always"


@pytest.mark.parametrize(("mode", "index"), [("Indexed", "1"), (None, None)])
def test_only_an_indexed_job_has_an_index(mode, index):
    found = Outcome(job(completionMode=mode)).variables("JOB_COMPLETION_INDEX")
    assert found["w-0-job-1"] == (index,)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("NonIndexed", [(2, None), (2, ["job-0"]), (1, ["job-1"])]),
        ("Indexed", [(1, None), (1, None), (1, ["job-0"]), (1, ["job-1"]), (1, ["job-2"])]),
    ],
)
def test_more_completions_than_run_at_once_become_stages(mode, expected):
    cliques = list(Outcome(job(2, completions=5, completionMode=mode)).cliques.values())

    assert [(clique["spec"]["replicas"], clique.get("dependsOn")) for clique in cliques] == expected
    last = cliques[-1]["spec"]["podSpec"]["containers"][0].get("env")
    assert last == ([{"name": "JOB_COMPLETION_INDEX", "value": "4"}] if mode == "Indexed" else None)


def test_kueue_would_never_resume_a_set():
    queued = {"labels": {"kueue.x-k8s.io/queue-name": "team"}}
    assert Outcome(job(suspend=True)).spec["suspend"] is True
    assert "suspend" not in Outcome(job(suspend=True, metadata=queued)).spec


@pytest.mark.parametrize(("each", "world"), [("4", "12"), ("gpu", "3"), (None, "3")])
def test_a_pytorchjobs_ranks(each, world):
    own = template("pytorch", ports=[{"name": "pytorchjob-port", "containerPort": 7000}])
    names = "RANK", "PET_NODE_RANK", "WORLD_SIZE", "PET_NNODES", "PET_NPROC_PER_NODE"
    places = "MASTER_ADDR", "PET_MASTER_ADDR", "MASTER_PORT", "PET_MASTER_PORT"

    found = Outcome(pytorch(own=own, nprocPerNode=each)).variables(*names, *places)

    master = "w-0-group-0-master-0.w-0.default.svc.cluster.local"
    assert found == {
        f"w-0-group-0-{pod}": (
            rank,
            rank,
            world,
            "3",
            each or "auto",
            master,
            master,
            "7000",
            "7000",
        )
        for pod, rank in (("master-0", "0"), ("worker-0", "1"), ("worker-1", "2"))
    }


def test_an_elastic_pytorchjob_of_one_size_meets_at_its_first_worker():
    source = pytorch(elasticPolicy={"maxReplicas": 2, "maxRestarts": 0})
    del source["spec"]["pytorchReplicaSpecs"]["Master"]
    names = "PET_NNODES", "PET_RDZV_ENDPOINT", "PET_RDZV_BACKEND", "PET_MAX_RESTARTS", "RANK"

    found = Outcome(source).variables(*names)

    assert found["w-0-worker-1"] == ("2:2", "w-0-worker-0.w-0:23456", "c10d", "0", None)


def test_a_pytorchjobs_scheduling_policy():
    policy = {"queue": "q", "priorityClass": "high", "scheduleTimeoutSeconds": 60}
    found = Outcome(pytorch(runPolicy={"schedulingPolicy": policy})).spec["template"]

    assert found["priorityClassName"] == "high"
    assert found["schedulingPolicy"] == {"queue": "q", "scheduleTimeoutSeconds": 60}


def test_volcanos_pytorch_plug_in_ranks_the_master_first_wherever_it_is_listed():
    tasks = task("w", 2), task("boss"), task("other")
    source = volcano(*tasks, plugins={"pytorch": ["--master=boss", "--worker", "w"], "env": []})

    found = Outcome(source).variables("RANK", "WORLD_SIZE", "VC_TASK_INDEX", "VC_W_NUM")

    assert found == {
        "w-0-group-0-boss-0": ("0", "3", "0", "2"),
        "w-0-group-0-w-0": ("1", "3", "0", "2"),
        "w-0-group-0-w-1": ("2", "3", "1", "2"),
        "w-0-other-0": (None, "3", "0", "2"),
    }


def test_volcanos_host_files_and_variables_name_the_new_pods():
    outcome = Outcome(
        volcano(task("master"), task("gpu-w", 2), plugins={"mpi": ["--worker=gpu-w"]})
    )

    hosts = ["w-0-gpu-w-0.w-0", "w-0-gpu-w-1.w-0"]
    assert {
        f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}" for pod in outcome.pods.values()
    } > {*hosts}
    assert outcome.one("ConfigMap")["data"]["gpu_w.host"] == "\n".join(hosts)
    found = outcome.variables("MPI_HOST", "VC_GPU_W_HOSTS")
    assert found["w-0-master-0"] == (",".join(hosts), ",".join(hosts))
    mounts = outcome.pods["w-0-gpu-w-0"]["spec"]["containers"][0]["volumeMounts"]
    assert [mount["mountPath"] for mount in mounts] == ["/etc/volcano", "/root/.ssh"]


def test_a_private_key_among_the_flags_is_in_no_output():
    outcome = Outcome(volcano(plugins={"ssh": ["--ssh-private-key=SECRET", "--ssh-privat=SECRET"]}))
    assert outcome.fields("refused") == {"spec.plugins.ssh[1]"}
    assert "SECRET" not in repr(outcome.notes)
    assert "SECRET" not in repr(
        Outcome(volcano(plugins={"ssh": ["--ssh-private-key=SECRET"]})).spec
    )


def test_volcanos_tensorflow_plug_in():
    source = volcano(task("ps"), task("worker", 2), plugins={"tensorflow": ["--port=5000"]})

    (config,) = Outcome(source).variables("TF_CONFIG")["w-0-worker-1"]

    workers = ["w-0-worker-0.w-0:5000", "w-0-worker-1.w-0:5000"]
    assert json.loads(config) == {
        "cluster": {"ps": ["w-0-ps-0.w-0:5000"], "worker": workers},
        "task": {"type": "worker", "index": 1},
    }


@pytest.mark.parametrize(
    ("tasks", "minimum", "expected"),
    [
        ([task("a", 6)], 2, [2]),
        ([task("a"), task("b", 4, minAvailable=2)], None, [1, 2]),
        ([task("a"), task("b", 4, minAvailable=2)], 5, [1, 4]),
    ],
)
def test_volcanos_minimums(tasks, minimum, expected):
    cliques = Outcome(volcano(*tasks, minAvailable=minimum)).cliques.values()
    assert [clique["spec"]["minAvailable"] for clique in cliques] == expected


def test_a_volcano_job_stays_on_volcano_in_its_queue_and_tier():
    topology = {"mode": "soft", "highestTierName": "example.com/rack"}
    outcome = Outcome(volcano(queue="team", networkTopology=topology), BINDING)

    assert outcome.spec["template"]["schedulingPolicy"] == {"queue": "team"}
    assert outcome.spec["template"]["topologyConstraint"]["pack"] == {"preferred": "rack"}
    assert {pod["spec"]["schedulerName"] for pod in outcome.pods.values()} == {"volcano"}


def test_a_tasks_own_scheduler_wins_even_if_it_is_the_default():
    own = template(pod={"schedulerName": "default-scheduler"})
    (pod,) = Outcome(volcano(task("a", template=own))).pods.values()
    assert pod["spec"]["schedulerName"] == "default-scheduler"


STAGES = replicated("a"), replicated("b", dependsOn=[{"name": "a", "status": "Complete"}])


@pytest.mark.parametrize(
    ("source", "field"),
    [
        (jobset(*STAGES, **on_failure()), "spec.failurePolicy.maxRestarts"),
        (
            job(backoffLimit=1, template=template(pod={"restartPolicy": "OnFailure"})),
            "spec.backoffLimit",
        ),
        (volcano(policies=[{"event": "PodFailed", "action": "TerminateJob"}]), "spec.policies"),
        (lws(group={"restartPolicy": "None"}), "spec.leaderWorkerTemplate.restartPolicy"),
    ],
)
def test_a_failure_that_is_handled_otherwise_is_an_approximation(source, field):
    assert Outcome(source).fields("approximated") == {field}


GROUP, JOB = "spec.leaderWorkerTemplate", "spec.replicatedJobs[0].template.spec"
REFUSED = [
    (lws(group={"volumeClaimTemplates": [{}]}), f"{GROUP}.volumeClaimTemplates"),
    (lws(group={"subGroupPolicy": {"subGroupSize": 1}}), f"{GROUP}.subGroupPolicy"),
    (lws(size=0), f"{GROUP}.size"),
    (lws(size=10**9), f"{GROUP}.size"),
    (lws(replicas="2"), "spec.replicas"),
    (lws(replicas=10**9), "spec.replicas"),
    (
        lws(group={"workerTemplate": template(resources={"limits": {"google.com/tpu": 4}})}),
        f"{GROUP}.workerTemplate.spec.containers",
    ),
    (
        lws(metadata={"annotations": {f"{LWS}subgroup-exclusive-topology": "x"}}),
        f'metadata.annotations["{LWS}subgroup-exclusive-topology"]',
    ),
    (
        lws(rolloutStrategy={"rollingUpdateConfiguration": {"maxUnavailable": 0}}),
        "spec.rolloutStrategy.rollingUpdateConfiguration.maxUnavailable",
    ),
    (job(completions=21), "spec.completions"),
    (jobset(replicated("a", spec={"completions": 3})), f"{JOB}.completions"),
    (job(backoffLimitPerIndex=0), "spec.backoffLimitPerIndex"),
    (job(managedBy="kueue.x-k8s.io/multikueue"), "spec.managedBy"),
    (job(**rules({"action": "FailIndex"} | EXIT_3)), "spec.podFailurePolicy.rules[0].action"),
    (job(**rules({"action": "Count", "onExitCodes": {"valuez": []}})), "spec.podFailurePolicy"),
    (job(template=template(image=None)), "spec.template.spec.containers[0].image"),
    (job(template=template(pod={"schedulerName": "x"})), "spec.template.spec.schedulerName"),
    (job(metadata={"name": "a.b"}), "metadata.name"),
    (job(metadata={"name": "a" * 45}), "metadata.name"),
    (two_jobs(successPolicy={"operator": "Any"}), "spec.successPolicy.operator"),
    (
        two_jobs(successPolicy={"targetReplicatedJobs": ["c"]}),
        "spec.successPolicy.targetReplicatedJobs",
    ),
    (
        two_jobs(failurePolicy={"restartStrategy": "InPlaceRestart"}),
        "spec.failurePolicy.restartStrategy",
    ),
    (
        two_jobs(**on_failure({"action": "FailJobSet", "onJobFailureReasons": ["x"]})),
        "spec.failurePolicy.rules[0].onJobFailureReasons",
    ),
    (
        jobset(
            *(replicated(name, spec={"template": template()}) for name in "ab"),
            **on_failure({"action": "FailJobSet", "targetReplicatedJobs": ["a"]}),
        ),
        "spec.failurePolicy.rules[0]",
    ),
    (jobset(replicated("a", spec=rules(EVICTED)), replicated("b")), f"{JOB}.podFailurePolicy"),
    (jobset(replicated("a"), replicated("a")), "spec.replicatedJobs[1].name"),
    (jobset(*[replicated("a")] * 101), "spec.replicatedJobs"),
    (jobset(volumeClaimPolicies=[{}]), "spec.volumeClaimPolicies"),
    (pytorch(elasticPolicy={"minReplicas": 1, "maxReplicas": 2}), "spec.elasticPolicy.maxReplicas"),
    (
        pytorch(runPolicy={"schedulingPolicy": {"queue": "a b"}}),
        "spec.runPolicy.schedulingPolicy.queue",
    ),
    (volcano(task("a", 2), task("b", 2), minAvailable=3), "spec.minAvailable"),
    (volcano(minSuccess=1), "spec.minSuccess"),
    (volcano(task("a"), task("b"), **COMPLETES), "spec.policies[0]"),
    (volcano(policies=[{"event": "PodFailed", "action": "AbortJob"}]), "spec.policies[0]"),
    (
        volcano(policies=[{"event": "PodFailed", "action": "RestartJob", "timeout": "1m"}]),
        "spec.policies[0].timeout",
    ),
    (
        volcano(
            task("a"), task("b"), task("c", dependsOn={"name": ["a", "b"], "iteration": "any"})
        ),
        "spec.tasks[2].dependsOn.iteration",
    ),
    (volcano(networkTopology={"highestTierAllowed": 1}), "spec.networkTopology"),
    (volcano(volumes=[{"mountPath": "/d", "volumeClaim": {}}]), "spec.volumes[0].volumeClaim"),
    (volcano(plugins={"ray": []}), "spec.plugins.ray"),
    (volcano(plugins={"pytorch": []}), "spec.plugins.pytorch"),
]


@pytest.mark.parametrize(("source", "field"), REFUSED, ids=[field for _, field in REFUSED])
def test_what_is_refused(source, field):
    outcome = Outcome(source)

    assert outcome.fields("refused") == {field}
    assert all(note.problem.remedy for note in outcome.notes if note.verdict == "refused")
    assert outcome.objects == []
