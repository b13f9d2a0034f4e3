"""What PyTorch, JAX and MPI pods are told, and that it stays true when the set changes."""

import re
import subprocess
import sys

import pytest
import yaml

from grove_backends.api import labels
from grove_backends.api.frameworks import Part, Ranks, read_ranks
from grove_backends.objects import kinds
from grove_backends.objects.meta import annotations_of, labels_of
from tests.support.jobs import exited, job, report
from tests.support.model import Model, is_live, is_serving, replica_of, uid, world
from tests.support.pages import block
from tests.support.sets import clique, group, pcs, with_clique, with_image

SERVICE = "s-0.ns.svc.cluster.local"


def running(manifest):
    model = Model(manifest, world())
    model.settle()
    return model


def edit(model, manifest):
    model.patch(kinds.SET, "s", {"spec": manifest["spec"]})


def variables(pod, field="containers", position=0):
    """As the kubelet would resolve them, less Grove's own."""
    found = {}
    for variable in pod["spec"][field][position]["env"]:
        assert variable["name"] not in found
        path = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
        value = labels_of(pod)[re.search("'(.*)'", path)[1]] if path else variable["value"]
        found[variable["name"]] = value
    return {name: value for name, value in found.items() if not name.startswith("GROVE_")}


def places(model, prefix="s-0-"):
    """The rank and the world size of each live pod."""
    pods = (pod for name, pod in model.pods.items() if name.startswith(prefix) and is_live(pod))
    return sorted((int(v["RANK"]), int(v["WORLD_SIZE"])) for v in map(variables, pods))


def whole(size):
    return [(rank, size) for rank in range(size)]


def uids(model):
    return {uid(pod) for pod in model.pods.values()}


def alone(size, framework="PyTorch", **options):
    return pcs(clique("w", size, size or None, framework=framework), **options)


def grouped(size, framework="PyTorch", **options):
    """The group lists its members in another order than the set does."""
    cliques = clique("w", size - 1, size - 1), clique("l")
    return pcs(*cliques, groups=[group("g", "lw", framework=framework)], **options)


def test_a_pytorch_pod_can_run_torchrun_or_a_plain_script():
    model = running(pcs(clique("w", 3, gpus=8, framework="PyTorch")))
    assert variables(model.pods["s-0-w-2"]) == {
        "PET_MASTER_ADDR": f"s-0-w-0.{SERVICE}",
        "PET_MASTER_PORT": "29500",
        "PET_NNODES": "3",
        "PET_NODE_RANK": "2",
        "PET_NPROC_PER_NODE": "8",
        "MASTER_ADDR": f"s-0-w-0.{SERVICE}",
        "MASTER_PORT": "29500",
        "WORLD_SIZE": "3",
        "RANK": "2",
    }


@pytest.mark.parametrize(
    ("leaders", "pod", "first", "size", "rank"),
    [
        (1, "s-0-g-0-l-0", f"s-0-g-0-l-0.{SERVICE}", 3, 0),
        (1, "s-0-g-1-w-1", f"s-0-g-1-l-0.{SERVICE}", 3, 2),
        (2, "s-1-g-1-w-0", "s-1-g-1-l-0.s-1.ns.svc.cluster.local", 4, 2),
        pytest.param(0, "s-0-g-0-w-1", f"s-0-g-0-w-0.{SERVICE}", 2, 1, id="empty-first-clique"),
    ],
)
def test_each_replica_of_a_group_is_a_program_of_its_own(leaders, pod, first, size, rank):
    cliques = clique("w", 2), clique("l", leaders), clique("other")
    model = running(pcs(*cliques, groups=[group("g", "lw", 2, framework="JAX")], replicas=2))
    assert variables(model.pods[pod]) == {
        "JAX_COORDINATOR_ADDRESS": f"{first}:29500",
        "JAX_NUM_PROCESSES": str(size),
        "JAX_PROCESS_ID": str(rank),
    }
    assert variables(model.pods["s-0-other-0"]) == {}


@pytest.mark.parametrize(
    ("limits", "count"),
    [({}, 1), ({"nvidia.com/gpu": 0}, 1), ({"amd.com/gpu": "4"}, 4), ({"rdma/ib": 2}, 1)],
)
def test_each_container_runs_a_process_for_each_of_its_own_gpus(limits, count):
    first = {"name": "first", "image": "app:1", "resources": {"limits": limits}}
    model = running(pcs(clique("w", gpus=2, framework="PyTorch", pod={"initContainers": [first]})))
    pod = model.pods["s-0-w-0"]
    assert variables(pod, "initContainers")["PET_NPROC_PER_NODE"] == str(count)
    assert variables(pod)["PET_NPROC_PER_NODE"] == "2"


