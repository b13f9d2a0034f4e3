from typing import Any

import aiohttp

from grove_backends.backends import (
    Backend,
    Cluster,
    Gang,
    GangState,
    Options,
    Rendering,
    approximated,
)


class ReservationOptions(Options):
    url: str = "http://127.0.0.1:8750"


class Reservations(Backend):
    """kube-scheduler, behind a service that reserves a slot for each pod of a minimum."""

    name = "reservations"
    pod_affinity = True
    options: ReservationOptions = ReservationOptions()

    def render(self, gang: Gang, cluster: Cluster) -> Rendering:
        how = approximated("slots are reserved for the whole gang, and pods are bound one by one")
        return Rendering(verdicts={"allOrNothing": how, "roleMinimums": how})

    async def prepare_gang(self, gang: Gang) -> GangState:
        names = {"namespace": gang.namespace, "podgang": gang.podgang, "name": gang.name}
        return state_of(await self.ask("PUT", gang.name, {**names, "pods": gang.minimum}))

    async def release_gang(self, state: GangState) -> None:
        await self.ask("DELETE", state.name)

    async def report_gangs(self) -> list[GangState]:
        return [state_of(entry) for entry in await self.ask("GET", "")]

    async def ask(self, method: str, name: str, body: object = None) -> Any:
        url = f"{self.options.url}/reservations/{name}"
        async with aiohttp.request(method, url, json=body, raise_for_status=True) as reply:
            return await reply.json()


def state_of(entry: dict[str, Any]) -> GangState:
    why = "" if entry["granted"] else f"insufficient slots for {entry['pods']} pods"
    return GangState(entry["namespace"], entry["podgang"], entry["name"], entry["granted"], why)
