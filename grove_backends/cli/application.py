"""The commands. Only the one that is asked for is imported, so that previews start quickly."""

import importlib
import sys
from types import ModuleType
from typing import Annotated

import typer

from grove_backends.cli.errors import Failure

# The summaries are here so that --help need not import every command.
COMMANDS = {
    "render": "Print every object that a PodCliqueSet would create.",
    "validate": "Report every problem in manifests, with file and line.",
    "compare": "Show what each backend would enforce of a workload.",
    "convert": "Turn LeaderWorkerSets, JobSets and jobs into PodCliqueSets.",
    "schema": "Print a JSON Schema, for editors and kubeconform.",
    "backends": "List the backends and what each can do.",
    "gangs": "List the live gangs, with their queues, GPUs and waits.",
    "explain": "Show a live PodCliqueSet as a tree, and why it waits.",
    "switch": "Move a live PodCliqueSet to another backend.",
    "rollout": "Preview, follow, pause and undo updates.",
    "adopt": "Take over a PodCliqueSet that Grove made.",
    "doctor": "Check that each scheduler does what its backend claims.",
    "completion": "Print a shell's completion script.",
    "crds": "Print the CustomResourceDefinitions.",
    "rbac": "Print the permissions that the operator needs.",
    "run": "Run the operator.",
    "sandbox": "Run a local cluster with simulated GPU nodes.",
    "demo": "Tour the backends on a local cluster.",
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"grove-backends {version('grove-backends')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Gang-schedule multi-node AI workloads on whichever Kubernetes scheduler you have."""


def _load(name: str) -> ModuleType:
    if name in ("sandbox", "demo") and sys.platform == "win32":
        raise Failure("the sandbox does not run on this platform, Windows; use WSL 2")
    return importlib.import_module(f"grove_backends.cli.{name}")


def application(arguments: list[str]) -> typer.Typer:
    root = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    words = (word for word in arguments if not word.startswith("-"))
    asked = next(words, None)
    for name, summary in COMMANDS.items():
        module = _load(name) if name == asked else None
        if subcommands := getattr(module, "subcommands", None):
            root.add_typer(subcommands(next(words, None)), name=name, short_help=summary)
        else:
            root.command(name, short_help=summary)(module.command if module else lambda: None)
    return root
