"""Warnings of Grove's variables, labels and annotations that a pod will not have."""

import pytest

from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of, labels_of
from grove_backends.plan.preview import preview
from grove_backends.testing.cluster import condition
from tests.support.manifests import binding, clique, container, group, pack, pod, workload
from tests.support.model import REGISTRY, Model, world

POD_SPEC = "spec.template.cliques[0].spec.podSpec."
RANK = "grove.io/podcliquescalinggroup-pod-index"


def warnings(pod_spec, *, member=False, outer=None):
    manifest = workload(clique(podSpec=pod_spec, outer=outer), groups=[group()] * member)
    seen = preview(manifest, REGISTRY, world().cluster, pods=False)
    assert seen.problems == []
    return [str(warning).removeprefix(POD_SPEC) for warning in seen.warnings]


def env(**values):
    return container(env=[{"name": name, "value": value} for name, value in values.items()])


def shell(script, **fields):
    return container(command=["sh", "-c", script], **fields)


def field_ref(key, of="labels"):
    return {"fieldRef": {"fieldPath": f"metadata.{of}['{key}']"}}


def reads(key, of="labels"):
    return container(env=[{"name": "X", "valueFrom": field_ref(key, of)}])


def avoids(**term):
    terms = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, **term}]
    return pod(
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    )


def spreads(**fields):
    constraint = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    return pod(topologySpreadConstraints=[{**constraint, "labelSelector": {}, **fields}])


def projects(key):
    sources = [{"downwardAPI": {"items": [{"path": "x", **field_ref(key)}]}}]
    return pod(volumes=[{"name": "v", "projected": {"sources": sources}}])


WARNED = {
    "env": (env(R="$(GROVE_RANK)"), 'env[0].value: the operator does not set "GROVE_RANK", so it'),
    "misspelt": (container(args=["$(GROVE_PCLQ_POD_INDX)"]), "use GROVE_PCLQ_POD_INDEX if you"),
    "retired": (shell("echo $GROVE_PGS_NAME"), "use GROVE_PCS_NAME if you"),
    "standalone": (env(R="$(GROVE_PCSG_POD_INDEX)"), "is set only in a scaling group, so it stays"),
    "set-later": (env(A="$(GROVE_MINE)", GROVE_MINE="1"), "is set further down"),
    "replaced": (env(GROVE_PCS_NAME="mine"), "env[0].name: the operator replaces GROVE_PCS_NAME"),
    "braces": (shell("run ${GROVE_PCSG_INDEX}"), "command[2]: GROVE_PCSG_INDEX is set only"),
    "arithmetic": (shell("run $((GROVE_PCSG_INDEX + 1))"), "so it is empty"),
    "echoed": (shell('echo "GROVE_PCSG_NAME=$GROVE_PCSG_NAME"'), "so it is empty"),
    "default": (shell("run $((${GROVE_PCSG_RANK:-0} * 8))"), "every pod takes the default"),
    "once": (container(args=["$(GROVE_X)", "$(GROVE_X)"]), "args[0]"),
    "beside-a-secret": (
        container(args=["$(GROVE_X)"], envFrom=[{"secretRef": {"name": "token"}}]),
        "args[0]",
    ),
    "init": (
        pod(initContainers=[{"name": "i", "image": "i", "args": ["$(GROVE_X)"]}]),
        "initContainers[0].args[0]",
    ),
    "probe": (
        container(readinessProbe={"exec": {"command": ["sh", "-c", "t $GROVE_PCSG_NAME"]}}),
        "readinessProbe.exec.command[2]",
    ),
    "hook": (
        container(lifecycle={"preStop": {"exec": {"command": ["sh", "-c", "$GROVE_PCS_SIZE"]}}}),
        "lifecycle.preStop.exec.command[2]",
    ),
    "sub-path": (
        container(volumeMounts=[{"name": "v", "mountPath": "/v", "subPathExpr": "$(GROVE_X)"}])
        | {"volumes": [{"name": "v"}]},
        "volumeMounts[0].subPathExpr",
    ),
    "label": (reads("grove.io/podgang-role"), 'fieldPath: "grove.io/podgang-role" is not among'),
    "label-of-members": (reads(RANK), "only pods in a scaling group have the label"),
    "annotation": (reads("grove.io/podgang", "annotations"), "is not among the annotations"),
    "volume": (projects("grove.io/podclique-index"), "use grove.io/podclique-pod-index if you"),
    "selector": (
        avoids(labelSelector={"matchLabels": {"grove.io/podgangset": "a"}}),
        'labelSelector.matchLabels["grove.io/podgangset"]',
    ),
    "expression": (
        spreads(labelSelector={"matchExpressions": [{"key": "grove.io/x", "operator": "Exists"}]}),
        "topologySpreadConstraints[0].labelSelector.matchExpressions[0].key",
    ),
    "own-key": (spreads(matchLabelKeys=[RANK]), "matchLabelKeys[0]: only pods in a scaling group"),
    "other-key": (avoids(mismatchLabelKeys=["grove.io/x"]), "mismatchLabelKeys[0]"),
}
SILENT = {
    "ours": env(A="$(GROVE_PCLQ_NAME)-$(GROVE_PCLQ_NUM_PODS).$(GROVE_HEADLESS_SERVICE)"),
    "own": env(GROVE_MINE="1", A="$(GROVE_MINE)"),
    "own-in-a-shell": shell("run $GROVE_PCS_SIZE", env=[{"name": "GROVE_PCS_SIZE", "value": "1"}]),
    "escaped": container(args=["$$(GROVE_X)", r"\$GROVE_PCSG_NAME"]),
    "no-shell-reads-env": env(A="$GROVE_PCSG_NAME"),
    "of-the-image": shell("cd $GROVE_HOME"),
    "assigned": shell("export GROVE_PCSG_INDEX=0; run $GROVE_PCSG_INDEX"),
    "comment": shell("  # in a group: $GROVE_PCSG_INDEX\nrun"),
    "mentioned": shell("env | grep GROVE_PCSG_"),
    "in-or-out-of-a-group": shell("run ${GROVE_PCSG_POD_INDEX:-0}"),
    "imported": container(
        args=["$(GROVE_X)"], envFrom=[{"prefix": "GROVE_", "configMapRef": {"name": "c"}}]
    ),
    "service": container(args=["$(GROVE_DB_SERVICE_HOST):$(GROVE_DB_SERVICE_PORT)"]),
    "foreign-label": reads("example.com/x"),
    "other-sets-pods": avoids(labelSelector={"matchLabels": {RANK: "0"}}),
    "node-label": pod(nodeSelector={"grove.io/pool": "a"}),
}


