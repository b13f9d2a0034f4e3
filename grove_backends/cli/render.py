"""`grove-backends render`"""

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
from grove_backends.cli.options import ConfigFile, Namespace, ObjectFormat, ObjectOutput
from grove_backends.cli.output import print_objects


def command(
    files: Files,
    backend: BackendName = None,
    strict: Strict = False,
    kube_version: KubeVersion = None,
    api_versions: ApiVersions = None,
    namespace: Namespace = None,
    config: ConfigFile = None,
    output: ObjectOutput = ObjectFormat.YAML,
) -> None:
    """Print every object that a PodCliqueSet would create, pods included. Needs no cluster.

    What the backend would not fully enforce goes to stderr. Each scheduler's newest API is
    assumed, unless an option or one of its CRDs among the files says otherwise.
    """
    inputs = Inputs(files, config, namespace, kube_version, api_versions)
    check_backend_names(inputs.registry, [backend])
    inputs.require_workloads()
    results = []
    for workload in inputs.workloads:
        result = inputs.preview(workload, backend, pods=not inputs.failed)
        inputs.note_problems(workload, result)
        inputs.note_verdicts(workload, result, strict=strict)
        results.append(result)
    inputs.print_messages()
    if inputs.failed:
        raise typer.Exit(1)
    topologies = inputs.topologies(result.backend for result in results)
    print_objects([*topologies, *(obj for result in results for obj in result.objects)], output)
