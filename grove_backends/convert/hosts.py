"""Pods get new names. This rewrites the old ones, and finds code that may still count on them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from grove_backends.api.problems import join_path
from grove_backends.api.types import Obj
from grove_backends.convert.draft import Draft, OldHost, Role

NUMBER = r"[0-9]{1,6}"
# An index as a command spells it: 3, $(I), ${i}, $i, {i} or %d.
INDEX = rf"{NUMBER}|\$\(\w+\)|\$\{{\w+\}}|\$\w+|\{{\w*\}}|%d"

# Not the end of a longer name, nor a folder.
_BEFORE = r"(?<![\w.-])(?:(?<=//)|(?<!/))"
_AFTER = r"(?![\w-])"
_OWN_NAME = re.compile(r"\$\{?HOSTNAME\b|[(`]hostname(?! +-[iI])\b|gethostname")
_HOOKS = ("livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop")


def rename(draft: Draft, stem: str, rest: str, new: Callable[[re.Match[str]], str]) -> None:
    """An old name is the text `stem`, followed by what matches the pattern `rest`."""
    pattern = re.compile(f"{_BEFORE}{re.escape(stem)}{rest}{_AFTER}")
    draft.old_hosts.append(OldHost(stem, pattern, new))


def rename_pods(draft: Draft, role: Role, stem: str, subdomain: str | None) -> None:
    """For old names that are `stem` and the pod's index."""
    rest = f"({INDEX})" + (re.escape(f".{subdomain}") if subdomain else "")
    rename(draft, stem, rest, lambda old: draft.address(role, old[1]))


def names_old_pods(draft: Draft, text: str) -> bool:
    return any(old.stem in text and old.pattern.search(text) for old in draft.old_hosts)


def rewrite_hosts(draft: Draft, role: Role, container: Obj, path: str) -> None:
    """Changes `container`, which the source has at `path`."""
    example = f"they are now like {draft.address(role, 0)}"
    for holder, key, where in _texts(container, path):
        text = rest = holder[key]
        for old in (old for old in draft.old_hosts if old.stem in text):
            holder[key], rest = old.pattern.sub(old.new, holder[key]), old.pattern.sub("", rest)
        if holder[key] != text:
            draft.report.map(where, "the same, with the pods' new names")
        if any(_mentions(rest, old.stem) for old in draft.old_hosts):
            draft.report.approximate(where, f"this may build pods' names; {example}", "check it")
        elif _OWN_NAME.search(text):
            cause = f"this reads the pod's own name; {example}"
            draft.report.approximate(where, cause, "if it parses that, use a variable instead")


def _mentions(text: str, stem: str) -> bool:
    return stem in text and bool(re.search(rf"{_BEFORE}{re.escape(stem)}(?![a-z])", text))


def _texts(container: Obj, path: str) -> Iterator[tuple[Any, str | int, str]]:
    for index, variable in enumerate(container.get("env", ())):
        if "value" in variable:
            yield variable, "value", f"{path}.env[{index}].value"
    commands = {f"{path}.{key}": container.get(key, []) for key in ("command", "args")}
    for prefix, holder in (path, container), (f"{path}.lifecycle", container.get("lifecycle", {})):
        for hook in _HOOKS:
            words = holder.get(hook, {}).get("exec", {}).get("command", [])
            commands[f"{prefix}.{hook}.exec.command"] = words
    for where, words in commands.items():
        yield from ((words, index, join_path(where, index)) for index in range(len(words)))
