"""What the chart renders."""

import json
import re
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml

from grove_backends.operator.config import load_config
from grove_backends.operator.metrics import Metrics
from tests.support.helm import CHART, ROOT, helm, one, render

pytestmark = pytest.mark.slow

MONITORING = {name: {"enabled": True} for name in ("serviceMonitor", "alerts", "dashboard")}
TEMPLATE = (ROOT / "examples" / "template-backend" / "coscheduling.yaml").read_text()
VALUES = {
    "defaults": {},
    "two-backends": {"backends": {"default": "volcano", "enabled": ["default", "volcano"]}},
    "template-as-text": {
        "backends": {"enabled": ["default", yaml.safe_load(TEMPLATE)["name"]]},
        "templateBackends": {"mine": TEMPLATE},
    },
    "template-as-yaml": {
        "backends": {"enabled": ["default", yaml.safe_load(TEMPLATE)["name"]]},
        "templateBackends": {"mine": yaml.safe_load(TEMPLATE)},
        "watchNamespaces": ["a"],
    },
    "namespaced": {
        "watchNamespaces": ["a", "123", "grove-system"],
        "config": {"claimTemplateNamespaces": ["a", "shared"]},
    },
}


def mounted_config(objects, folder):
    for name, text in one(objects, "ConfigMap")["data"].items():
        (folder / name).write_text(text)
    return folder / "config.yaml"


def permissions(objects):
    """(namespace, group, resource, verb) for all that is bound to the service account.

    A resource that is granted by name is followed by that name.
    """
    account = one(objects, "ServiceAccount")["metadata"]
    subject = {"kind": "ServiceAccount", "name": account["name"], "namespace": account["namespace"]}
    roles = {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]): o for o in objects}
    granted = set()
    for binding in (obj for obj in objects if obj["kind"].endswith("RoleBinding")):
        assert binding["subjects"] == [subject]
        namespace, role = binding["metadata"].get("namespace"), binding["roleRef"]
        granted |= {
            (namespace, group, f"{resource} {name}".strip(), verb)
            for rule in roles[role["kind"], namespace, role["name"]]["rules"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [""])
            for verb in rule["verbs"]
        }
    return granted


