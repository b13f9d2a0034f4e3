"""What holds whatever the kind: no field is lost, and what pointed at the old pods follows."""

import copy
import random

import pytest

from grove_backends.api import limits
from grove_backends.api.problems import join_path
from tests.support.sources import (
    Outcome,
    from_field,
    job,
    jobset,
    lws,
    pytorch,
    replicated,
    service,
    task,
    template,
    volcano,
)

LWS, KUBEFLOW = "leaderworkerset.sigs.k8s.io/", "training.kubeflow.org/"
OWN = {"labels": {"team": "a"}, "annotations": {"note": "b"}}
POD = template(metadata=OWN, pod={"restartPolicy": "Never"}, command=["run"])
PACE = {"type": "RollingUpdate", "rollingUpdateConfiguration": {"maxSurge": 1, "partition": 1}}
RULE = {"name": "r", "action": "FailJobSet", "targetReplicatedJobs": ["a"]}
FULL = {
    "lws": lws(
        group={"leaderTemplate": template(metadata=OWN), "restartPolicy": "None"},
        metadata=OWN,
        replicas=2,
        rolloutStrategy=PACE,
        networkConfig={"subdomainPolicy": "Shared"},
    ),
    "job": job(template=POD, completionMode="Indexed", suspend=True, activeDeadlineSeconds=5),
    "jobset": jobset(
        replicated("a", replicas=2, groupName="g"),
        replicated("b", spec={"template": POD}, dependsOn=[{"name": "a", "status": "Ready"}]),
        network={"subdomain": "net", "publishNotReadyAddresses": False},
        coordinator={"replicatedJob": "a", "podIndex": 1},
        failurePolicy={"maxRestarts": 1, "rules": [RULE]},
        successPolicy={"operator": "All", "targetReplicatedJobs": ["b"]},
    ),
    "volcano": volcano(
        task("master", policies=[{"event": "TaskCompleted", "action": "CompleteJob"}]),
        task(
            "worker", 2, template=POD, dependsOn={"name": ["master"]}, topologyPolicy="restricted"
        ),
        plugins={"pytorch": ["--port=1"], "ssh": [], "env": [], "tensorflow": []},
        policies=[{"event": "PodEvicted", "action": "TerminateJob"}],
        volumes=[{"mountPath": "/data", "volumeClaimName": "data"}],
        queue="q",
    ),
    "pytorch": pytorch(
        own=POD,
        restart="ExitCode",
        elasticPolicy={"rdzvConf": [{"key": "k", "value": "v"}], "standalone": True},
        runPolicy={"cleanPodPolicy": "All", "schedulingPolicy": {"minResources": {"cpu": 1}}},
    ),
}
every_kind = pytest.mark.parametrize("source", FULL.values(), ids=FULL)


def places(value, path=""):
    """Each map or list, each key in it, and that key's path."""
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    for key in list(keys):
        yield value, key, join_path(path, key)
        yield from places(value[key], join_path(path, key))


def unshared(source):
    if isinstance(source, dict):
        return {key: unshared(item) for key, item in source.items()}
    return list(map(unshared, source)) if isinstance(source, list) else source


@every_kind
def test_every_field_has_a_verdict_and_the_input_is_not_changed(source):
    before = copy.deepcopy(source)

    outcome = Outcome(source)

    assert outcome.spec
    judged = tuple(note.problem.field + end for note in outcome.notes for end in ".[")
    leaves = (path for holder, key, path in places(source) if not any(places(holder[key])))
    assert [path for path in leaves if not f"{path}.".startswith(judged)] == []
    assert source == before


@every_kind
def test_an_unknown_field_is_refused_wherever_it_is(source):
    source = unshared(source)
    maps = [(source, ""), *((h[k], path) for h, k, path in places(source) if type(h[k]) is dict)]
    for holder, path in maps:
        if not path.endswith(("labels", "annotations", "minResources")):
            holder["surprise"] = "x"
            assert Outcome(source).fields("refused") == {join_path(path, "surprise")}
            del holder["surprise"]


@every_kind
def test_any_value_anywhere_is_converted_or_refused(source):
    source, draw = unshared(source), random.Random(0)
    values = [None, "", "\x1b[2J$(x)\\1", -1, 0, 2**40, 1.5, True, [], [None], [{}], {}, {"a": []}]
    for holder, key, path in places(source):
        if path not in ("apiVersion", "kind"):
            kept = holder[key]
            for holder[key] in draw.sample(values, 6):
                outcome = Outcome(source, service({f"{LWS}name": "w"}))
                assert outcome.fields("refused") or outcome.spec, path
            holder[key] = kept


def command_of(outcome, clique):
    return outcome.cliques[clique]["spec"]["podSpec"]["containers"][0]["command"]


