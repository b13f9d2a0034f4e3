"""The schedulers' published charts, at pinned versions. Installing one needs the internet."""

import json
from typing import NamedTuple


class Chart(NamedTuple):
    name: str
    repository: str | None
    version: str
    namespace: str
    values: dict | None = None


# The chart's own, plus network-topology-aware.
_VOLCANO_PLUGINS = {
    "actions": "enqueue, allocate, backfill",
    "tiers": [
        {"plugins": [{"name": name} for name in tier.split()]}
        for tier in (
            "priority gang conformance",
            "overcommit drf predicates proportion nodeorder binpack network-topology-aware",
        )
    ],
}

CHARTS = {
    "volcano": Chart(
        "volcano",
        "https://volcano-sh.github.io/helm-charts",
        "1.15.1",
        "volcano-system",
        {"custom": {"scheduler_config_override": json.dumps(_VOLCANO_PLUGINS)}},
    ),
    "kai": Chart(
        "oci://ghcr.io/kai-scheduler/kai-scheduler/kai-scheduler", None, "v0.17.0", "kai-scheduler"
    ),
    "koordinator": Chart(
        "koordinator", "https://koordinator-sh.github.io/charts/", "1.8.0", "default"
    ),
    "coscheduling": Chart(
        "scheduler-plugins", "https://scheduler-plugins.sigs.k8s.io", "0.34.7", "scheduler-plugins"
    ),
    "kueue": Chart("oci://registry.k8s.io/kueue/charts/kueue", None, "0.19.2", "kueue-system"),
    "yunikorn": Chart(
        "yunikorn",
        "https://apache.github.io/yunikorn-release",
        "1.8.0",
        "yunikorn",
        # Its webhook would hand every other backend's pods to YuniKorn.
        {"embedAdmissionController": False},
    ),
}


def install(cluster, backend):
    chart = CHARTS[backend]
    source = [chart.name, *(["--repo", chart.repository] if chart.repository else [])]
    cluster.helm(
        *("upgrade", "--install", chart.name.rpartition("/")[2], *source),
        *("--version", chart.version, "--namespace", chart.namespace, "--create-namespace"),
        *("--values=-", "--wait", "--timeout=9m"),
        stdin=json.dumps(chart.values or {}),
    )
