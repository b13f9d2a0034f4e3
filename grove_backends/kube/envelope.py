"""Reads the metadata of a page of a list without decoding its items."""

import re

# Kubernetes' own kinds have it before the items, and custom resources at the very end.
_FIRST = re.compile(rb'\{"kind":"\w+","apiVersion":"[^"]+","metadata":(\{[^{}]*\}),"items":')
_LAST = re.compile(rb',"metadata":(\{[^{}]*\})\}\s*\Z')
_LONGEST = 4096


def metadata_text(page: bytes) -> bytes | None:
    """None if the page is laid out in another way."""
    found = _FIRST.match(page) or _LAST.search(page, max(0, len(page) - _LONGEST))
    return found[1] if found else None
