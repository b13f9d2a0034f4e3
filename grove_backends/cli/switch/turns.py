"""Labels each set when its turn comes, and follows those that move."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from grove_backends.api.errors import NotFoundError
from grove_backends.client.switching import reset_gangs, set_label
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects.meta import is_deleted
from grove_backends.reports import migration
from grove_backends.reports.forecast import Forecaster
from grove_backends.reports.migration import Entry, Standing, State
from grove_backends.reports.progress import MoveTimer, move_counts, move_progress
from grove_backends.reports.selection import is_selected
from grove_backends.reports.snapshot import SetSnapshot, observations

# Looks are at least half a second apart.
_LOOKS_AT_A_TURN = 20
_UNSETTLED = "it keeps changing, or the operator has yet to take up its latest spec"


@dataclass
class Turns:
    client: Client
    forecaster: Forecaster
    selector: str | None
    reset_gangs: bool
    stall_after: int
    on_look: Callable[[Entry], None]
    _followed: dict[str, tuple[AsyncIterator[SetSnapshot], MoveTimer]] = field(default_factory=dict)

    async def run(self, entries: Sequence[Entry], limit: int) -> None:
        """Keeps `entries` current, so that they are the summary whenever it is interrupted."""
        for entry in entries:
            if entry.state is State.MOVING:
                await self._start(entry)
        while True:
            await asyncio.gather(*(self._follow(e) for e in entries if e.state is State.MOVING))
            # One start a round, so that each rests on a fresh look at the sets that move.
            if turn := migration.next_turn(entries, limit):
                await self._start(turn)
            elif not any(entry.state is State.MOVING for entry in entries):
                return

    async def _start(self, entry: Entry) -> None:
        looks = observations(self.client, entry.snapshot.namespace, entry.snapshot.name)
        with self._reporting(entry):
            for _ in range(_LOOKS_AT_A_TURN):
                if await self._try_to_start(entry, await anext(looks)):
                    break
            else:
                if entry.state is not State.MOVING:
                    entry.standing = Standing(State.CHANGED, _UNSETTLED)
        self._followed[entry.title] = looks, MoveTimer(self.stall_after, time.monotonic())

    async def _try_to_start(self, entry: Entry, snapshot: SetSnapshot) -> bool:
        """False if the set needs another look."""
        reset = self.reset_gangs and entry.selected
        move = await self.forecaster.forecast(self.client, snapshot, reset_gangs=reset)
        selected = await is_selected(self.client, snapshot, self.selector)
        standing = migration.reassess(entry, snapshot, move, selected=selected)
        if not standing.needs_label:
            entry.move, entry.standing = move, standing
            return True
        if not migration.is_observed(snapshot):
            return False
        # Ctrl-C may come before the answer, and the label may be set all the same.
        before, entry.standing = entry.standing, Standing(State.MOVING, "its label may be set")
        try:
            await set_label(self.client, snapshot, move["to"], if_unchanged=True)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            entry.standing = before
            return False
        entry.move, entry.applied = move, True
        await reset_gangs(self.client, snapshot, move)
        later = migration.deferral(snapshot, move)
        entry.standing = Standing(State.DEFERRED if later else State.MOVING, later)
        return True

    async def _follow(self, entry: Entry) -> None:
        looks, timer = self._followed[entry.title]
        with self._reporting(entry):
            snapshot, target = await anext(looks), entry.move["to"]
            if not migration.is_same_set(entry.snapshot, snapshot):
                entry.standing = migration.REPLACED
            elif is_deleted(snapshot.manifest):
                entry.standing = Standing(State.DELETED)
            else:
                progress = move_progress(snapshot, target, set(entry.staying))
                counts = move_counts(snapshot, target)
                ending = timer.ending(progress["state"], counts, time.monotonic())
                entry.progress = progress | {"state": ending or progress["state"]}
                if ending == "Done":
                    left = migration.remainder(entry.move, entry.staying)
                    entry.standing = Standing(State.MOVED, left)
                else:
                    entry.standing = Standing(State(ending or "Moving"), progress["message"])

    @contextmanager
    def _reporting(self, entry: Entry) -> Iterator[None]:
        """A failure ends one set's turn, and the others that move are still followed."""
        try:
            yield
        except NotFoundError:
            entry.standing = Standing(State.DELETED)
        except ApiError as error:
            entry.standing = Standing(State.FAILED, error.message)
        self.on_look(entry)
