"""Edits of a set's shape and strategy, and what a surge promises, in terms of the public API."""

import copy
import random
from collections import Counter, defaultdict

from grove_backends.api import labels
from grove_backends.api.rolling_update import surge_of
from tests.support.sets import clique, group


def strategy_of(manifest):
    return manifest["spec"].setdefault("updateStrategy", {})


def with_strategy(manifest, **fields):
    edited = copy.deepcopy(manifest)
    strategy_of(edited).update(fields)
    return edited


def with_template(manifest, template):
    return {**manifest, "spec": {**manifest["spec"], "template": copy.deepcopy(template)}}


def with_role(manifest, role, member_of=None):
    edited = copy.deepcopy(manifest)
    template = edited["spec"]["template"]
    template["cliques"].append(role)
    for found in template.get("podCliqueScalingGroups", ()):
        if found["name"] == member_of:
            found["cliqueNames"].append(role["name"])
    return edited


def with_new_group(manifest, added, *members):
    edited = copy.deepcopy(manifest)
    edited["spec"]["template"]["cliques"] += members
    edited["spec"]["template"].setdefault("podCliqueScalingGroups", []).append(added)
    return edited


def without_role(manifest, name):
    """A group goes with its last member."""
    edited = copy.deepcopy(manifest)
    template = edited["spec"]["template"]
    template["cliques"] = [found for found in template["cliques"] if found["name"] != name]
    groups = template.get("podCliqueScalingGroups", [])
    for found in groups:
        found["cliqueNames"] = [member for member in found["cliqueNames"] if member != name]
    template["podCliqueScalingGroups"] = [found for found in groups if found["cliqueNames"]]
    return edited


def with_group(manifest, name, **fields):
    edited = copy.deepcopy(manifest)
    for found in edited["spec"]["template"]["podCliqueScalingGroups"]:
        if found["name"] == name:
            found.update(fields)
    return edited


def random_shape_edit(manifest, rng: random.Random, new_name, **pace):
    """One valid edit. `new_name` has not been used before, and `pace` is for a new part."""
    template = manifest["spec"]["template"]
    cliques, groups = template["cliques"], template.get("podCliqueScalingGroups", [])
    edits = ["order", "minimum"] + ["remove"] * 2 * (len(cliques) > 1)
    edits += ["role", "group"] * (len(cliques) < 5) + ["member", "group-minimum"] * bool(groups)
    match rng.choice(edits):
        case "role":
            return with_role(manifest, clique(new_name, rng.randint(1, 2), **pace))
        case "group":
            added = group(f"g{new_name}", [new_name], rng.randint(1, 2), 1, **pace)
            return with_new_group(manifest, added, clique(new_name))
        case "member":
            return with_role(manifest, clique(new_name), rng.choice(groups)["name"])
        case "remove":
            return without_role(manifest, rng.choice(cliques)["name"])
        case "group-minimum":
            found = rng.choice(groups)
            return with_group(
                manifest, found["name"], minAvailable=rng.randint(1, found["replicas"])
            )
        case "minimum":
            edited = copy.deepcopy(manifest)
            spec = rng.choice(edited["spec"]["template"]["cliques"])["spec"]
            spec["minAvailable"] = rng.randint(1, spec["replicas"])
            return edited
    order = rng.choice(["CliqueStartupTypeAnyOrder", "CliqueStartupTypeInOrder"])
    return with_template(manifest, {**template, "cliqueStartupType": order})


def with_other_size(edited, before, rng: random.Random):
    """Now and then, a group's member whose pods change gets another size in the same edit."""
    edited, old = copy.deepcopy(edited), before["spec"]["template"]["cliques"]
    template = edited["spec"]["template"]
    groups = template.get("podCliqueScalingGroups", ())
    members = {name for found in groups for name in found["cliqueNames"]}
    for role in template["cliques"]:
        if role["name"] in members and role not in old and rng.random() < 0.4:
            role["spec"]["replicas"] = role["spec"]["minAvailable"] = rng.randint(1, 3)
    return edited


def units_of(pods):
    """The pods of each slot, by the name of its standalone clique or group and then by index."""
    parts = defaultdict(lambda: defaultdict(list))
    for tags, pod in pods:
        if labels.GROUP in tags:
            parts[tags[labels.GROUP]][int(tags[labels.GROUP_REPLICA_INDEX])].append(pod)
        else:
            parts[tags[labels.CLIQUE]][int(tags[labels.POD_INDEX])].append(pod)
    return parts


def replicas_of(pods):
    return Counter(int(tags[labels.REPLICA_INDEX]) for tags, _ in pods)


def most_live(replicas, pace):
    return replicas + surge_of(pace.get("maxSurge"), replicas)
