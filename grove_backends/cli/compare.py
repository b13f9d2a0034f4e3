"""`grove-backends compare`"""

from collections import defaultdict
from dataclasses import asdict
from typing import Annotated

import typer

from grove_backends.api.types import Obj
from grove_backends.cli.offline import (
    ApiVersions,
    Files,
    Inputs,
    KubeVersion,
    Workload,
    check_backend_names,
)
from grove_backends.cli.options import ConfigFile, Format, Namespace, Output
from grove_backends.cli.output import print_json, print_verdicts
from grove_backends.plan.preview import Preview

BackendNames = Annotated[
    list[str] | None,
    typer.Option("--backend", metavar="NAME", help="Compare only this backend. Repeatable."),
]


def command(
    files: Files,
    backends: BackendNames = None,
    kube_version: KubeVersion = None,
    api_versions: ApiVersions = None,
    namespace: Namespace = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what each backend would enforce, approximate, ignore or refuse. Needs no cluster."""
    inputs = Inputs(files, config, namespace, kube_version, api_versions)
    check_backend_names(inputs.registry, backends or ())
    inputs.require_workloads()
    compared = []
    for workload in inputs.workloads:
        names = backends or inputs.registry.names
        results = {name: inputs.preview(workload, name, pods=False) for name in names}
        # A problem on only some backends is a result of the comparison, not a fault in the input.
        inputs.note_problems(workload, min(results.values(), key=lambda r: len(r.problems)))
        compared.append((workload, results))
    inputs.print_messages()
    if inputs.failed:
        raise typer.Exit(1)
    if output == Format.JSON:
        print_json({"workloads": [_report(*entry) for entry in compared]})
        return
    for position, (workload, results) in enumerate(compared):
        print(f"\n{workload}\n" if position else f"{workload}\n")
        _print_comparison(results)


def _obstacle(result: Preview) -> str | None:
    if result.problems:
        return str(result.problems[0])
    return result.blocker.message if result.blocker else None


def _report(workload: Workload, results: dict[str, Preview]) -> Obj:
    backends = [
        {
            "name": name,
            "runs": not _obstacle(result),
            "obstacle": _obstacle(result),
            "findings": [asdict(finding) for finding in result.findings],
        }
        for name, result in results.items()
    ]
    return workload.identity | {"backends": backends}


def _print_comparison(results: dict[str, Preview]) -> None:
    print_verdicts({name: result.findings for name, result in results.items()})
    notes = defaultdict(list)
    for name, result in results.items():
        for finding in result.findings:
            if finding.verdict != "enforced":
                notes[str(finding)].append(name)
        if _obstacle(result) and not any(f.verdict == "refused" for f in result.findings):
            notes[f"cannot start: {_obstacle(result)}"].append(name)
    if notes:
        print()
    for note in sorted(notes):
        print(f"{', '.join(notes[note])}: {note}")
