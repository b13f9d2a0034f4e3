"""The CustomResourceDefinitions, generated from the models."""

from grove_backends.api import labels, limits
from grove_backends.api.base import Resource
from grove_backends.api.binding import ClusterTopologyBinding
from grove_backends.api.podclique import PodClique
from grove_backends.api.podcliqueset import PodCliqueSet
from grove_backends.api.podgang import PodGang
from grove_backends.api.scalinggroup import PodCliqueScalingGroup
from grove_backends.api.types import Obj
from grove_backends.api.versions import GANG_VERSIONS, GROUP, VERSIONS

_PRESERVE = "x-kubernetes-preserve-unknown-fields"


def all_crds() -> list[Obj]:
    return [_set_crd(), _clique_crd(), _group_crd(), _gang_crd(), _binding_crd()]


def _set_crd() -> Obj:
    schema = _schema(PodCliqueSet, defaults=True)
    # The API server drops fields that it does not know, and only kubectl treats that as an error.
    # Kept, a misspelt field reaches admission, which names it whichever client sent it.
    schema[_PRESERVE] = True
    _keep_unknown_fields(schema["properties"]["spec"])
    _limit_replicas(schema, limits.PODS_PER_SET, "a set")
    # kstatus takes an object that has no observedGeneration to be up to date.
    schema["properties"]["status"]["default"] = {"observedGeneration": -1}
    progress = ".status.updateProgress"
    columns = [
        _column("Replicas", ".spec.replicas", "integer"),
        _column("Available", ".status.availableReplicas", "integer"),
        _column("Updated", ".status.updatedReplicas", "integer"),
        _column("PCLQs-Updated", f"{progress}.updatedPodCliquesCount", "integer"),
        _column("PCLQs-Total", f"{progress}.totalPodCliquesCount", "integer"),
        _column("PCSGs-Updated", f"{progress}.updatedPodCliqueScalingGroupsCount", "integer"),
        _column("PCSGs-Total", f"{progress}.totalPodCliqueScalingGroupsCount", "integer"),
        _column("Backend", ".status.backend"),
        _column("Switch", ".status.switch.progress"),
        _column("Accepted", _condition("Accepted")),
        _column("Job", ".status.job.state"),
        _column("Attempt", ".status.job.attempt", "integer"),
        _column("Waiting", ".status.waiting.reason"),
        _column("Update", _condition("UpdateInProgress", "reason"), wide=True),
    ]
    return _crd(PodCliqueSet, ["pcs"], schema, columns, selector=".status.hpaPodSelector")


def _clique_crd() -> Obj:
    schema = _schema(PodClique)
    _limit_replicas(schema, limits.PODS_PER_GANG, "a PodGang")
    columns = [
        _column("MinAvail", ".spec.minAvailable", "integer"),
        _column("Replicas", ".spec.replicas", "integer"),
        _column("Ready", ".status.readyReplicas", "integer"),
        _column("Scheduled", ".status.scheduledReplicas", "integer"),
        _column("Updated", ".status.updatedReplicas", "integer"),
        _column("Gated", ".status.scheduleGatedReplicas", "integer", wide=True),
        _column("MinBreached", _condition("MinAvailableBreached"), wide=True),
    ]
    return _crd(PodClique, ["pclq"], schema, columns, selector=".status.hpaPodSelector")


def _group_crd() -> Obj:
    schema = _schema(PodCliqueScalingGroup, defaults=True)
    _limit_replicas(schema, limits.PODS_PER_SET, "a set")
    columns = [
        _column("MinAvail", ".spec.minAvailable", "integer"),
        _column("Replicas", ".spec.replicas", "integer"),
        _column("Available", ".status.availableReplicas", "integer"),
        _column("Scheduled", ".status.scheduledReplicas", "integer"),
        _column("Updated", ".status.updatedReplicas", "integer"),
        _column("PCLQs-Updated", ".status.updateProgress.updatedPodCliquesCount", "integer"),
        _column("PCLQs-Total", ".status.updateProgress.totalPodCliquesCount", "integer"),
        _column("MinBreached", _condition("MinAvailableBreached"), wide=True),
    ]
    return _crd(PodCliqueScalingGroup, ["pcsg"], schema, columns, selector=".status.selector")


