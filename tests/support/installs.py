"""Schedulers' Deployments and ConfigMaps, and cases made of them, for the tests of `doctor`."""

import json
from dataclasses import replace

from grove_backends.backends.cluster import Cluster
from grove_backends.backends.core.registry import load_registry
from grove_backends.backends.core.settings import BackendSettings
from grove_backends.doctor import probes
from grove_backends.doctor.case import Case, DryRun
from grove_backends.doctor.examination import examine
from grove_backends.doctor.survey import CONFIG_MAP, DEPLOYMENT, Survey

NAMESPACE = "ml"
FORBIDDEN = "you may not read that (403)"


def thing(name, namespace=None, labels=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"metadata": {key: value for key, value in metadata.items() if value}, **fields}


def deployment(image, *args, name="scheduler", container="scheduler", namespace="system"):
    """It mounts the ConfigMap `settings` at /etc/settings."""
    mount = {"name": "settings", "mountPath": "/etc/settings"}
    pod = {
        "containers": [
            {"name": container, "image": image, "args": list(args), "volumeMounts": [mount]}
        ],
        "volumes": [{"name": "settings", "configMap": {"name": "settings"}}],
    }
    labels = {"app": name}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return thing(name, namespace, apiVersion="apps/v1", kind="Deployment", spec=spec)


def config_map(data, name="settings", namespace="system"):
    texts = {key: v if isinstance(v, str) else json.dumps(v) for key, v in data.items()}
    return thing(name, namespace, apiVersion="v1", kind="ConfigMap", data=texts)


def install(image, config, *args, flag="config", **where):
    """What `case_of` takes for a scheduler with one configuration file."""
    return {
        DEPLOYMENT: [deployment(image, f"--{flag}=/etc/settings/file", *args, **where)],
        CONFIG_MAP: [config_map({"file": config}, namespace=where.get("namespace", "system"))],
    }


def volcano(plugins, actions="enqueue, allocate, preempt", tag="v1.15.1", args=(), **where):
    listed = [{"name": plugin} if isinstance(plugin, str) else plugin for plugin in plugins]
    config = {"actions": actions, "tiers": [{"plugins": listed[:1]}, {"plugins": listed[1:]}]}
    return install(f"example.com/vc-scheduler:{tag}", config, *args, flag="scheduler-conf", **where)


def schema(**fields):
    return {"properties": {"spec": {"properties": fields}}}


def case_of(backend, objects=None, *, options=None, served=None, schemas=None, **more):
    """`more` are fields of the Survey or the Case."""
    registry = load_registry(BackendSettings(configure={backend: {"options": options or {}}}))
    chosen, objects = registry.get(backend), objects or {}
    served = {kind: kind.versions for kind in chosen.writes} if served is None else served
    maps = {
        (found["metadata"]["namespace"], found["metadata"]["name"]): found
        for found in objects.get(CONFIG_MAP, ())
    }
    of_survey = {key: more.pop(key) for key in [*more] if key in Survey.__dataclass_fields__}
    survey = Survey(
        NAMESPACE,
        cluster=Cluster(served, schemas or {}),
        objects=objects,
        **{"config_maps": maps} | of_survey,
    )
    return Case(chosen, registry.scheduler_names(chosen), survey, **more)


def probe_of(case, **recipe):
    registry = load_registry(BackendSettings())
    return probes.probe(registry, case.backend.name, case.survey, probes.Recipe("run", **recipe))


def admitted(case, edit=lambda pod: None):
    """The case, with a dry run in which admission made that edit."""
    sent = probe_of(case).pods[0]
    stored = json.loads(json.dumps(sent))
    edit(stored)
    return replace(case, pod=DryRun(sent, stored))


def findings(case):
    return examine(case, probe_of(case))


def faults(case):
    """The worst state of each check that is not ok."""
    return {found.check: found.state for found in findings(case)[::-1] if found.state != "ok"}
