import pytest

from grove_backends.doctor.programs import programs_of
from tests.support.installs import deployment


def program(*args, image="example.com/scheduler"):
    return next(programs_of(deployment(image, *args)))


@pytest.mark.parametrize(
    ("image", "name", "version"),
    [
        ("example.com:5000/a/vc-scheduler:v1.15.1", "vc-scheduler", "1.15.1"),
        ("example.com:5000/kueue", "kueue", None),
        ("apache/yunikorn:scheduler-1.8.0", "yunikorn", "1.8.0"),
        ("kueue:v0.19.2@sha256:12.34", "kueue", "0.19.2"),
        ("kueue:latest", "kueue", None),
    ],
)
def test_name_and_version(image, name, version):
    assert (program(image=image).name, program(image=image).version) == (name, version)


@pytest.mark.parametrize(
    ("args", "values"),
    [
        (["--x=a"], ["a"]),
        (["--x", "a", "-x=b"], ["a", "b"]),
        (["--x", "--y"], ["true"]),
        (["--xy=a"], []),
        (["-c", "exec scheduler --x='a' 2>&1"], ["a"]),
    ],
)
def test_flags(args, values):
    assert program(*args).flags("x") == values


def test_the_last_value_of_a_gate_counts():
    found = program("--feature-gates=A=true,B=true", "--feature-gates=kube:B=false")
    assert [found.gate(name) for name in "ABC"] == [True, False, None]


@pytest.mark.parametrize(
    ("path", "mount", "volume", "source"),
    [
        ("/c/f", {"mountPath": "/c/"}, {"configMap": {"name": "m"}}, ("m", "f")),
        ("/f", {"mountPath": "/f", "subPath": "k"}, {"configMap": {"name": "m"}}, ("m", "k")),
        (
            "/c/f",
            {"mountPath": "/c"},
            {"configMap": {"name": "m", "items": [{"key": "k", "path": "f"}]}},
            ("m", "k"),
        ),
        ("/c/f", {"mountPath": "/c"}, {"hostPath": {"path": "/c"}}, None),
        ("/cc/f", {"mountPath": "/c"}, {"configMap": {"name": "m"}}, None),
    ],
)
def test_where_the_configuration_comes_from(path, mount, volume, source):
    found = program(f"--config={path}")
    found.container["volumeMounts"] = [{"name": "v", **mount}]
    found.pod_spec["volumes"] = [{"name": "v", **volume}]
    assert found.config_source == source


def test_other_applications_are_passed_over():
    assert list(programs_of(deployment("shop:1", "--config=/etc/settings/a", container="a"))) == []
