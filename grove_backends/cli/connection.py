"""Connects a command to the cluster."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import typer

from grove_backends.client.connection import restating
from grove_backends.kube.client import Client

SetName = Annotated[str, typer.Argument(metavar="NAME", help="The PodCliqueSet.")]


@asynccontextmanager
async def connected(kubeconfig: str | None, context: str | None) -> AsyncIterator[Client]:
    with restating("--kubeconfig", "--context"):
        async with await Client.connect(kubeconfig, context) as client:
            yield client
