"""Options that several commands share, spelt as kubectl spells them."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    """For a command that reports. It compares equal to its text: `output == "json"`."""

    TEXT = "text"
    JSON = "json"


class ObjectFormat(StrEnum):
    """For a command that prints Kubernetes objects."""

    YAML = "yaml"
    JSON = "json"


Kubeconfig = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig",
        metavar="FILE",
        help="The kubeconfig to use. Default: $KUBECONFIG, ~/.kube/config, or the pod's account.",
    ),
]
Context = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace to use.")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The operator's configuration file.")
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The output format.")]
ObjectOutput = Annotated[ObjectFormat, typer.Option("--output", "-o", help="The output format.")]
