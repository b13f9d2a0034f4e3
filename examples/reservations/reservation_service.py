"""Hands out a fixed number of slots, one a pod, to whole gangs in the order that they ask.

    python reservation_service.py PORT SLOTS

It keeps nothing on disk: the operator prepares again whatever it no longer reports.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Service(ThreadingHTTPServer):
    def __init__(self, port: int, slots: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.slots = slots
        self.reservations: dict[str, dict] = {}
        self.lock = threading.Lock()

    def grant(self) -> None:
        held = self.reservations.values()
        free = self.slots - sum(entry["pods"] for entry in held if entry["granted"])
        for entry in held:
            if not entry["granted"] and entry["pods"] <= free:
                entry["granted"] = True
                free -= entry["pods"]


class Handler(BaseHTTPRequestHandler):
    server: Service

    def do_GET(self) -> None:
        with self.server.lock:
            self.answer(list(self.server.reservations.values()))

    def do_PUT(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            entry = self.server.reservations.setdefault(self.path, {"granted": False})
            entry.update(asked)
            self.server.grant()
            self.answer(entry)

    def do_DELETE(self) -> None:
        with self.server.lock:
            self.server.reservations.pop(self.path, None)
            self.server.grant()
            self.answer({})

    def answer(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    Service(int(sys.argv[1]), int(sys.argv[2])).serve_forever()
