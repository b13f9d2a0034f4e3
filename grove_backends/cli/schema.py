"""`grove-backends schema`"""

from typing import Annotated

import typer

from grove_backends.api.problems import show, suggest
from grove_backends.api.schema import KINDS, json_schema
from grove_backends.cli.output import print_json


def command(
    kind: Annotated[
        str, typer.Argument(metavar="KIND", help=f"One of {', '.join(KINDS)}.")
    ] = "PodCliqueSet",
) -> None:
    """Print a JSON Schema, with the pod spec in it, for editors and kubeconform."""
    known = {name.lower(): name for name in KINDS}
    if kind.lower() not in known:
        raise typer.BadParameter(f"there is no schema of {show(kind)}; {suggest(kind, KINDS)}")
    print_json(json_schema(known[kind.lower()]))