def saying(text):
    own = template(command=[text], pod={"restartPolicy": "Never"})
    indexed = template(command=[text], pod={"restartPolicy": "Never", "subdomain": "net"})
    return {
        "lws": (lws(group={"workerTemplate": template(command=[text])}), "leader"),
        "job": (job(template=indexed, completionMode="Indexed"), "job"),
        "jobset": (jobset(replicated("a", spec={"template": own}, replicas=2)), "a"),
        "volcano": (volcano(task("a", template=own)), "a"),
        "pytorch": (pytorch(own=own), "master"),
    }


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("lws", "w-1.w:80,w-1-2.w.ns", "w-1-group-0-leader-0.w-1:80,w-1-group-0-worker-1.w-1.ns"),
        ("job", "--to=w-0.net", "--to=w-0-job-0.w-0"),
        ("jobset", "tcp://w-a-1-0.w:1", "tcp://w-0-a-1-a-0.w-0:1"),
        ("jobset", "ping w-a-$(J)-${i}.w.ns.svc", "ping w-0-a-$(J)-a-${i}.w-0.ns.svc"),
        ("jobset", "${TO:-w-a-0-0.w}", "${TO:-w-0-a-0-a-0.w-0}"),
        ("pytorch", "w-master-0.ns.svc", "w-0-group-0-master-0.w-0.ns.svc"),
        ("volcano", "w-a-0.w", "w-0-a-0.w-0"),
        (
            "pytorch",
            "w-master-0:1 w-worker-$i",
            "w-0-group-0-master-0.w-0:1 w-0-group-0-worker-$i.w-0",
        ),
        ("pytorch", "/out/w-master-0 new-master-0", "/out/w-master-0 new-master-0"),
    ],
)
def test_old_addresses_are_rewritten(kind, old, new):
    source, clique = saying(old)[kind]

    outcome = Outcome(source)

    assert command_of(outcome, clique) == [new]
    assert not [field for field in outcome.fields("approximated") if "command" in field]


@pytest.mark.parametrize(
    "text",
    [
        *("rank=${HOSTNAME##*-}", "hostname | cut -d- -f3", "os.environ['HOSTNAME']"),
        *("cat /etc/hostname", "${MASTER_ADDR%%.*}", "$(JOB)-master-0", "leader.${JOB}"),
        *("host=w-worker-", "s3://w-worker-0/out", "w-worker-1.log"),
    ],
)
def test_code_that_may_count_on_a_pods_name_gets_a_warning(text):
    name = from_field("JOB", f"metadata.labels['{KUBEFLOW}job-name']")
    harmless = "--out=/runs/$(JOB)-a --hostname=$(hostname -i) $(JOB)"

    outcome = Outcome(pytorch(own=template(command=[text, harmless], env=[name])))

    warned = {field.rpartition(".")[2] for field in outcome.fields("approximated")}
    assert warned == {"command[0]"}
    assert command_of(outcome, "master") == [text, harmless]


def test_a_probes_host_is_rewritten():
    own = template(readinessProbe={"tcpSocket": {"host": "w-master-0", "port": 1}})
    (container,) = Outcome(pytorch(own=own)).cliques["worker"]["spec"]["podSpec"]["containers"]
    assert container["readinessProbe"]["tcpSocket"]["host"] == "w-0-group-0-master-0.w-0"


def test_the_sources_variables_come_first_and_win_as_they_did():
    own = [{"name": "MINE", "value": "$(RANK)"}, {"name": "RANK", "value": "7"}]
    assert Outcome(pytorch(own=template(env=own))).variables("MINE", "RANK")[
        "w-0-group-0-worker-1"
    ] == ("2", "2")


def test_but_a_jobs_own_index_variable_wins():
    own = template(env=[{"name": "JOB_COMPLETION_INDEX", "value": "7"}])
    found = Outcome(job(template=own, completionMode="Indexed")).variables("JOB_COMPLETION_INDEX")
    assert set(found.values()) == {("7",)}


def test_a_file_of_the_downward_api_keeps_its_content():
    items = [
        {"path": name, "fieldRef": {"fieldPath": f"metadata.labels['{KUBEFLOW}replica-{name}']"}}
        for name in ("type", "index")
    ]
    own = template(pod={"volumes": [{"name": "me", "downwardAPI": {"items": items}}]})

    pod = Outcome(pytorch(own=own)).pods["w-0-group-0-worker-1"]

    paths = [
        item["fieldRef"]["fieldPath"] for item in pod["spec"]["volumes"][0]["downwardAPI"]["items"]
    ]
    assert paths == [
        "metadata.annotations['replica-type']",
        "metadata.labels['grove.io/podclique-pod-index']",
    ]
    assert pod["metadata"]["annotations"]["replica-type"] == "worker"


def test_a_label_with_no_counterpart_is_refused():
    own = template(env=[from_field("X", f"metadata.labels['{LWS}template-revision-hash']")])
    (field,) = Outcome(lws(group={"workerTemplate": own})).fields("refused")
    assert field.endswith("containers[0].env[0].valueFrom.fieldRef.fieldPath")


