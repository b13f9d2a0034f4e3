"""A bare client that lists collections all at once, decodes them and keeps nothing.

It is a program of its own with few imports, because its start-up is timed.
"""

import asyncio
import json
import sys
import time

import uvloop

from grove_backends.api.types import Obj
from grove_backends.kube.client import Client
from grove_backends.objects.kinds import Kind


async def _list_all(kubeconfig: str, collections: list[Obj]) -> Obj:
    async with await Client.connect(kubeconfig) as client:

        async def count(wanted: Obj) -> int:
            kind = Kind(wanted["group"], wanted["plural"], wanted["kind"], (wanted["version"],))
            selectors, brief = {"labelSelector": wanted["selector"]}, wanted["metadata_only"]
            pages = client.pages(kind, None, selectors, metadata_only=brief)
            return sum([len(page.pop("items")) async for page in pages])

        began = time.time()
        objects = sum(await asyncio.gather(*map(count, collections)))
        return {"began": began, "ended": time.time(), "objects": objects}


if __name__ == "__main__":
    print(json.dumps(uvloop.run(_list_all(sys.argv[1], json.loads(sys.argv[2])))))