def printed_rbac(objects, folder):
    """Of an operator with the chart's own arguments and configuration."""
    [container] = one(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    namespaces = [word for word in container["args"] if word.startswith("--namespace")]
    command = [sys.executable, "-m", "grove_backends", "rbac", "-o", "json", *namespaces]
    printed = subprocess.check_output([*command, "--config", mounted_config(objects, folder)])
    return json.loads(printed)["items"]


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_the_chart_grants_what_the_rbac_command_prints(values, tmp_path):
    objects = render(**values)
    granted = permissions(objects)
    assert granted == permissions(printed_rbac(objects, tmp_path))
    assert not {"*", "secrets"} & {word for permission in granted for word in permission}


def test_a_disabled_backend_gets_no_permission():
    groups = {group for _, group, _, _ in permissions(render(**VALUES["two-backends"]))}
    assert "scheduling.volcano.sh" in groups
    assert not groups & {"scheduling.run.ai", "kai.scheduler", "kueue.x-k8s.io"}


def test_a_namespaced_install_reaches_no_other_namespace():
    extra = {"apiGroups": ["example.com"], "resources": ["gangs"], "verbs": ["create"]}
    granted = permissions(render(watchNamespaces=["a"], rbac={"extraRules": [extra]}))
    assert {where for where, _, resource, _ in granted if resource in ("pods", "gangs")} == {"a"}
    assert {where for where, _, resource, _ in granted if resource.startswith("leases")} == {
        "a",
        "grove-system",
    }


def test_the_operator_can_read_or_take_no_lease_but_its_own():
    granted = {(what, verb) for _, _, what, verb in permissions(render()) if "leases" in what}
    own = ("leases grove-backends", "leases grove-backends-namespace")
    by_name = {(lease, verb) for lease in own for verb in ("get", "update")}
    assert granted == {("leases", "create"), *by_name}


def test_whatever_the_operator_creates_it_can_patch_and_so_adopt():
    granted = permissions(render(templateBackends={"mine": TEMPLATE}))
    created, patched = ({p[:3] for p in granted if p[3] == verb} for verb in ("create", "patch"))
    assert {resource for _, _, resource in created - patched} == {"events", "leases"}


def test_the_environment_reaches_the_operator():
    secret = {"secretKeyRef": {"name": "proxy", "key": "url"}}
    env = [{"name": "NO_PROXY", "value": "10.96.0.0/12"}, {"name": "A", "valueFrom": secret}]
    [container] = one(render(env=env), "Deployment")["spec"]["template"]["spec"]["containers"]
    assert container["env"] == env


def test_values_that_the_release_lacked_may_be_absent_as_under_reuse_values():
    absent = dict.fromkeys(("env", "hostNetwork", "httpPort", "networkPolicy"))
    objects = render(**absent, webhook={"port": None}, rbac={"aggregate": None})
    assert one(objects, "Deployment") == one(render(), "Deployment")


def test_the_network_policy_opens_each_port_to_its_own_peers():
    peer = {"ipBlock": {"cidr": "192.0.2.0/28"}}
    objects = render(networkPolicy={"enabled": True, "webhookFrom": [peer]}, httpPort=8081)
    policy, deployment = one(objects, "NetworkPolicy")["spec"], one(objects, "Deployment")["spec"]
    assert policy["podSelector"] == deployment["selector"]
    assert policy["ingress"] == [
        {"ports": [{"port": 8081}]},
        {"ports": [{"port": 9443}], "from": [peer]},
    ]


@pytest.mark.parametrize(
    "values", [{}, {"monitoring": MONITORING}, {"webhook": {"enabled": False}}]
)
def test_helm_lint_passes(values):
    done = helm("lint", "--strict", CHART, values=values)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"config": {"workers": 0}}, "workers"),
        ({"watchNamespaces": ["a,b"]}, "watchNamespaces"),
        ({"webhook": {"failurePolicy": "Maybe"}}, "failurePolicy"),
        ({"webhook": {"port": 8080}}, "httpPort and webhook.port"),
        ({"httpPort": 80}, "httpPort"),
        ({"env": [{"name": "A", "value": 1}]}, "env"),
        ({"hostNetwork": True, "networkPolicy": {"enabled": True}}, "networkPolicy.enabled"),
        ({"config": {"waiterResources": {"limits": {"memory": "1 GB"}}}}, "memory"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    done = helm("template", CHART, values=values)
    assert done.returncode == 1
    assert named in done.stderr


def test_the_chart_holds_the_projects_crds_and_version():
    def texts(folder):
        return {path.name: path.read_text() for path in folder.iterdir()}

    assert texts(CHART / "crds") == texts(ROOT / "crds")
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == version("grove-backends")


def test_waiting_pods_use_the_operators_image_unless_told_otherwise(tmp_path):
    def waiter(**values):
        config = load_config(mounted_config(render(**values), tmp_path))
        return config.waiter_image, config.waiter_image_is_non_root

    assert waiter(image={"repository": "mirror/grove", "tag": "7"}) == ("mirror/grove:7", True)
    assert waiter(config={"waiterImage": "tools:1"}) == ("tools:1", False)
    assert waiter(config={"waiterImageIsNonRoot": False}) == ("grove-backends:0.1.0", False)
    assert re.search(r"^USER [1-9]\d*:", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def test_only_a_change_of_configuration_restarts_the_operator():
    def pod(**values):
        return one(render(**values), "Deployment")["spec"]["template"]

    assert pod() == pod(replicas=3) != pod(config={"workers": 2})


def test_with_cert_manager_the_certificate_reaches_both_ends():
    objects = render(webhook={"certManager": {"enabled": True}})
    named = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
    hooks = one(objects, "ValidatingWebhookConfiguration")
    source = hooks["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    certificate = named["Certificate", source.removeprefix("grove-system/")]["spec"]
    volumes = one(objects, "Deployment")["spec"]["template"]["spec"]["volumes"]
    client = hooks["webhooks"][0]["clientConfig"]

    assert volumes[-1]["secret"]["secretName"] == certificate["secretName"]
    assert certificate["dnsNames"] == ["{name}.{namespace}.svc".format(**client["service"])]
    assert ("Issuer", certificate["issuerRef"]["name"]) in named
    assert "caBundle" not in client
    assert "Secret" not in {obj["kind"] for obj in objects}


@pytest.fixture(scope="module")
def series():
    """Every series that the operator exports, with its labels."""
    metrics = Metrics()
    metrics.reconciled("replica", 1, True)
    metrics.requested("get", "pods", 200, 1)
    metrics.gang_scheduled("kai", 1)
    metrics.gang_switched("kai", "volcano")
    metrics.reviewed("podcliquesets", "allowed")
    metrics.hook_called("reservations", "prepare_gang", "success")
    metrics.broken_promises.count = lambda: {("kai", "queue"): 1}
    metrics.gangs.count = lambda: {("kai", "Running"): 1}
    samples = (sample for family in metrics.registry.collect() for sample in family.samples)
    return {sample.name: set(sample.labels) for sample in samples}


def test_alerts_and_panels_use_only_series_and_labels_that_exist(series):
    objects = render(monitoring=MONITORING)
    rules = one(objects, "PrometheusRule")["spec"]["groups"][0]["rules"]
    [board] = (obj for obj in objects if obj["metadata"]["name"].endswith("-dashboard"))
    panels = json.loads(board["data"]["grove-backends.json"])["panels"]
    queries = [query["expr"] for query in rules + [t for p in panels for t in p["targets"]]]

    assert all('job="grove-backends", namespace="grove-system"' in rule["expr"] for rule in rules)
    for query in queries:
        names = re.findall(r"\bgrove_backends_\w+", query)
        assert names
        assert set(names) <= series.keys(), query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        used = {*grouped, *re.findall(r"(\w+)=", query)} - {"job", "namespace"}
        assert used <= {label for name in names for label in series[name]}, query


def test_the_service_monitor_finds_the_metrics_port():
    objects = render(monitoring={"serviceMonitor": {"enabled": True, "labels": {"release": "p"}}})
    monitor, service = one(objects, "ServiceMonitor"), one(objects, "Service")
    assert monitor["metadata"]["labels"]["release"] == "p"
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_the_manual_lists_exactly_the_metrics(series):
    ours = {name for name in series if name.startswith("grove_backends_")}
    families = {re.sub("_(bucket|count|sum)$", "", n) for n in ours if not n.endswith("_created")}
    manual = (ROOT / "docs" / "operations.md").read_text()
    assert set(re.findall(r"^\| `(grove_backends_\w+)`", manual, re.MULTILINE)) == families
