"""Waiting for a cluster, and reading what it says."""

import time


def eventually(check, what, seconds=120):
    """Returns the first truthy result of `check`, which may also fail an assertion until then."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if last := check():
                return last
        except AssertionError as error:
            last = error
        assert time.monotonic() < deadline, f"{what}: not within {seconds} s; last saw {last!r}"
        time.sleep(0.25)


def throughout(check, what, seconds):
    """For what must not happen, where no event marks the end of the risk."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert check(), f"{what}: stopped holding"
        time.sleep(0.25)


def condition(obj, name):
    """The condition of that type, or an empty one."""
    conditions = (obj or {}).get("status", {}).get("conditions", [])
    return next((entry for entry in conditions if entry["type"] == name), {})


def is_true(obj, name):
    return condition(obj, name).get("status") == "True"


def is_ready(pod):
    return is_true(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]


def uids(objects):
    return {obj["metadata"]["name"]: obj["metadata"]["uid"] for obj in objects}
