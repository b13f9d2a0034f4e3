"""Follows a set until it is Ready or, if it is a job, until it ends."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass

from grove_backends.api.errors import FailedError, NotFoundError
from grove_backends.api.problems import Problem, plain
from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.objects import kinds
from grove_backends.objects.conditions import find
from grove_backends.objects.meta import is_deleted, status_of
from grove_backends.reports.rollout import rollout_progress
from grove_backends.reports.snapshot import name_of, observations, polled, read_set

_WATCH_SECONDS = 240


@dataclass(frozen=True)
class Progress:
    """`state` is a job's Pending, Running, Suspended, Complete or Failed. For a service it is
    Pending, Progressing, Paused, Ready, Suspended or Stalled. `message` says what is awaited."""

    name: str
    state: str
    replicas: int
    available_replicas: int
    attempt: int | None
    message: str

    def __str__(self) -> str:
        available = f"{self.available_replicas} of {self.replicas} replicas available"
        figure = available if self.attempt is None else f"attempt {self.attempt}"
        why = f": {self.message}" if self.message else ""
        return plain(f"{self.name} is {self.state}, {figure}{why}")


async def rollout(client: Client, namespace: str, name: str) -> AsyncIterator[Obj]:
    """What `rollout status` prints. The last has the state Deleted."""
    uid, progress = None, {}
    try:
        async for snapshot in observations(client, namespace, name):
            uid = uid or snapshot.manifest["metadata"]["uid"]
            if snapshot.manifest["metadata"]["uid"] != uid:
                break
            progress = rollout_progress(snapshot)
            yield progress
    except NotFoundError:
        if uid is None:
            raise
    yield progress | {"state": "Deleted", "message": ""}


async def to_the_end(
    client: Client, namespace: str, name: str
) -> AsyncGenerator[tuple[Progress, Obj | None], None]:
    """Each progress, and with the last one the set. Raises if there will be no such end."""
    first = await read_set(client, namespace, name)
    if first["spec"].get("runPolicy") is not None:
        async with aclosing(_versions(client, first)) as versions:
            async for owner in versions:
                progress = _of_job(owner)
                yield progress, owner if progress.state == "Complete" else None
                if progress.state in ("Failed", "Stalled"):
                    raise _failure(progress, namespace)
    else:
        async for found in rollout(client, namespace, name):
            if (state := found["state"]) == "Deleted":
                break
            live = await read_set(client, namespace, name) if state == "Ready" else None
            state = "Suspended" if live and live["spec"].get("suspend") else state
            figures = found["replicas"], found["availableReplicas"], None
            yield (progress := Progress(name, state, *figures, found["message"])), live
            if state == "Stalled":
                raise _failure(progress, namespace)
    raise NotFoundError(Problem("", f"{name} has been deleted", "submit it again"))


async def _versions(client: Client, first: Obj) -> AsyncGenerator[Obj, None]:
    """Watched and not polled, since a job's ttlSecondsAfterFinished may be 0."""
    namespace, name, uid = (first["metadata"][key] for key in ("namespace", "name", "uid"))
    selectors = {"fieldSelector": f"metadata.name={name}"}

    async def read() -> Obj:
        return await client.request("GET", kinds.SET.path(namespace), params=selectors)

    async for page in polled(read):
        if not (page["items"] and page["items"][0]["metadata"]["uid"] == uid):
            return
        yield page["items"][0]
        since = int(page["metadata"]["resourceVersion"])
        watch = client.watch(kinds.SET, namespace, selectors, since=since, seconds=_WATCH_SECONDS)
        # Whatever ends the watch, the next read finds out whether it lasts.
        with suppress(ApiError):
            async with aclosing(watch):
                async for event in (event async for batch in watch for event in batch):
                    if event["type"] in ("MODIFIED", "DELETED"):
                        yield event["object"]
                        if event["type"] == "DELETED" or is_deleted(event["object"]):
                            return


def _of_job(owner: Obj) -> Progress:
    status = status_of(owner)
    job, stalled = status.get("job", {}), find(owner, "Stalled")
    state, message = job.get("state", "Pending"), status.get("waiting", {}).get("message", "")
    current = status.get("observedGeneration") == owner["metadata"]["generation"]
    if state == "Failed":
        message = find(owner, "Failed").get("message", "")
    elif state == "Complete":
        message = ""
    # A job whose edit is refused runs on, so only one that has not begun is given up.
    elif current and state == "Pending" and stalled.get("status") == "True":
        state, message = "Stalled", stalled.get("message", "")
    elif not owner["spec"].get("replicas"):
        message = "spec.replicas is 0, so it never starts; scale it to 1"
    elif not job:
        message = message or "the operator has yet to take it up"
    elif not message and (failure := job.get("lastFailure")):
        message = f"retried because {failure}"
    figures = owner["spec"].get("replicas", 0), status.get("availableReplicas", 0)
    return Progress(name_of(owner), state, *figures, job.get("attempt", 1), message)


def _failure(progress: Progress, namespace: str) -> FailedError:
    verb = "has failed" if progress.state == "Failed" else "has stalled"
    remedy = f"see its logs, and: grove-backends explain {progress.name} -n {namespace}"
    return FailedError(Problem("", f"{progress.name} {verb}: {progress.message}", remedy))
