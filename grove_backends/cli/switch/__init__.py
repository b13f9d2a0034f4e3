"""`grove-backends switch`"""

from typing import Annotated

import typer

from grove_backends.cli.configured import configured
from grove_backends.cli.options import ConfigFile, Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.switch.many import switch_many
from grove_backends.cli.switch.one import switch_one
from grove_backends.cli.switch.request import Request


def command(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="The PodCliqueSet. Omit it with -l, -A or --all."),
    ] = None,
    backend: Annotated[
        str | None, typer.Argument(metavar="BACKEND", help="The backend to move to.")
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="The sets of every namespace.")
    ] = False,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="LABELS", help="The sets with these labels."),
    ] = None,
    every_set: Annotated[bool, typer.Option("--all", help="Every set of the namespace.")] = False,
    max_concurrent: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many sets may move together. Default: 1."),
    ] = None,
    reset_gangs: Annotated[
        bool, typer.Option("--reset-gangs", help="Also move gangs that have their own label.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after the preview.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept downtime unasked.")] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow the move to its end. Many sets always are.")
    ] = False,
    stall_after: Annotated[
        int,
        typer.Option(min=1, metavar="SECONDS", help="Stop following if nothing advances."),
    ] = 300,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Move live PodCliqueSets to another backend, after showing what that gains and loses."""
    # With no NAME, the backend arrives as the first argument.
    words = [word for word in (name, backend) if word is not None]
    many = everywhere or every_set or selector is not None
    mistakes = {
        "give NAME and BACKEND, or only BACKEND with -l, -A or --all": len(words) != 2 - many,
        # An unset shell variable must not select every set.
        "-l is empty; for every set, give --all or -A": not (selector is None or selector.strip()),
        "give either --all or -l": every_set and selector is not None,
        # kubectl lets -A win, which here would restart pods outside the namespace that was named.
        "give either -A or -n": everywhere and namespace is not None,
        "--max-concurrent needs -l, -A or --all": max_concurrent is not None and not many,
    }
    if mistake := next((text for text, made in mistakes.items() if made), None):
        raise typer.BadParameter(mistake)
    configuration, registry = configured(config)
    request = Request(
        backend=words[-1],
        reset_gangs=reset_gangs,
        dry_run=dry_run,
        yes=yes,
        stall_after=stall_after,
        json=output == Format.JSON,
        namespace=namespace,
        kubeconfig=kubeconfig,
        context=context,
        registry=registry,
        settings=configuration.settings,
    )
    if many:
        switch_many(request, selector, everywhere=everywhere, limit=max_concurrent or 1)
    else:
        switch_one(request, words[0], wait=wait)
