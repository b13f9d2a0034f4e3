"""`grove-backends rollout pause` and `resume`"""

from grove_backends.api.types import Obj
from grove_backends.cli.options import Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.rollout.arguments import DryRun, Name
from grove_backends.cli.rollout.editing import Edit, edit_set
from grove_backends.objects.diff import merged


def pause(
    name: Name,
    dry_run: DryRun = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
) -> None:
    """Stop updating and moving a set's replicas. Lost pods come back on their old template."""

    def make(owner: Obj, _: object) -> Edit:
        spec = merged(owner["spec"], {"updateStrategy": {"paused": True}})
        return Edit(spec, "paused", "is already paused")

    edit_set(name, make, namespace, kubeconfig, context, output, dry_run=dry_run)


def resume(
    name: Name,
    dry_run: DryRun = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: Output = Format.TEXT,
) -> None:
    """Go on updating and moving a paused set's replicas."""

    def make(owner: Obj, _: object) -> Edit:
        spec = owner["spec"]
        if spec.get("updateStrategy", {}).get("paused"):
            spec = merged(spec, {"updateStrategy": {"paused": None}})
        return Edit(spec, "resumed", "is not paused")

    edit_set(name, make, namespace, kubeconfig, context, output, dry_run=dry_run)
