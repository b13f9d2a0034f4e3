"""Finds the sets of a migration, and forecasts each. It writes nothing."""

import asyncio
import re
from collections.abc import Sequence

from grove_backends.api import labels
from grove_backends.api.errors import NotFoundError
from grove_backends.api.types import Obj
from grove_backends.backends.core.registry import Registry
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.plan.settings import Settings
from grove_backends.reports.forecast import Forecaster
from grove_backends.reports.migration import Entry, State, assess, in_order
from grove_backends.reports.snapshot import NO_CRDS, SetSnapshot, name_of, observe

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_ON_BACKEND = re.compile(rf"\s*!?\s*{re.escape(labels.BACKEND)}(?![\w./-])")
_READ_TOGETHER = 16


class BadSelector(Exception):
    """The message is the API server's."""


async def survey(
    client: Client,
    namespace: str | None,
    selector: str | None,
    target: str,
    registry: Registry,
    settings: Settings,
    *,
    reset_gangs: bool,
) -> tuple[Forecaster, list[Entry]]:
    """The entries are in the order of their turns. A `namespace` of None is all."""
    selected = await _places(client, namespace, selector)
    lost = after_labelling(selector, target)
    places = selected | (await _places(client, namespace, lost) if lost else set())
    snapshots = await _observe_all(client, sorted(places))
    forecaster = await Forecaster.begin(
        client, snapshots, target, registry, settings, reset_gangs=reset_gangs
    )
    entries = []
    for snapshot in snapshots:
        chosen = (snapshot.namespace, snapshot.name) in selected
        move = await forecaster.forecast(client, snapshot, reset_gangs=reset_gangs and chosen)
        entry = Entry(snapshot, move, assess(snapshot, move), chosen)
        if chosen or entry.state in (State.MOVING, State.DEFERRED):
            entries.append(entry)
    return forecaster, in_order(entries)


def after_labelling(selector: str | None, target: str) -> str | None:
    """Selects the sets that `selector` may have lost by being switched, if it can lose any."""
    terms = _COMMA_OUTSIDE_BRACKETS.split(selector or "")
    others = [term for term in terms if not _ON_BACKEND.match(term)]
    return None if others == terms else ",".join([*others, f"{labels.BACKEND}={target}"])


async def is_selected(client: Client, snapshot: SetSnapshot, selector: str | None) -> bool:
    if not selector:
        return True
    named = f"metadata.name={snapshot.name}"
    return bool(
        await client.list(
            kinds.SET, snapshot.namespace, label_selector=selector, field_selector=named
        )
    )


async def _places(
    client: Client, namespace: str | None, selector: str | None
) -> set[tuple[str, str]]:
    pages = client.pages(kinds.SET, namespace, {"labelSelector": selector}, metadata_only=True)
    try:
        found: list[Obj] = [item async for page in pages for item in page["items"]]
    except ApiError as error:
        if error.status == 400 and selector:
            raise BadSelector(error.message) from None
        if error.status == 404:
            raise NotFoundError(NO_CRDS) from None
        raise
    return {(item["metadata"]["namespace"], name_of(item)) for item in found}


async def _observe_all(client: Client, places: Sequence[tuple[str, str]]) -> list[SetSnapshot]:
    async def unless_gone(place: tuple[str, str]) -> SetSnapshot | None:
        try:
            return await observe(client, *place)
        except NotFoundError:
            return None

    snapshots: list[SetSnapshot] = []
    for start in range(0, len(places), _READ_TOGETHER):
        batch = map(unless_gone, places[start : start + _READ_TOGETHER])
        snapshots += filter(None, await asyncio.gather(*batch))
    return snapshots
