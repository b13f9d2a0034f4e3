"""`grove-backends completion`, and the answers that shells and kubectl ask for."""

import asyncio
import sys
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any, get_type_hints

import typer

from grove_backends.cli.application import application

# kubectl's directives: whether the shell is to offer files.
_FILES, _NO_FILES = ":0", ":4"
_PATIENCE_SECONDS = 3
_SCRIPTS = {
    "bash": """\
_grove_backends() {
  local IFS=$'\\n' answer
  answer=($(kubectl_complete-grove "${COMP_WORDS[@]:1:COMP_CWORD}" 2> /dev/null))
  COMPREPLY=("${answer[@]:0:${#answer[@]}-1}")
  if [[ ${answer[*]: -1} == :0 ]]; then compopt -o default 2> /dev/null; fi
}
complete -F _grove_backends grove-backends
""",
    "zsh": """\
_grove_backends() {
  local -a answer
  answer=("${(@f)$(kubectl_complete-grove "${(@)words[2,CURRENT]}" 2> /dev/null)}")
  if [[ ${answer[-1]} == :0 ]]; then _files; else compadd -- "${(@)answer[1,-2]}"; fi
}
compdef _grove_backends grove-backends
""",
    "fish": """\
function __grove_backends
  set -l current (commandline -ct)
  set -l answer (kubectl_complete-grove (commandline -opc)[2..-1] "$current" 2> /dev/null)
  if test "$answer[-1]" = :0
    __fish_complete_path "$current"
  else
    string match -v :4 -- $answer
  end
end
complete -c grove-backends -f -a '(__grove_backends)'
""",
}


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def command(
    shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="bash, zsh or fish.")],
) -> None:
    """Print a shell's script that completes commands, options, sets and backends."""
    print(_SCRIPTS[shell], end="")


def complete() -> None:
    """The program `kubectl_complete-grove`. Its last argument is the word that is being typed."""
    *words, typed = sys.argv[1:] or [""]
    found = candidates(words, typed)
    offered = sorted(word for word in found or () if word.startswith(typed))
    print(*offered, _FILES if found is None else _NO_FILES, sep="\n")


def candidates(words: Sequence[str], typed: str) -> list[str] | None:
    """None if a file is wanted."""
    current: Any = typer.main.get_command(application(list(words)))
    given: dict[str, str] = {}
    arguments, awaited = 0, None
    # bash splits --flag=value into three words.
    for word in (word for word in words if word != "="):
        flag, _, value = word.partition("=")
        if awaited:
            given[awaited.name], awaited = word, None
        elif option := next((p for p in _options(current) if flag in p.opts), None):
            awaited = None if option.is_flag or value else option
            given[option.name] = value
        elif word in getattr(current, "commands", ()):
            current = current.commands[word]
        else:
            arguments += 1
    if awaited:
        return _values(current, awaited, given)
    if typed.startswith("-"):
        flags = (flag for p in _options(current) for flag in (*p.opts, *p.secondary_opts))
        return [*(flag for flag in flags if flag.startswith("--")), "--help"]
    if hasattr(current, "commands"):
        return list(current.commands)
    places = [p for p in current.params if p.param_type_name == "argument"]
    # With -A, -l or --all, `switch` takes no NAME.
    arguments += bool(given.keys() & {"everywhere", "selector", "every_set"})
    wanted = places[arguments : arguments + 1] or [p for p in places if p.nargs == -1]
    return _values(current, wanted[0], given) if wanted else []


def _options(current: Any) -> list[Any]:
    return [p for p in current.params if p.param_type_name == "option"]


def _values(current: Any, parameter: Any, given: dict[str, str]) -> list[str] | None:
    hint = get_type_hints(current.callback)[parameter.name]
    if isinstance(hint, type) and issubclass(hint, StrEnum):
        return list(map(str, hint))
    if "FILE" in (parameter.metavar or ""):
        return None
    # A cluster that does not answer, or a broken plug-in, must not spill into the prompt.
    with suppress(Exception):
        if parameter.name in ("backend", "backends"):
            from grove_backends.backends.core.registry import load_registry

            return list(load_registry().names)
        if parameter.name in ("name", "namespace"):
            return asyncio.run(_live_names(parameter.name == "name", given))
    return []


async def _live_names(of_sets: bool, given: dict[str, str]) -> list[str]:
    from grove_backends.kube.client import Client
    from grove_backends.objects import kinds

    where = given.get("kubeconfig") or None, given.get("context") or None
    async with asyncio.timeout(_PATIENCE_SECONDS), await Client.connect(*where) as client:
        namespace = (given.get("namespace") or client.namespace) if of_sets else None
        pages = client.pages(
            kinds.SET if of_sets else kinds.NAMESPACE, namespace, {}, metadata_only=True
        )
        return [item["metadata"]["name"] async for page in pages for item in page["items"]]
