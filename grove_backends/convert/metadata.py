"""What every source has: its own metadata, and pod templates."""

from collections.abc import Collection
from itertools import islice

from grove_backends.api.builtin_types import check_type, newer_fields
from grove_backends.api.problems import Problem, join_path
from grove_backends.api.types import Obj
from grove_backends.convert.defaults import without_defaults
from grove_backends.convert.draft import Draft, Role
from grove_backends.convert.fields import Fields
from grove_backends.objects.diff import without_nulls

_OF_THE_SERVER = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_KUEUE = "kueue.x-k8s.io/"
_RECORD = "nothing, as it is a record of the old object"


def read_metadata(root: Fields, draft: Draft) -> None:
    root.take("apiVersion", "grove.io/v1alpha1")
    root.take("kind", "PodCliqueSet")
    root.take("status", _RECORD)
    metadata = root.child("metadata")
    name, prefix = metadata.text("name", "metadata.name"), metadata.text("generateName", _RECORD)
    draft.name = name or prefix.rstrip("-")
    if not name and prefix:
        cause = f"the set is named {draft.name}, since its pods find each other by that name"
        metadata.approximate("generateName", cause, "give each run its own metadata.name")
    elif not name:
        metadata.require("name")
    draft.metadata = {
        "name": draft.name,
        "namespace": metadata.text("namespace", "metadata.namespace"),
        "labels": metadata.strings("labels"),
        "annotations": metadata.strings("annotations"),
    }
    for key in _OF_THE_SERVER:
        metadata.take(key, _RECORD)
    if metadata.take("ownerReferences", _RECORD, list):
        cause = "the set has no owner, and the old owner may make the old workload again"
        metadata.approximate("ownerReferences", cause, "remove the owner when you apply the set")
    if metadata.take("finalizers", _RECORD, list):
        metadata.approximate("finalizers", "they are left out, as nobody would remove them")


def read_template(
    holder: Fields, key: str, name: str, draft: Draft, keep: Collection[str] = ()
) -> Role:
    """Adds a role to the draft. If its pod spec is malformed, that is refused and left empty.

    `keep` are the fields of the pod spec for which the source has other defaults than Kubernetes.
    """
    template = holder.child(key)
    metadata = template.child("metadata")
    for unused in ("name", "generateName", "namespace", "creationTimestamp"):
        metadata.take(unused, "nothing, as no pod gets it")
    written = template.take("spec", "the clique's podSpec", dict)
    if written is None:
        template.require("spec")
    newer = newer_fields(draft.metadata["annotations"])
    found = check_type(written, "V1PodSpec", template.at("spec"), newer) if written else ()
    draft.report.refuse(*(problems := list(islice(found, 100))))
    pod_spec = without_defaults(without_nulls(written), keep) if written and not problems else {}
    tags, notes = metadata.strings("labels"), metadata.strings("annotations")
    draft.roles.append(role := Role(name, template.path, pod_spec, tags, notes))
    return role


def without_own_keys(
    found: dict[str, str], path: str, draft: Draft, known: Collection[str], into: str
) -> dict[str, str]:
    """The source's own keys are not copied: its webhook or controller would act on our pods."""
    kept = {}
    for key, value in found.items():
        if key in known or key == _LAST_APPLIED:
            draft.report.map(join_path(path, key), _RECORD)
        elif key.startswith(draft.own_keys):
            cause = "it steers the old controller, and a set has no counterpart"
            draft.report.refuse(Problem(join_path(path, key), cause, "remove it"))
        else:
            draft.report.map(join_path(path, key), into)
            kept[key] = value
    return kept


def read_suspend(fields: Fields, draft: Draft) -> None:
    if not fields.flag("suspend", "spec.suspend"):
        return
    if f"{_KUEUE}queue-name" in draft.metadata["labels"]:
        cause = "it is left out: Kueue holds a set's pods itself, and would never resume the set"
        fields.approximate("suspend", cause)
    else:
        draft.spec["suspend"] = True


def read_manager(fields: Fields, own: str) -> None:
    if fields.text("managedBy", "nothing, as it is the default") not in ("", own):
        cause = "another controller runs this workload, and it would not run a set"
        fields.refuse("managedBy", cause, "remove it")


def present(values: Obj) -> Obj:
    """Without what is absent or empty."""
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}