def _gang_crd() -> Obj:
    columns = [
        _column("Phase", ".status.phase"),
        _column("Backend", ".status.backend"),
        _column("Requested", ".metadata.labels." + labels.BACKEND.replace(".", r"\.")),
        _column("Epoch", ".spec.epoch.number", "integer", wide=True),
        _column("Waiting", ".status.waiting.reason"),
    ]
    schema, group = _schema(PodGang), f"scheduler.{GROUP}"
    return _crd(PodGang, ["pg"], schema, columns, group=group, versions=GANG_VERSIONS)


def _binding_crd() -> Obj:
    columns = [_column("Domains", ".spec.levels[*].domain")]
    schema = _schema(ClusterTopologyBinding)
    return _crd(ClusterTopologyBinding, ["ct", "ctb"], schema, columns, scope="Cluster")


def _crd(
    model: type[Resource],
    short_names: list[str],
    schema: Obj,
    columns: list[Obj],
    *,
    group: str = GROUP,
    versions: tuple[str, ...] = VERSIONS,
    scope: str = "Namespaced",
    selector: str | None = None,
) -> Obj:
    kind = model.__name__
    plural = f"{kind.lower()}s"
    subresources: Obj = {"status": {}}
    if selector:
        subresources["scale"] = {
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": selector,
        }
    age = _column("Age", ".metadata.creationTimestamp", "date")
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": plural,
                "singular": kind.lower(),
                "shortNames": short_names,
            },
            # Stated, so that an apply over Grove's CRD cannot leave its dead webhook in charge.
            "conversion": {"strategy": "None"},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": version == versions[0],
                    "subresources": subresources,
                    "additionalPrinterColumns": [*columns, age],
                    "schema": {"openAPIV3Schema": schema},
                }
                for version in versions
            ],
        },
    }


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Obj:
    return {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}


def _condition(name: str, field: str = "status") -> str:
    return f'.status.conditions[?(@.type=="{name}")].{field}'


def _schema(model: type[Resource], *, defaults: bool = False) -> Obj:
    source = model.model_json_schema()
    definitions = source.pop("$defs")
    schema = _structural(source, definitions, defaults)
    schema["properties"]["metadata"] = {"type": "object"}
    return schema


def _structural(source: Obj, definitions: Obj, defaults: bool) -> Obj:
    """JSON Schema in the form that Kubernetes takes: no references, no unions, no titles."""
    node = dict(source)
    if "anyOf" in node:
        (not_null,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        node = not_null | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    node.pop("title", None)
    if not defaults or node.get("default") in (None, [], {}):
        node.pop("default", None)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if "items" in node:
        node["items"] = _structural(node["items"], definitions, defaults)
    if "properties" in node:
        node["properties"] = {
            name: _structural(field, definitions, defaults)
            for name, field in node["properties"].items()
        }
    if isinstance(values := node.get("additionalProperties"), dict) and "$ref" in values:
        node["additionalProperties"] = _structural(values, definitions, defaults)
    if isinstance(node.get("additionalProperties"), bool) and node.pop("additionalProperties"):
        node[_PRESERVE] = True
    return {key: node[key] for key in sorted(node, key=lambda key: key in ("items", "properties"))}


def _keep_unknown_fields(node: Obj) -> None:
    if "items" in node:
        _keep_unknown_fields(node["items"])
    if "properties" in node:
        node[_PRESERVE] = True
        for field in node["properties"].values():
            _keep_unknown_fields(field)


def _limit_replicas(schema: Obj, limit: int, holder: str) -> None:
    """The API server applies this to /scale too, with no webhook."""
    schema["properties"]["spec"]["properties"]["replicas"]["x-kubernetes-validations"] = [
        {"rule": f"self <= {limit}", "message": f"the limit is {limit:,} pods {holder}"}
    ]
