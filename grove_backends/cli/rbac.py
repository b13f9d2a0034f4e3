"""`grove-backends rbac`."""

from typing import Annotated

import typer

from grove_backends.cli.configured import Namespaces, configured, namespace_name
from grove_backends.cli.options import ConfigFile, ObjectFormat, ObjectOutput
from grove_backends.cli.output import print_objects
from grove_backends.operator.rbac import manifests


def command(
    config_file: ConfigFile = None,
    namespaces: Namespaces = None,
    name: Annotated[
        str,
        typer.Option("--name", metavar="NAME", parser=namespace_name, help="The account's name."),
    ] = "grove-backends",
    operator_namespace: Annotated[
        str, typer.Option(metavar="NAME", parser=namespace_name, help="Where the operator runs.")
    ] = "grove-system",
    output: ObjectOutput = ObjectFormat.YAML,
) -> None:
    """Print a service account with just the permissions that the enabled backends need."""
    config, registry = configured(config_file)
    objects = manifests(
        registry,
        name=name,
        home=operator_namespace,
        namespaces=namespaces or (),
        claim_template_namespaces=config.claim_template_namespaces,
        lease_namespace=config.lease_namespace,
    )
    print_objects(objects, output)
