"""Sends one write, and says what came of it. Replies go into the cache at once."""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import orjson

from grove_backends.api.types import Obj
from grove_backends.kube.client import ApiError, Client
from grove_backends.kube.informer import Informer
from grove_backends.objects import kinds, quota
from grove_backends.objects.diff import differing_fields
from grove_backends.objects.encoding import as_go_encodes
from grove_backends.objects.kinds import Kind
from grove_backends.objects.meta import is_deleted, labels_of
from grove_backends.objects.writes import Event, Write
from grove_backends.operator.cache import Cache
from grove_backends.operator.history import Repeats
from grove_backends.operator.keys import Key
from grove_backends.operator.reader import Reader
from grove_backends.plan.gang.observed import Waiting

log = logging.getLogger(__name__)

# A write's kind, its name, and whether it is to the status.
WriteId = tuple[str, str, bool]

_TRANSIENT_STATUSES = (0, 401, 408, 429)
_FIELDS_NAMED = 5
_UNKNOWN_FIELD = re.compile(r'unknown field "([^"]+)"')
_STOP_IT = "look for an admission policy, a controller or an outdated CRD that does this"


def write_id(write: Write) -> WriteId:
    return (*write.target, write.verb == "status")


class Writer:
    """Serves one pass."""

    def __init__(
        self,
        client: Client,
        cache: Cache,
        key: Key,
        reader: Reader,
        repeats: Repeats,
        announce: Callable[[Event], Awaitable[None]],
    ) -> None:
        self._client, self._cache, self._key = client, cache, key
        self._reader, self._repeats, self._announce = reader, repeats, announce
        self.refusals: dict[tuple[str, str], Waiting] = {}
        # Not tried again in this pass.
        self.failed: set[WriteId] = set()
        # What the pod of each dry run that passed would take of the quotas, as far as it tells.
        self.passed_dry_runs: dict[str, quota.Usage] = {}

    async def send(self, write: Write) -> bool:
        """Returns False if the write failed because the cache was stale."""
        try:
            await self._request(write)
        except ApiError as error:
            return await self._recover(write, error)
        earlier = self.refusals.get(write.target)
        if earlier and earlier.reason == "NameConflict":
            del self.refusals[write.target]  # it has been adopted
        for event in write.events:
            await self._announce(event)
        return True

    async def report_undone(self, write: Write) -> bool:
        """Says which fields of a write that is backing off do not stay as written."""
        what = f"{write.kind.kind} {write.name}"
        message = f"{what} does not stay as it is created"
        if write.verb != "create":
            stored = await self._reader.refresh(write.kind, write.name)
            fields = [f for f in differing_fields(write.body, stored) if "resourceVersion" not in f]
            more = " and more" * (len(fields) > _FIELDS_NAMED)
            message = f"{what} does not keep our {', '.join(fields[:_FIELDS_NAMED])}{more}"
            if not (stored and fields):
                return False
        log.warning("backing off: %s", message, extra={"namespace": write.namespace})
        self.refusals[write.target] = Waiting("WriteUndone", message, _STOP_IT)
        return True

    async def _request(self, write: Write) -> None:
        if (informer := self._cache.informer(write.kind)) is None:
            raise ApiError(404, "NotFound", f"the cluster no longer serves {write.kind}")
        client, kind, body = self._client, informer.kind, write.body
        sent_at, ignored = time.monotonic(), False
        reply: Obj | None
        if write.verb == "dry-run":
            self.passed_dry_runs[write.name] = await self._dry_run(write, kind)
            return
        if write.verb == "create":
            if write.kind is kinds.REVISION:
                body = {**body, "data": orjson.Fragment(as_go_encodes(body["data"]))}
            reply = await self._create(write, kind, body)
        elif write.verb == "delete":
            version = body.get("resourceVersion")
            reply = await client.delete(
                kind, write.namespace, write.name, uid=body["uid"], resource_version=version
            )
        else:
            reply = await self._patch(write, informer)
            version = body["metadata"].get("resourceVersion")
            ignored = reply["metadata"]["resourceVersion"] == version
        self._repeats.record(write, time.monotonic(), ignored=ignored)
        with self._cache.quiet(self._key):
            if reply is None:
                informer.forget(write.namespace, write.name, body["uid"])
            elif ignored:
                informer.correct(reply)
            else:
                informer.record(reply)
        self._reader.note(write.place, reply, sent_at)
        if write.verb == "create":
            # Admission may have changed the labels by which it is found.
            self._reader.look_beyond_labels(write.place, reply)

    async def _patch(self, write: Write, informer: Informer[Any]) -> Obj:
        patch = partial(self._client.patch, informer.kind, write.namespace, write.name, write.body)
        if write.verb != "status":
            return await patch()
        with self._cache.writing_status(self._key, informer, write.name) as written:
            reply = await patch(subresource="status")
            written.append(reply["metadata"]["resourceVersion"])
        return reply

    async def _create(self, write: Write, kind: Kind, body: Obj) -> Obj:
        dry_run = write.verb == "dry-run"
        try:
            return await self._client.create(kind, body, dry_run=dry_run, strict=write.strict)
        except ApiError as error:
            unknown = set(_UNKNOWN_FIELD.findall(error.message))
            if not unknown or not unknown <= {f"spec.{name}" for name in write.marks}:
                raise
        return await self._client.create(kind, body, dry_run=dry_run)

    async def _dry_run(self, write: Write, kind: Kind) -> quota.Usage:
        is_pod = write.kind is kinds.POD
        try:
            admitted = await self._create(write, kind, write.body)
        except ApiError as error:
            # The pod to be replaced still holds the name, and its share of any quota.
            if error.reason == "AlreadyExists" or (is_pod and quota.is_over_quota(error.message)):
                return quota.refused_usage(error.message)
            raise
        quotas = self._cache.quotas.of(write.namespace)
        return quota.usage_of(admitted["spec"], quotas) if is_pod else {}

    async def _recover(self, write: Write, error: ApiError) -> bool:
        creates = write.verb in ("create", "dry-run")
        stale = error.status == 409 or (error.status == 404 and not creates)
        if stale and write.verb == "dry-run":
            return False
        if stale and self._cache.informer(write.kind):
            stored = await self._reader.refresh(write.kind, write.name)
            if write.verb == "create" and stored:
                await self._settle_name(write, stored)
            return False
        if error.status in _TRANSIENT_STATUSES or (
            error.status >= 500 and "webhook" not in error.message
        ):
            log.warning("cannot %s %s %s: %s", write.verb, *write.target, error)
            self.failed.add(write_id(write))
        elif write.kind is kinds.POD and creates:
            self._fail(write, "PodRefused", error.message)
        else:
            self._fail(write, "WriteRefused", error.message)
        return True

    async def _settle_name(self, write: Write, stored: Obj) -> None:
        """Handles a create whose name is taken: by our object, a terminating one, or another's."""
        (owner,) = write.body["metadata"]["ownerReferences"]
        holders = stored["metadata"].get("ownerReferences") or ()
        if any(holder["uid"] == owner["uid"] for holder in holders) and not is_deleted(stored):
            self._repeats.record(write, time.monotonic())
            if write.kind is not kinds.POD:  # The next plan sees a pod, and repairs its labels.
                await self._restore_index_labels(write, stored)
        elif is_deleted(stored) or any(
            (holder["kind"], holder["name"]) == (owner["kind"], owner["name"]) for holder in holders
        ):
            self.failed.add(write_id(write))  # the garbage collector is about to free it
        else:
            self.failed.add(write_id(write))
            message = "{} {} exists and is not ours; delete it, or rename the set"
            self.refusals[write.target] = Waiting("NameConflict", message.format(*write.target))

    async def _restore_index_labels(self, create: Write, stored: Obj) -> None:
        self._reader.look_beyond_labels(create.place, stored)
        wanted, have = labels_of(create.body), labels_of(stored)
        if lost := {
            k: v for k, v in wanted.items() if k in kinds.INDEX_LABELS and have.get(k) != v
        }:
            patch = {"metadata": {"uid": stored["metadata"]["uid"], "labels": lost}}
            await self.send(Write("patch", create.kind, create.namespace, create.name, patch))

    def _fail(self, write: Write, reason: str, detail: str) -> None:
        if write.target not in self.refusals:
            log.warning("the API server refuses to %s %s %s", write.verb, *write.target)
        self.failed.add(write_id(write))
        message = f"the API server refuses to {write.verb} {write.kind.kind} {write.name}"
        if write.verb == "dry-run":
            what = f"{write.kind.kind} {write.body['metadata']['name']}"
            message = f"the API server would refuse the new {what}; any running pods are kept"
        self.refusals[write.target] = Waiting(reason, message, detail)
