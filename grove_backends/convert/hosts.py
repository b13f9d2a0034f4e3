"""Pods get new names. This rewrites the old ones, and finds code that may still count on them."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from grove_backends.api.problems import join_path
from grove_backends.api.types import Obj
from grove_backends.convert.draft import Draft, OldHost, Role

NUMBER = r"[0-9]{1,6}"
# An index as a command spells it: 3, $(I), ${i}, $i, {i} or %d.
INDEX = rf"{NUMBER}|\$\(\w+\)|\$\{{\w+\}}|\$\w+|\{{\w*\}}|%d"

# Not the end of a longer name, nor a folder or a bucket. A shell's default follows `:-`.
_BEFORE = r"(?:(?<![\w./-])|(?<=:-)|(?<=tcp://)|(?<=http://)|(?<=https://)|(?<=grpc://))"
_AFTER = r"(?![\w-])"
_MAY_BEGIN = r"(?:(?<![\w./-])|(?<=:-)|(?<=//))"
_PARSES = re.compile(
    r"\bHOSTNAME\b|(?<![\w-])(?<!io/)hostname\b(?! +-[iI])|gethostname"
    r"|\$\{(LWS_LEADER_ADDRESS|MASTER_ADDR)[%#/]"
)
_HOOKS = ("livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop")


def rename(draft: Draft, stem: str, rest: str, new: Callable[[re.Match[str]], str]) -> None:
    """An old name is the text `stem`, followed by what matches the pattern `rest`."""
    pattern = re.compile(f"{_BEFORE}{re.escape(stem)}{rest}{_AFTER}")
    draft.old_hosts.append(OldHost(stem, pattern, new))


def rename_pods(draft: Draft, role: Role, stem: str, subdomain: str | None) -> None:
    """For old names that are `stem` and the pod's index."""
    # With no subdomain, only a namespace may follow: pod-0.log is a file.
    namespace = re.escape(draft.metadata["namespace"] or "default")
    ending = rf"(?=\.(?:{namespace}\b|[^.\s]+\.svc\b)|(?!\.\w))"
    rest = f"({INDEX})" + (re.escape(f".{subdomain}") if subdomain else ending)
    rename(draft, stem, rest, lambda old: draft.address(role, old[1]))


def names_old_pods(draft: Draft, text: str) -> bool:
    return any(old.stem in text and old.pattern.search(text) for old in draft.old_hosts)


def rewrite_hosts(
    draft: Draft, role: Role, container: Obj, path: str, stems: Iterable[str]
) -> None:
    """Changes `container`, which the source has at `path`.

    `stems` are its variables whose values began the old names, such as the workload's own name.
    """
    held = "|".join(rf"\$[({{]?{re.escape(name)}\b[)}}]?" for name in stems)
    joined = re.compile(rf"{_MAY_BEGIN}(?:{held})[-.]|\.(?:{held})") if held else None
    example = f"they are now like {draft.address(role, 0)}"
    for holder, key, where in _texts(container, path):
        text = rest = holder[key]
        for old in (old for old in draft.old_hosts if old.stem in text):
            holder[key], rest = old.pattern.sub(old.new, holder[key]), old.pattern.sub("", rest)
        if holder[key] != text:
            draft.report.map(where, "the same, with the pods' new names")
        if (joined and joined.search(text)) or any(
            _mentions(rest, o.stem) for o in draft.old_hosts
        ):
            draft.report.approximate(where, f"this may build pods' names; {example}", "check it")
        elif _PARSES.search(text):
            cause = f"this may take a pod's name apart; {example}"
            draft.report.approximate(where, cause, "if it does, use a variable instead")


def _mentions(text: str, stem: str) -> bool:
    return stem in text and bool(re.search(rf"{_MAY_BEGIN}{re.escape(stem)}(?![a-z])", text))


def _texts(container: Obj, path: str) -> Iterator[tuple[Any, str | int, str]]:
    for index, variable in enumerate(container.get("env", ())):
        if "value" in variable:
            yield variable, "value", f"{path}.env[{index}].value"
    commands = {f"{path}.{key}": container.get(key, []) for key in ("command", "args")}
    for prefix, holder in (path, container), (f"{path}.lifecycle", container.get("lifecycle", {})):
        for hook in _HOOKS:
            words = holder.get(hook, {}).get("exec", {}).get("command", [])
            commands[f"{prefix}.{hook}.exec.command"] = words
            for action in ("httpGet", "tcpSocket"):
                if "host" in (target := holder.get(hook, {}).get(action, {})):
                    yield target, "host", f"{prefix}.{hook}.{action}.host"
    for where, words in commands.items():
        yield from ((words, index, join_path(where, index)) for index in range(len(words)))
