"""`grove-backends doctor`"""

import asyncio
import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer
from rich.text import Text

from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import Registry
from grove_backends.cli.configured import configured, namespace_name
from grove_backends.cli.connection import connected
from grove_backends.cli.errors import Failure
from grove_backends.cli.options import ConfigFile, Context, Format, Kubeconfig, Namespace, Output
from grove_backends.cli.output import print_json
from grove_backends.cli.screen import count, line, open_console, plain
from grove_backends.doctor.findings import Finding
from grove_backends.doctor.probes import IMAGE
from grove_backends.doctor.reading import NoSuchNamespace
from grove_backends.doctor.visit import BackendReport, Report, Request, Visit

_STYLES = {"broken": "bold red", "unknown": "magenta", "limited": "yellow", "ok": "green"}
_INDENT = " " * 11


def command(
    backends: Annotated[
        list[str] | None,
        typer.Option("--backend", metavar="NAME", help="Only this backend; repeat for several."),
    ] = None,
    canary: Annotated[
        bool, typer.Option("--canary", help="Also run two tiny gangs on each, and remove them.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the canaries' objects, and create none.")
    ] = False,
    queues: Annotated[
        list[str] | None,
        typer.Option("--queue", metavar="BACKEND=NAME", help="The queue to test a backend in."),
    ] = None,
    priority_class: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The canaries' class. Default: a temporary one."),
    ] = None,
    image: Annotated[
        str, typer.Option(metavar="NAME", help="The image that test pods name. It is not pulled.")
    ] = IMAGE,
    timeout: Annotated[
        int, typer.Option(min=1, metavar="SECONDS", help="How long a canary may take to be bound.")
    ] = 60,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on what is unknown, too.")] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Say which verdicts do not hold in this cluster, and which setting would fix each."""
    _, registry = configured(config)
    chosen = tuple(_backend(registry, name, "--backend") for name in backends or ())
    queue_of = dict(_queue(registry, pair) for pair in queues or ())
    if namespace is not None:
        namespace_name(namespace)
    left: list[str] = []
    caught: list[int] = []

    async def run() -> Report:
        _stop_on_termination(caught)
        async with connected(kubeconfig, context) as client:
            where = namespace or client.namespace
            request = Request(
                where, chosen, queue_of, image, canary, dry_run, priority_class, timeout
            )
            return await Visit(client, registry, request).report(left.append)

    try:
        report = asyncio.run(run())
    except NoSuchNamespace as missing:
        raise Failure(plain(f"namespace {missing} does not exist; name another with -n")) from None
    except asyncio.CancelledError:
        raise typer.Exit(128 + caught[0]) from None
    finally:
        for message in left:
            open_console(stderr=True).print(line(("left behind: ", "red"), message))

    states = Counter(str(finding.state) for one in report.backends for finding in one.findings)
    if output == Format.JSON:
        print_json(_as_json(report, states, left, dry_run))
    else:
        console = open_console()
        for row in _describe(report, states, dry_run):
            console.print(row)
    if states["broken"] or left or (strict and states["unknown"]):
        raise typer.Exit(1)


def _backend(registry: Registry, name: str, option: str) -> str:
    if registry.get(name) is None:
        message = f"no enabled backend is named {name!r}; use one of {', '.join(registry.names)}"
        raise typer.BadParameter(message, param_hint=option)
    return name


def _queue(registry: Registry, pair: str) -> tuple[str, str]:
    backend, _, queue = pair.partition("=")
    if not queue:
        message = f"{pair!r} names no backend and queue; write it as kueue=team-a"
        raise typer.BadParameter(message, param_hint="--queue")
    return _backend(registry, backend, "--queue"), queue


def _stop_on_termination(caught: list[int]) -> None:
    """As on Ctrl-C, so that a cancelled CI job or a lost terminal also removes its canaries."""
    task = asyncio.current_task()

    def stop(number: int) -> None:
        caught.append(number)
        if task:
            task.cancel()

    with suppress(NotImplementedError, AttributeError):  # On Windows.
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)


def _as_json(report: Report, states: Counter[str], left: list[str], dry_run: bool) -> Obj:
    return {
        "kubernetes": report.kubernetes,
        "namespace": report.namespace,
        "backends": [
            {"name": one.name, **asdict(one.presence), "findings": [*map(asdict, one.findings)]}
            for one in report.backends
        ],
        "counts": {state: states[state] for state in _STYLES},
        "dryRun": dry_run,
        "canaryObjects": report.canary_objects,
        "leftBehind": left,
    }


def _describe(report: Report, states: Counter[str], dry_run: bool) -> Iterator[Text]:
    yield line(f"Kubernetes {report.kubernetes}, namespace {report.namespace}")
    for one in report.backends:
        if one.findings:
            yield line()
            yield _heading(one)
            yield from (row for finding in one.findings for row in _finding(finding))
    if passed_over := [one for one in report.backends if not one.findings]:
        yield line()
        yield from map(_heading, passed_over)
    if dry_run and report.canary_objects:
        yield line()
        yield line(f"Dry run: --canary would create {count(len(report.canary_objects), 'object')}")
        yield from (line(f"  {name}") for name in report.canary_objects)
    yield line()
    yield line(", ".join(f"{states[state]} {state}" for state in _STYLES))


def _heading(one: BackendReport) -> Text:
    found = one.presence
    if found.installed:
        return line(
            (one.name, "bold"), f" {found.version or '(release unknown)'}: {found.evidence}"
        )
    absent = "not found, as " if found.installed is False else ""
    return line((one.name, "bold"), f": {absent}{found.evidence}")


def _finding(finding: Finding) -> Iterator[Text]:
    state = f"  {finding.state:<9}", _STYLES[finding.state]
    yield line(state, f"{finding.field}: {finding.cause}")
    if finding.requirements and finding.state != "ok":
        yield line(f"{_INDENT}verdicts: {', '.join(finding.requirements)}")
    if finding.remedy:
        yield line(f"{_INDENT}fix: {finding.remedy}")