def test_the_users_variables_win_and_can_refer_to_ours():
    own = {"MASTER_PORT": "1234", "URL": "tcp://$(MASTER_ADDR):$(MASTER_PORT)"}
    main = {"name": "m", "image": "a:1", "env": [{"name": k, "value": v} for k, v in own.items()]}
    model = running(pcs(clique("w", framework="PyTorch", pod={"containers": [main]})))
    found = variables(model.pods["s-0-w-0"])
    assert list(found.items())[-2:] == list(own.items())
    assert found["MASTER_ADDR"] == f"s-0-w-0.{SERVICE}"


def host_files(model):
    notes = ((name, annotations_of(pod)) for name, pod in model.pods.items())
    return {name: found[labels.HOST_FILE] for name, found in notes if labels.HOST_FILE in found}


def test_an_mpi_launcher_lists_the_other_cliques():
    cliques = clique("l"), clique("a", 2, gpus=8), clique("b")
    model = running(pcs(*cliques, groups=[group("g", "lab", framework="MPI")]))
    hosts = {"a-0": 8, "a-1": 8, "b-0": 1}
    text = "".join(f"s-0-g-0-{host}.{SERVICE} slots={slots}\n" for host, slots in hosts.items())
    assert host_files(model) == {"s-0-g-0-l-0": text}

    launcher, worker = model.pods["s-0-g-0-l-0"], model.pods["s-0-g-0-a-0"]
    (volume,), (mount,) = (
        launcher["spec"]["volumes"],
        launcher["spec"]["containers"][0]["volumeMounts"],
    )
    (item,) = volume["downwardAPI"]["items"]
    assert mount["name"] == volume["name"]
    assert labels.HOST_FILE in item["fieldRef"]["fieldPath"]
    for name in ("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"):
        assert variables(launcher)[name] == f"{mount['mountPath']}/{item['path']}"
    assert (variables(worker), worker["spec"].get("volumes")) == ({}, None)


def test_the_first_pod_of_one_mpi_clique_lists_them_all():
    text = f"s-0-w-0.{SERVICE} slots=1\ns-0-w-1.{SERVICE} slots=1\n"
    assert host_files(running(alone(2, "MPI"))) == {"s-0-w-0": text}


@pytest.mark.parametrize("shape", [alone, grouped])
@pytest.mark.parametrize("kind", ["RollingRecreate", "Coherent"])
@pytest.mark.parametrize("size", [2, 5])
def test_a_new_size_reaches_one_whole_program_at_a_time(shape, kind, size):
    options = {"replicas": 2, "strategy": {"type": kind}}
    model = running(shape(3, **options))
    before = uids(model)

    edit(model, shape(size, **options))
    while model.round():
        serving = [replica_of(pod) for pod in model.pods.values() if is_serving(pod)]
        found = {int(index): places(model, f"s-{index}-") for index in serving}
        assert all(len({size for _, size in one}) == 1 for one in found.values())
        assert any(one == whole(one[0][1]) for one in found.values())

    assert places(model, "s-0-") == places(model, "s-1-") == whole(size)
    assert not before & uids(model)


@pytest.mark.parametrize("shape", [alone, grouped])
def test_a_new_framework_replaces_the_pods(shape):
    model = running(shape(3, None))
    for framework in ("JAX", "PyTorch"):
        before = uids(model)
        edit(model, shape(3, framework))
        model.settle()
        assert not before & uids(model)
    assert places(model) == whole(3)


def test_a_clique_can_go_to_zero_and_back():
    model = running(alone(3))
    for size in (0, 2):
        edit(model, alone(size))
        model.settle()
        assert places(model) == whole(size)


@pytest.mark.parametrize("unready", [[], ["s-0-w-1"]])
def test_a_standalone_clique_is_updated_as_one(unready):
    model = running(alone(3))
    for name in unready:
        model.set_pod_state(name, "Running", ready=False)
    edit(model, with_image(alone(3), "app:2"))

    for _ in range(10):
        model.catch_up()
        for key in (None, *model.keys()):
            model.carry_out(model.plan(key))

    assert len(model.pods) == 3
    assert not any(map(is_live, model.pods.values()))


@pytest.mark.parametrize(("shape", "lost"), [(alone, "s-0-w-1"), (grouped, "s-0-g-0-w-1")])
def test_a_paused_program_keeps_its_size_and_gives_it_to_a_replacement(shape, lost):
    model = running(shape(3))
    edit(model, shape(2, strategy={"paused": True}))
    model.settle()
    before = uids(model)

    model.delete(kinds.POD, lost)
    model.settle()

    assert places(model) == whole(3)
    assert len(uids(model) - before) == 1


@pytest.mark.parametrize("shape", [alone, grouped])
def test_a_paused_program_that_is_made_anew_has_as_many_pods_as_they_are_told(shape):
    model = running(shape(3))
    edit(model, shape(5, strategy={"paused": True}, replicas=2))
    model.settle()

    for name in list(model.pods):
        model.delete(kinds.POD, name)
    model.settle()

    assert places(model, "s-0-") == places(model, "s-1-") == whole(3)


