"""`grove-backends convert`"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from grove_backends.api.problems import Problem
from grove_backends.api.types import Obj
from grove_backends.backends.cluster import Cluster
from grove_backends.cli.configured import configured
from grove_backends.cli.errors import Failure
from grove_backends.cli.manifests import Manifest, print_messages, read_manifests
from grove_backends.cli.offline import Files
from grove_backends.cli.options import ConfigFile, ObjectFormat, ObjectOutput
from grove_backends.cli.output import print_json, print_objects, print_table
from grove_backends.convert.conversion import SOURCES, Converted, convert
from grove_backends.plan.preview import preview


def command(
    files: Files,
    report: Annotated[
        bool, typer.Option("--report", help="Print what becomes of each field, not the objects.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail on any field that is only approximated.")
    ] = False,
    config: ConfigFile = None,
    output: ObjectOutput = ObjectFormat.YAML,
) -> None:
    """Turn LeaderWorkerSets, JobSets, Jobs, Volcano Jobs and PyTorchJobs into PodCliqueSets.

    Every field is mapped, approximated or refused. Other documents pass through. Needs no cluster.
    """
    configuration, registry = configured(config)
    manifests, messages = read_manifests(files)

    def check(converted: Obj, bindings: Sequence[Obj]) -> list[Problem]:
        cluster = Cluster.assumed(registry.writes + registry.reads, bindings)
        settings = configuration.settings
        found = preview(
            converted, registry, cluster, settings=settings, others=bindings, pods=False
        )
        return found.problems or found.shortfalls("the set")[0]

    results = list(zip(manifests, convert([m.obj for m in manifests], check), strict=True))
    for manifest, result in results:
        for note in (note for note in result.notes if note.verdict != "mapped"):
            is_error = strict or note.verdict == "refused"
            messages.append(manifest.message(note.problem, "error" if is_error else "warning"))
    failed = any(message.severity == "error" for message in messages)
    if not failed and not any(result.source for _, result in results):
        *most, last = (source.title for source in SOURCES)
        raise Failure(f"the input holds no {', '.join(most)} or {last}")
    print_messages([message for message in messages if not report or message.severity == "error"])
    if report:
        _print_report(results, output)
    elif not failed:
        print_objects((obj for _, result in results for obj in result.objects), output)
    if failed:
        raise typer.Exit(1)


def _print_report(results: list[tuple[Manifest, Converted]], output: ObjectFormat) -> None:
    rows = [
        {
            "file": manifest.file,
            "line": manifest.document.line_of(note.problem.field),
            "verdict": note.verdict,
            **asdict(note.problem),
        }
        for manifest, result in results
        for note in result.notes
    ]
    rows.sort(key=lambda row: (row["file"], row["line"]))
    if output == ObjectFormat.JSON:
        print_json({"fields": rows})
        return
    cells = [
        [
            f"{r['file']}:{r['line']}",
            r["field"],
            r["verdict"],
            str(Problem("", r["cause"], r["remedy"])),
        ]
        for r in rows
    ]
    print_table([["LINE", "FIELD", "VERDICT", "RESULT"], *cells])
