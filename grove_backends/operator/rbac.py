"""What the operator may do, derived from the enabled backends. The chart grants the same."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import Registry
from grove_backends.kube import lease
from grove_backends.objects import kinds
from grove_backends.objects.kinds import Kind
from grove_backends.operator.lease_name import NAMESPACE_LEASE, lease_name

_RBAC = "rbac.authorization.k8s.io"
_READ = ("get", "list", "watch")
OWN = (*_READ, "create", "patch", "delete")


class Grant(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]
    namespaced: bool = True
    name: str = ""  # Of the one object that it is for.


def _grant(kind: Kind, verbs: tuple[str, ...]) -> Grant:
    return Grant(kind.group, kind.plural, verbs, kind.namespaced)


def _status_grant(kind: Kind) -> Grant:
    return Grant(kind.group, f"{kind.plural}/status", ("patch",), kind.namespaced)


def _finalizers_grant(kind: Kind) -> Grant:
    """Where owner references are checked, as on OpenShift, `blockOwnerDeletion` needs this."""
    return Grant(kind.group, f"{kind.plural}/finalizers", ("update",), kind.namespaced)


def lease_grants(name: str) -> list[Grant]:
    """RBAC cannot limit a create by name."""
    own = _grant(lease.LEASE, ("get", "update"))._replace(name=name)
    return [_grant(lease.LEASE, ("create",)), own]


_CHILDREN = (kinds.CLIQUE, kinds.GROUP, kinds.GANG, kinds.POD, kinds.SERVICE, kinds.REVISION)

CLAIM_TEMPLATES = _grant(kinds.CLAIM_TEMPLATE, ("get",))
CORE = (
    *(_grant(kind, _READ) for kind in (kinds.SET, kinds.BINDING, kinds.NODE, kinds.CRD)),
    _grant(kinds.SET, ("delete",)),  # for ttlSecondsAfterFinished
    _grant(kinds.QUOTA, _READ),
    _grant(kinds.LIMIT_RANGE, ("list",)),
    _grant(kinds.RUNTIME_CLASS, ("get",)),
    *(_grant(kind, OWN) for kind in (*_CHILDREN, kinds.HPA, *kinds.OPTIONAL)),
    *map(_status_grant, kinds.GROVE),
    *map(_finalizers_grant, kinds.GROVE),
    _grant(kinds.EVENT, ("create",)),
    CLAIM_TEMPLATES,
    *lease_grants(NAMESPACE_LEASE),
)

# What the chart can add to Kubernetes' own roles `view`, and `edit` and `admin`.
_SCALED = (kinds.SET, kinds.CLIQUE, kinds.GROUP)
VIEW = (
    *(_grant(kind, _READ) for kind in (*_SCALED, kinds.GANG)),
    *(Grant(kind.group, f"{kind.plural}/scale", ("get",)) for kind in _SCALED),
)
EDIT = (
    _grant(kinds.SET, ("create", "update", "patch", "delete", "deletecollection")),
    *(Grant(kind.group, f"{kind.plural}/scale", ("update", "patch")) for kind in _SCALED),
)


def backend_grants(registry: Registry) -> list[Grant]:
    return [
        *(_grant(kind, OWN) for kind in registry.writes),
        *(_grant(kind, _READ) for kind in registry.reads),
    ]


def rules(grants: Iterable[Grant]) -> list[Obj]:
    """One rule for each API group and set of verbs."""
    verbs: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for grant in grants:
        verbs[grant.group, grant.resource, grant.name] |= dict.fromkeys(grant.verbs)
    resources = defaultdict(list)
    for (group, resource, name), allowed in sorted(verbs.items()):
        resources[group, name, tuple(allowed)].append(resource)
    return [
        {
            "apiGroups": [group],
            "resources": plurals,
            **({"resourceNames": [name]} if name else {}),
            "verbs": list(allowed),
        }
        for (group, name, allowed), plurals in resources.items()
    ]


def manifests(
    registry: Registry,
    *,
    name: str,
    home: str,
    namespaces: Sequence[str] = (),
    claim_template_namespaces: Sequence[str] = (),
    lease_namespace: str | None = None,
) -> list[Obj]:
    """The ServiceAccount `name` in the namespace `home`, with its roles and their bindings."""
    scopes: dict[str, list[Grant]] = defaultdict(list)  # "" is the whole cluster
    for grant in (*CORE, *backend_grants(registry)):
        for namespace in namespaces if namespaces and grant.namespaced else [""]:
            scopes[namespace].append(grant)
    for namespace in claim_template_namespaces if namespaces else ():
        scopes[namespace].append(CLAIM_TEMPLATES)
    # By name, to tell a namespace that has gone from one in which a rule is missing.
    scopes[""] += (_grant(kinds.NAMESPACE, ("get",))._replace(name=one) for one in namespaces)
    scopes[lease_namespace or home] += lease_grants(lease_name(namespaces))

    account = {"name": name, "namespace": home}
    objects: list[Obj] = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}]
    for namespace, grants in sorted(scopes.items()):
        # With `home` in the name, operators that share a cluster never share a role.
        objects += _bound_role(f"{name}-{home}", namespace, grants, account)
    return objects


def _bound_role(name: str, namespace: str, grants: list[Grant], account: Obj) -> Iterator[Obj]:
    kind = "Role" if namespace else "ClusterRole"
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    yield {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules(grants)}
    yield {
        "apiVersion": f"{_RBAC}/v1",
        "kind": f"{kind}Binding",
        "metadata": dict(metadata),
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", **account}],
    }
