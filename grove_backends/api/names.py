"""The names of a set's children. They are Grove's, and programs compute them."""

import hashlib

import orjson


def digest(value: object, length: int = 10) -> str:
    """A hash of JSON data that is the same in every release and on every machine."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:length]


def replica(set_name: str, index: int) -> str:
    """Also the name of the replica's base gang and of its headless Service."""
    return f"{set_name}-{index}"


def child(set_name: str, index: int, template: str) -> str:
    """A standalone clique or a scaling group."""
    return f"{set_name}-{index}-{template}"


def member(group: str, index: int, template: str) -> str:
    return f"{group}-{index}-{template}"


def scaled_gang(group: str, index: int, min_available: int) -> str:
    return f"{group}-{index - min_available}"


def pod(clique: str, index: int) -> str:
    """Also the pod's hostname, which it keeps under a suffixed name."""
    return f"{clique}-{index}"


def claim(owner: str, index: int | None, reference: str) -> str:
    return f"{owner}-{'all' if index is None else index}-{reference}"
