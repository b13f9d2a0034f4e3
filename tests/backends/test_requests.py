from fractions import Fraction

import pytest

from grove_backends.api.quantity import parse_quantity
from grove_backends.api.requests import pod_limits, pod_requests, total_resources


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2", 2),
        (3, 3),
        (0.1, Fraction(1, 10)),
        ("500m", Fraction(1, 2)),
        ("+.5", Fraction(1, 2)),
        ("5.", 5),
        ("100n", Fraction(1, 10**7)),
        ("1k", 1000),
        ("1.5Gi", 3 * 2**29),
        ("1E", 10**18),
        ("1E3", 1000),
        ("12e-1", Fraction(6, 5)),
        ("1Ei", 2**60),
    ],
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "1K", "1GB", "1 Gi", "Gi", "1e3Gi", "1/2", "٣", "1e999999999", True, None, [1]]
)
def test_not_quantities(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


def container(limits=None, **requests):
    return {"resources": {"requests": requests, "limits": limits}}


def sidecar(**requests):
    return container(**requests) | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "requests"),
    [
        pytest.param({"containers": [{}]}, {}, id="nothing"),
        pytest.param(
            {"containers": [container(cpu="500m", memory="1Gi"), container(cpu=1, memory="512Mi")]},
            {"cpu": "1500m", "memory": "1536Mi"},
            id="containers-add-up",
        ),
        pytest.param(
            {"containers": [container({"cpu": 4, "nvidia.com/gpu": 8}, cpu=0)]},
            {"cpu": "0", "nvidia.com/gpu": "8"},
            id="a-limit-is-the-default-request",
        ),
        pytest.param(
            {
                "initContainers": [container(cpu=4), container(cpu=3, memory="1Mi")],
                "containers": [container(cpu=1, memory="2Mi")],
            },
            {"cpu": "4", "memory": "2Mi"},
            id="the-largest-phase-of-each-resource",
        ),
        pytest.param(
            {
                "initContainers": [sidecar(cpu=1), container(cpu=4)],
                "containers": [container(cpu=2)],
            },
            {"cpu": "5"},
            id="a-sidecar-runs-beside-later-init-containers",
        ),
        pytest.param(
            {
                "initContainers": [container(cpu=4), sidecar(cpu=1)],
                "containers": [container(cpu=2)],
            },
            {"cpu": "4"},
            id="but-not-earlier-ones",
        ),
        pytest.param(
            {"initContainers": [sidecar(cpu=1)], "containers": [container(cpu=2)]},
            {"cpu": "3"},
            id="and-beside-the-containers",
        ),
        pytest.param(
            {
                "resources": {"requests": {"cpu": 8}},
                "overhead": {"cpu": "250m"},
                "containers": [container(cpu=1, memory="1Gi")],
            },
            {"cpu": "8250m", "memory": "1Gi"},
            id="pod-level-requests-and-overhead",
        ),
        pytest.param(
            {
                "resources": {"limits": {"cpu": 8, "memory": "8Gi"}},
                "containers": [container(cpu=1)],
            },
            {"cpu": "1", "memory": "8Gi"},
            id="a-pod-level-limit-fills-a-gap",
        ),
    ],
)
def test_pod_requests(spec, requests):
    assert pod_requests(spec) == requests


def test_overhead_raises_only_the_limits_that_exist():
    spec = {"containers": [container({"cpu": 1}, memory=5)], "overhead": {"cpu": 1, "memory": 1}}
    assert pod_limits(spec) == {"cpu": "2"}


def test_totals_leave_out_absent_pods():
    counted = [(3, {"cpu": "100m", "memory": "1G"}), (0, {"nvidia.com/gpu": "8"})]
    assert total_resources(counted) == {"cpu": "300m", "memory": "3000000000"}
