"""Bindings over the sandbox's node labels, and constraints on them."""

from grove_backends.sandbox.nodes import BLOCK, HOST, RACK, ZONE

LEVELS = {"zone": ZONE, "block": BLOCK, "rack": RACK, "host": HOST}


def binding(name="fabric", levels=LEVELS, **spec):
    entries = [{"domain": domain, "key": key} for domain, key in levels.items()]
    return {
        "apiVersion": "grove.io/v1alpha1",
        "kind": "ClusterTopologyBinding",
        "metadata": {"name": name},
        "spec": {"levels": entries, **spec},
    }


def within(required=None, *, preferred=None, name=None):
    """The `topologyConstraint` field, to pass to a builder with `**`."""
    pack = {k: v for k, v in {"required": required, "preferred": preferred}.items() if v}
    return {"topologyConstraint": {"pack": pack, **({"topologyName": name} if name else {})}}
