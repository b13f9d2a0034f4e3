"""Building and checking a set, with no cluster."""

import pickle
import re
import subprocess
import sys

import pytest

from grove_backends import client as grove
from tests.support.pages import ROOT, block
from tests.support.sets import clique, pcs
from tests.support.sources import BINDING

GUIDE = "docs/python.md"
POD = {"containers": [{"name": "main", "image": "app:1"}]}


def built(**spec):
    workers = grove.CliqueTemplate(name="a", spec=grove.CliqueSpec(pod_spec=POD))
    spec = grove.SetSpec(replicas=1, template=grove.Template(cliques=[workers]), **spec)
    return grove.PodCliqueSet(metadata={"name": "s"}, spec=spec)


def test_a_manifest_has_what_was_said_and_no_default():
    template = {"cliques": [{"name": "a", "spec": {"podSpec": POD}}]}
    assert grove.manifest(built(run_policy=grove.RunPolicy())) == {
        "apiVersion": "grove.io/v1alpha1",
        "kind": "PodCliqueSet",
        "metadata": {"name": "s"},
        "spec": {"replicas": 1, "runPolicy": {}, "template": template},
    }


def test_what_is_added_to_a_default_list_is_not_lost():
    workload = built(run_policy=grove.RunPolicy())
    workload.spec.run_policy.success_cliques.append("a")

    assert grove.manifest(workload)["spec"]["runPolicy"] == {"successCliques": ["a"]}
    assert grove.RunPolicy().success_cliques == []


@pytest.mark.parametrize(
    ("build", "field", "remedy"),
    [
        (lambda: grove.CliqueSpec(pod_spec=POD, replicas=-1), "replicas", "use 0 or more"),
        (lambda: grove.CliqueSpec(pod_spec=POD, replica=1), "replica", 'did you mean "replicas"?'),
        (lambda: grove.CliqueSpec(), "podSpec", "add it"),
        (
            lambda: grove.validate(pcs(clique("a", 1, 2))),
            "spec.template.cliques[0].spec.minAvailable",
            "",
        ),
        (lambda: grove.validate({"kind": "Job"}), "kind", "`grove-backends convert`"),
        (
            lambda: grove.validate(built(), backend="volcan"),
            "backend",
            "did you",
        ),
    ],
)
def test_an_error_has_the_field_the_cause_and_the_remedy(build, field, remedy):
    with pytest.raises(grove.InvalidError) as raised:
        build()

    error = pickle.loads(pickle.dumps(raised.value))
    assert error.field.startswith(field)
    assert error.remedy.startswith(remedy)
    assert str(error) == f"{error.field}: {error.cause}; {error.remedy}"


def test_validate_gives_the_verdicts_of_the_command():
    racked = pcs(clique("a", 2), topologyConstraint={"pack": {"required": "rack"}})

    assert grove.validate(racked, backend="kai", others=[BINDING]) == []
    (warning,) = grove.validate(racked, backend="coscheduling", others=[BINDING])
    assert "topology.gang.required is approximated" in warning.cause
    for options in ({"backend": "yunikorn"}, {"backend": "coscheduling", "strict": True}):
        with pytest.raises(grove.InvalidError, match=r"topology\.gang\.required"):
            grove.validate(racked, others=[BINDING], **options)


def test_the_guide_has_every_public_name_and_is_short():
    guide = (ROOT / GUIDE).read_text()
    methods = [name for name in vars(grove.AsyncClient) if not name.startswith("_")]

    assert [
        name for name in (*grove.__all__, *methods) if not re.search(rf"`{name}\b", guide)
    ] == []
    assert [name for name in methods if not hasattr(grove.Client, name)] == []
    assert len(block(GUIDE, "python").splitlines()) < 20


@pytest.mark.slow
def test_a_users_type_checker_takes_the_guide_and_sees_a_mistake(tmp_path):
    guide = block(GUIDE, "python").replace(
        '    print("attempts', '    assert done.status and done.status.job\n    print("attempts'
    )
    (tmp_path / "use.py").write_text(f"{guide}    cluster.scale('train', '2')\n")

    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "use.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env={"MYPYPATH": str(ROOT)}, capture_output=True, text=True
    )

    (complaint,) = (line for line in done.stdout.splitlines() if line.startswith("use.py"))
    assert 'incompatible type "str"; expected "int"' in complaint
