import json
import logging
import sys

import pydantic
import pytest

from grove_backends.kube.client import ApiError
from grove_backends.operator.logs import JsonFormatter

SECRET = "hunter2"
POD = {"spec": {"containers": [{"env": [{"name": "TOKEN", "value": SECRET}]}]}}


def line(message, *arguments, exc_info=None, **extra):
    record = logging.LogRecord("test", logging.WARNING, "", 0, message, arguments, exc_info)
    vars(record).update(extra)
    return JsonFormatter().format(record)


def raised(error):
    try:
        raise error
    except BaseException:
        return sys.exc_info()


def validation_error():
    with pytest.raises(pydantic.ValidationError) as caught:
        pydantic.TypeAdapter(int).validate_python(SECRET)
    return caught.value


QUOTING = {
    "invalid-value": ApiError(
        422,
        "Invalid",
        f'Pod "a" is invalid: spec.containers[0].env[0].name: Invalid value: "{SECRET}": no',
    ),
    "update-diff": ApiError(
        422, "Invalid", f'Pod "a" is invalid: spec: Forbidden: may not change\n- "{SECRET}"'
    ),
    "foreign-webhook": ApiError(400, "", f'admission webhook "x" denied: {SECRET} is plain text'),
    "foreign-policy": ApiError(403, "Forbidden", f'pods "a" is forbidden: {SECRET} is plain text'),
    "broken-webhook": ApiError(500, "InternalError", f"failed calling webhook: {SECRET}"),
    "our-own-bug": TypeError(f"cannot hash {POD}"),
    "pydantic": validation_error(),
}


@pytest.mark.parametrize("error", QUOTING.values(), ids=QUOTING)
def test_an_error_never_brings_the_environment_into_the_log(error):
    assert SECRET in str(error)
    for text in (
        line(error),
        line("failed: %s", error),
        line("failed: %r", error),
        line("failed", cause=error),
        line("failed", exc_info=raised(error)),
        line("failed", exc_info=raised(ExceptionGroup("tasks", [error]))),
    ):
        assert SECRET not in text
        assert "withheld" in text


@pytest.mark.parametrize("pod", [POD, json.dumps(POD), json.dumps(json.dumps(POD))])
def test_a_pod_logged_by_mistake_loses_its_environment(pod):
    assert SECRET not in line(f"about {pod}")
    assert SECRET not in line("about %s and %s", pod, "more")
    assert SECRET not in line("about %s", pod)


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        (QUOTING["invalid-value"], "422 Invalid: spec.containers[0].env[0].name: Invalid value"),
        (ApiError(0, "NoAnswer", "no answer from the server"), "no answer from the server"),
        (
            ApiError(403, "Forbidden", 'User "u" cannot list resource "pods" in API group ""'),
            'cannot list resource "pods"',
        ),
    ],
)
def test_what_helps_to_mend_a_fault_is_kept(error, kept):
    assert kept in json.loads(line("failed: %s", error))["message"]


def test_a_record_is_one_line_of_json_whatever_it_holds():
    text = line('%d "sets"\n%s', 3, "\ud800", exc_info=raised(KeyError("k")), set="ns/llm")
    record = json.loads(text)
    assert "\n" not in text
    assert record["message"] == '3 "sets"\n?'
    assert (record["level"], record["set"], record["error"]) == (
        "warning",
        "ns/llm",
        "KeyError: 'k'",
    )
    assert record["traceback"][-1].endswith(" raised")
