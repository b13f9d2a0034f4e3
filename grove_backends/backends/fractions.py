"""The annotations that ask for a share of a GPU, and the rules they must follow."""

import re
from collections.abc import Iterator, Mapping

from grove_backends.api.quantity import parse_quantity

FRACTION = "gpu-fraction"
MEMORY = "gpu-memory"
DEVICES = "gpu-fraction-num-devices"
MPS = "mps"
SHARING_KEYS = (FRACTION, MEMORY, DEVICES)
KEYS = (*SHARING_KEYS, MPS)

_POSITIVE = re.compile(r"0*[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"[0-9.]+([eE][+-]?[0-9]+)?")


def faults(annotations: Mapping[str, str], whole_gpus: bool) -> Iterator[tuple[str, str, str]]:
    """The annotation, cause and remedy of each reason for which such a pod would be rejected."""
    asked = [key for key in (FRACTION, MEMORY) if key in annotations]
    if len(asked) == 2:
        yield MEMORY, f"{FRACTION} is set too", "keep one of them"
    if asked and whole_gpus:
        yield asked[0], "the pod also has a limit of nvidia.com/gpu", "ask for one or the other"
    if FRACTION in annotations and not _is_fraction(str(annotations[FRACTION])):
        cause = f"{annotations[FRACTION]!r} is not a decimal between 0 and 1"
        yield FRACTION, cause, 'write a share such as "0.5"'
    for key in (MEMORY, DEVICES):
        if key in annotations and not _POSITIVE.fullmatch(str(annotations[key])):
            cause = f"{annotations[key]!r} is not a whole number above 0"
            yield key, cause, "write digits only" + (", in MiB" if key == MEMORY else "")
    if not asked:
        for key in (DEVICES, MPS):
            if key in annotations and (key != MPS or annotations[key] == "true"):
                yield key, "no share of a GPU is asked for", f"add {FRACTION} or {MEMORY}"


def _is_fraction(text: str) -> bool:
    try:
        return bool(_DECIMAL.fullmatch(text)) and 0 < parse_quantity(text) < 1
    except ValueError:
        return False
