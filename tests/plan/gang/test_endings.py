import pytest

from grove_backends.plan.gang.endings import Exit, crashes_of, ending_of

SIDECAR = {"initContainers": [{"name": "log", "restartPolicy": "Always"}]}


def container(restarts=0, now=None, last=None, name="main"):
    """`now` and `last` are exit codes. `now` may also be "waiting", or None if it runs."""
    state = {"waiting": {}} if now == "waiting" else {"running": {}}
    if isinstance(now, int):
        state = {"terminated": {"exitCode": now}}
    before = {} if last is None else {"terminated": {"exitCode": last}}
    return {"name": name, "restartCount": restarts, "state": state, "lastState": before}


@pytest.mark.parametrize(
    ("policy", "status", "expected"),
    [
        ("OnFailure", container(), None),
        ("OnFailure", container(now="waiting"), None),
        ("OnFailure", container(now=0), None),
        ("OnFailure", container(now=3), (1, 3)),
        ("OnFailure", container(1, last=3), (1, 3)),
        ("OnFailure", container(1, now=4, last=3), (2, 4)),
        ("OnFailure", container(1, now="waiting", last=4), (2, 4)),
        ("OnFailure", container(2, now=0, last=4), (2, 4)),
        ("Never", container(now=3), None),
    ],
)
def test_a_crash_counts_once_from_its_exit_to_its_restart(policy, status, expected):
    found = crashes_of({"restartPolicy": policy}, {"containerStatuses": [status]})

    assert (found and (found.restarts, found.last.code)) == expected


def test_a_sidecar_neither_crashes_a_pod_nor_explains_its_failure():
    status = {
        "initContainerStatuses": [container(5, now=143, name="log")],
        "containerStatuses": [container(now=1)],
    }

    assert crashes_of({**SIDECAR, "restartPolicy": "Never"}, status) is None
    assert ending_of(SIDECAR, status, {}, deleted=False).exits == (Exit("main", 1),)
    assert ending_of(SIDECAR, status, {}, deleted=True).exits == ()
