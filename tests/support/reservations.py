"""The example's reservation service on loopback, with ways to make it fail."""

import sys
import threading
from contextlib import contextmanager
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/reservations"
sys.path.insert(0, str(EXAMPLE))

from reservation_backend import Reservations  # noqa: E402
from reservation_service import Handler, Service  # noqa: E402


class Hasty(Reservations):
    hook_seconds, report_seconds = 2.0, 0.2


class Unreliable(Handler):
    def parse_request(self):
        if not super().parse_request():
            return False
        self.server.requests.append((self.command, self.path.rpartition("/")[2]))
        if any(f"/{name}-" in self.path for name in self.server.hangs_for):
            self.server.closing.wait()
            return False
        if self.server.is_down:
            self.send_error(503)
        return not self.server.is_down


@contextmanager
def serving(slots):
    with Service(0, slots) as service:
        service.RequestHandlerClass = Unreliable
        service.requests, service.hangs_for, service.is_down = [], set(), False
        service.closing = threading.Event()
        service.handle_error = lambda *_: None  # A caller that timed out has hung up.
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            service.closing.set()
            service.shutdown()


def configuration(service):
    """For the section `backends`."""
    return {"reservations": {"options": {"url": f"http://127.0.0.1:{service.server_port}"}}}


def held(service):
    """Whether each PodGang that has a reservation has been granted it."""
    with service.lock:
        return {entry["podgang"]: entry["granted"] for entry in service.reservations.values()}