@pytest.mark.parametrize("shape", [alone, grouped])
@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("rounds", range(1, 9))
def test_a_pause_at_any_point_of_a_resize_leaves_a_whole_program(shape, size, rounds):
    model = running(shape(3))
    edit(model, shape(size))
    for _ in range(rounds):
        model.round()

    edit(model, shape(size, strategy={"paused": True}))
    model.settle()

    assert places(model) in (whole(3), whole(size))


@pytest.mark.parametrize(("shape", "name"), [(alone, "s-0-w"), (grouped, "s-0-g-0-w")])
@pytest.mark.parametrize("size", [1, 7])
def test_a_scale_of_the_podclique_is_put_back(shape, name, size):
    model = running(shape(3))
    before, replicas = uids(model), model.objects[kinds.CLIQUE][name]["spec"]["replicas"]

    model.patch(kinds.CLIQUE, name, {"spec": {"replicas": size}})
    model.settle()

    assert uids(model) == before
    assert model.objects[kinds.CLIQUE][name]["spec"]["replicas"] == replicas


def test_scaling_a_group_restarts_no_program():
    model = running(grouped(3))
    before, manifest = uids(model), grouped(3)
    manifest["spec"]["template"]["podCliqueScalingGroups"][0]["replicas"] = 2

    edit(model, manifest)
    model.settle()

    assert before < uids(model)
    assert places(model, "s-0-g-1-") == whole(3)


def test_a_clique_shrinks_from_the_top_whatever_its_pods_are_worth():
    model = running(alone(3, strategy={"type": "OnDelete"}))
    cost = {"metadata": {"annotations": {labels.DELETION_COST: "-5"}}}
    model.patch(kinds.POD, "s-0-w-0", cost)

    edit(model, alone(2, strategy={"type": "OnDelete"}))
    model.settle()

    assert sorted(model.pods) == ["s-0-w-0", "s-0-w-1"]


def test_orphans_of_a_larger_clique_do_not_hold_up_a_smaller_one():
    model = running(alone(3))
    model.apply_again(alone(2))
    model.orphan(kinds.CLIQUE, "s-0-w")
    model.settle()
    assert places(model) == whole(2)


@pytest.mark.parametrize("shape", [alone, grouped])
def test_a_job_takes_a_new_size_with_its_next_attempt(shape):
    def sized(size):
        return {"spec": shape(size)["spec"] | {"runPolicy": {"backoffLimit": 1}}}

    model = running(shape(3) | sized(3))
    before = uids(model)
    edit(model, sized(2))
    model.settle()
    assert uids(model) == before

    report(model, min(model.pods), exited(1))
    model.settle(wait=60)
    assert places(model) == whole(2)


def test_each_stage_of_a_job_is_a_program_of_its_own():
    second = clique("b", 3, framework="PyTorch", dependsOn=["a"])
    model = running(job(clique("a", 2, framework="PyTorch"), second))
    assert places(model) == whole(2)

    for name in list(model.pods):
        report(model, name, exited(0))
    model.settle()

    assert places(model) == whole(3)
    assert variables(model.pods["s-0-b-2"])["MASTER_ADDR"] == f"s-0-b-0.{SERVICE}"


def test_a_framework_changes_no_other_cliques_hash():
    plain = pcs(clique("w"), clique("other"))
    first, second = running(plain), running(with_clique(plain, "w", framework="JAX"))
    hashes = [
        {name: labels_of(pod)[labels.TEMPLATE_HASH] for name, pod in model.pods.items()}
        for model in (first, second)
    ]
    assert [name for name in hashes[0] if hashes[0][name] != hashes[1][name]] == ["s-0-w-0"]


def test_ranks_are_read_as_they_were_written():
    ranks = Ranks("MPI", [Part("l", 1), Part("big-x", 12, 8)])
    assert ranks.annotations() == {labels.FRAMEWORK: "MPI", labels.RANKS: "l=1,big-x=12x8"}
    assert read_ranks(ranks.annotations()) == ranks


@pytest.mark.parametrize(
    ("framework", "text"),
    [("Ray", "w=2"), ("MPI", ""), ("MPI", "w=0"), ("MPI", "w=2,junk"), ("MPI", "w=999999")],
)
def test_damaged_ranks_are_ignored(framework, text):
    assert read_ranks({labels.FRAMEWORK: framework, labels.RANKS: text}) is None


@pytest.mark.parametrize(
    ("framework", "shown"),
    [
        ("PyTorch", "train-0-worker-0.train-0.default.svc.cluster.local"),
        ("JAX", "JAX_PROCESS_ID"),
        ("MPI", "reduce-0-mpi-0-worker-2.reduce-0.default.svc.cluster.local"),
    ],
)
def test_render_shows_what_the_pages_examples_get(framework, shown):
    example = block("docs/frameworks.md", "yaml", f"framework: {framework}")
    command = [sys.executable, "-m", "grove_backends", "render", "-"]
    result = subprocess.run(command, input=example, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    pods = [obj for obj in yaml.safe_load_all(result.stdout) if obj["kind"] == "Pod"]
    assert shown in str(pods)
