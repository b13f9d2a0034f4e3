"""`grove-backends validate`"""

from dataclasses import asdict

import typer

from grove_backends.cli.offline import (
    ApiVersions,
    BackendName,
    Files,
    Inputs,
    KubeVersion,
    Strict,
    check_backend_names,
)
from grove_backends.cli.options import ConfigFile, Format, Namespace, Output
from grove_backends.cli.output import print_json


def command(
    files: Files,
    backend: BackendName = None,
    strict: Strict = False,
    kube_version: KubeVersion = None,
    api_versions: ApiVersions = None,
    namespace: Namespace = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Report every problem in manifests, with file, line, field, cause and remedy.

    Checks PodCliqueSets, ClusterTopologyBindings and your own PodGangs. Needs no cluster.
    """
    inputs = Inputs(files, config, namespace, kube_version, api_versions)
    check_backend_names(inputs.registry, [backend])
    if not inputs.bindings:
        inputs.require_workloads()
    passed = [f"{b['kind']} {b['metadata']['name']} is valid" for b in inputs.bindings]
    reports = []
    for workload in inputs.workloads:
        before = len(inputs.messages)
        result = inputs.preview(workload, backend, pods=False)
        inputs.note_problems(workload, result)
        inputs.note_verdicts(workload, result, strict=strict)
        valid = not result.problems and all(m.severity != "error" for m in inputs.messages[before:])
        passed.append(f"{workload} is valid on {result.backend}")
        findings = [asdict(finding) for finding in result.findings]
        reports.append(
            workload.identity | {"valid": valid, "backend": result.backend, "findings": findings}
        )

    inputs.print_messages()
    if output == Format.JSON:
        problems = [
            {"severity": m.severity, "file": m.file, "line": m.line, **asdict(m.problem)}
            for m in inputs.messages
        ]
        print_json({"valid": not inputs.failed, "problems": problems, "workloads": reports})
    elif not inputs.failed:
        print("\n".join(passed))
    if inputs.failed:
        raise typer.Exit(1)
