"""`grove-backends rollout`"""

import importlib

import typer

from grove_backends.cli.rollout.arguments import WithBooleanValues

# Each one's module, and its summary.
SUBCOMMANDS = {
    "preview": ("preview", "Show what applying a manifest would restart."),
    "status": ("status", "Follow a rollout, and exit by its outcome."),
    "history": ("history", "List the templates that a set has had."),
    "undo": ("undo", "Go back to an earlier template."),
    "restart": ("restart", "Replace the pods, as an update would."),
    "pause": ("pausing", "Stop updating and moving replicas."),
    "resume": ("pausing", "Go on after a pause."),
}


def command() -> None:
    """Preview, follow, pause and undo the updates of a live PodCliqueSet."""


def subcommands(asked: str | None) -> typer.Typer:
    group = typer.Typer(callback=command, no_args_is_help=True, rich_markup_mode=None)
    for name, (module, summary) in SUBCOMMANDS.items():
        function = (
            getattr(importlib.import_module(f"{__name__}.{module}"), name)
            if name == asked
            else lambda: None
        )
        group.command(name, short_help=summary, cls=WithBooleanValues)(function)
    return group