@pytest.mark.parametrize(("pod_spec", "words"), WARNED.values(), ids=WARNED)
def test_what_will_not_be_there_is_named(pod_spec, words):
    (warning,) = warnings(pod_spec)
    assert words in warning


@pytest.mark.parametrize("pod_spec", SILENT.values(), ids=SILENT)
def test_no_false_alarm(pod_spec):
    assert warnings(pod_spec) == []


def test_a_cliques_own_labels_and_annotations_count():
    for of in ("labels", "annotations"):
        assert warnings(reads("grove.io/mine", of), outer={of: {"grove.io/mine": "1"}}) == []


def test_the_warnings_of_a_huge_spec_are_few():
    assert len(warnings(container(args=[f"$(GROVE_{i})" for i in range(5000)]))) == 20


@pytest.mark.parametrize("backend", ["default", "volcano"])
def test_all_that_a_rendered_pod_has_may_be_read(backend):
    def seen(pod_specs, **options):
        manifest = workload(
            *(clique(name, podSpec=spec) for name, spec in pod_specs.items()),
            groups=[group(replicas=2, topologyConstraint=pack("rack"))],
            cliqueStartupType="CliqueStartupTypeInOrder",
            schedulingPolicy={"placement": "Pack"},
        )
        cluster = world().cluster
        return preview(manifest, REGISTRY, cluster, others=[binding()], backend=backend, **options)

    specs = {"solo": pod(), "worker": pod()}
    rendered = [obj for obj in seen(specs).objects if obj["kind"] == "Pod"]
    assert len(rendered) == 3
    for made in rendered:
        sources = [field_ref(key) for key in labels_of(made)]
        sources += [field_ref(key, "annotations") for key in annotations_of(made)]
        reader = container(
            args=[f"$({variable['name']})" for variable in made["spec"]["containers"][0]["env"]],
            env=[{"name": f"X{i}", "valueFrom": source} for i, source in enumerate(sources)],
        )
        name = made["metadata"]["name"].split("-")[-2]
        checked = seen(specs | {name: reader}, pods=False)
        assert (checked.problems, checked.warnings) == ([], [])


def test_the_set_shows_a_warning_until_it_is_mended_and_has_one_event():
    model = Model(workload(clique(podSpec=env(R="$(GROVE_RANK)")), name="s"), world())
    model.settle()
    model.restart_operator()
    model.settle()
    accepted = condition(model.owner, "Accepted")
    assert (accepted["status"], "GROVE_RANK" in accepted["message"]) == ("True", True)

    model.patch(kinds.SET, "s", {"spec": {"template": {"cliques": [clique()]}}})
    model.settle()

    assert condition(model.owner, "Accepted")["message"] == ""
    assert [e.message for e in model.events if e.reason == "SpecWarning"] == [accepted["message"]]


@pytest.mark.parametrize(
    ("place", "variable", "warned"),
    [
        ("readinessProbe", "GROVE_PCLQ_NAME", False),
        ("readinessProbe", "GROVE_PCLQ_POD_INDEX", True),
        ("preStop", "GROVE_PCLQ_NAME", True),
    ],
)
def test_the_kubelet_fills_in_less_in_probes_and_hooks(place, variable, warned):
    action = {place: {"exec": {"command": ["check", f"$({variable})"]}}}

    found = warnings(container(**({"lifecycle": action} if place == "preStop" else action)))

    assert [f"sh -c '... ${variable} ...'" in warning for warning in found] == [True] * warned


@pytest.mark.parametrize(("spec", "warned"), [({"runPolicy": {}}, False), ({}, True)])
def test_only_a_job_has_an_attempt(spec, warned):
    manifest = workload(clique(podSpec=container(args=["$(GROVE_ATTEMPT)"])))
    manifest["spec"].update(spec)

    seen = preview(manifest, REGISTRY, world().cluster, pods=False)

    assert seen.problems == []
    assert ["GROVE_ATTEMPT" in warning.cause for warning in seen.warnings] == [True] * warned