NAMED = template(metadata={"labels": {"app.kubernetes.io/name": "llm"}})


@pytest.mark.parametrize(
    ("source", "selector", "expected"),
    [
        (lws(), {f"{LWS}name": "w", f"{LWS}worker-index": "0"}, ["w-0-group-0-leader-0"]),
        (
            lws(group={"leaderTemplate": NAMED}),
            {"app.kubernetes.io/name": "llm"},
            ["w-0-group-0-leader-0"],
        ),
        (pytorch(), {f"{KUBEFLOW}job-role": "master"}, ["w-0-group-0-master-0"]),
        (
            pytorch(),
            {f"{KUBEFLOW}replica-type": "worker", f"{KUBEFLOW}replica-index": "0"},
            ["w-0-group-0-worker-0"],
        ),
        (job(), {"job-name": "w"}, ["w-0-job-0", "w-0-job-1"]),
        (volcano(task("a"), task("b")), {"volcano.sh/task-spec": "b"}, ["w-0-b-0"]),
    ],
)
def test_a_service_selects_the_same_pods(source, selector, expected):
    outcome = Outcome(service(selector, namespace="default"), source)

    wanted = outcome.one("Service")["spec"]["selector"].items()
    pods = outcome.pods.items()
    assert [name for name, pod in pods if wanted <= pod["metadata"]["labels"].items()] == expected


@pytest.mark.parametrize(
    "other", [service({f"{LWS}name": "another"}), service({f"{LWS}name": "w"}, namespace="else")]
)
def test_the_service_of_another_workload_is_left_alone(other):
    assert Outcome(lws(metadata={"namespace": "own"}), other).one("Service") == other


def test_an_affinity_to_its_own_pods_follows_them():
    term = {"labelSelector": {"matchLabels": {f"{LWS}name": "w"}}, "topologyKey": "zone"}
    term["matchLabelKeys"] = [f"{LWS}group-index"]
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    outcome = Outcome(lws(group={"workerTemplate": template(pod={"affinity": affinity})}))

    ((found,),) = outcome.cliques["worker"]["spec"]["podSpec"]["affinity"][
        "podAntiAffinity"
    ].values()
    assert found["labelSelector"] == {"matchLabels": {"app.kubernetes.io/part-of": "w"}}
    assert found["matchLabelKeys"] == ["grove.io/podcliqueset-replica-index"]


def test_autoscalers_budgets_old_names_and_children_get_a_warning():
    target = {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "name": "w"}
    selector = {"matchExpressions": [{"key": f"{LWS}name", "operator": "In", "values": ["w"]}]}
    others = [
        {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "spec": {"scaleTargetRef": target},
        },
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": {"selector": selector}},
        {"apiVersion": "v1", "kind": "ConfigMap", "data": {"peers": "w-0-1.w"}},
        service({}, ownerReferences=[target]),
    ]

    outcome = Outcome(lws(), *others)

    expected = {"spec.scaleTargetRef", "spec.selector", "data.peers", "metadata.ownerReferences"}
    assert outcome.fields("approximated") == expected
    assert (
        outcome.one("HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["kind"] == "PodCliqueSet"
    )
    (test,) = outcome.one("PodDisruptionBudget")["spec"]["selector"]["matchExpressions"]
    assert test["key"] == "app.kubernetes.io/part-of"
    assert "Service" not in [obj["kind"] for obj in outcome.objects]


def test_long_names_are_shortened_and_stay_apart():
    names = "a-very-long-name-of-a-job-one", "a-very-long-name-of-a-job-two"
    jobs = [replicated(name, 1, {"template": template()}, replicas=2) for name in names]
    success = {"targetReplicatedJobs": [names[1]]}

    outcome = Outcome(jobset(*jobs, metadata={"name": "n" * 30}, successPolicy=success))

    assert len(outcome.pods) == 4
    assert outcome.spec["runPolicy"]["successCliques"] == [list(outcome.cliques)[1]]
    assert outcome.fields("approximated") == {"spec.replicatedJobs"}


@pytest.mark.parametrize(
    ("objects", "field"),
    [
        ([lws(), job()], "metadata.name"),
        ([jobset() | {"apiVersion": "jobset.x-k8s.io/v1alpha1"}], "apiVersion"),
        ([pytorch() | {"kind": "PytorchJob."}], "kind"),
        ([job(template=template(args=["x" * limits.BYTES_PER_OBJECT]))], ""),
        ([job()] * (limits.WORKLOADS_PER_CONVERSION + 1), ""),
    ],
    ids=["one name twice", "another version", "a misspelt kind", "too large", "too many"],
)
def test_inputs_that_are_refused(objects, field):
    assert Outcome(*objects).fields("refused") == {field}
