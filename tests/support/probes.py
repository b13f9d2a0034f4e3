"""Reads what an operator says about itself: its HTTP port and its log."""

import json
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(port, path):
    """The status and the text. The status is 0 while nothing listens."""
    try:
        with _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


def metric(port, name, **labels):
    """The sum of the samples that have those labels."""
    status, text = fetch(port, "/metrics")
    assert status == 200, text
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"grove_backends_{name}" and labels.items() <= sample.labels.items()
    )


def said(operator, message):
    lines = (line for line in operator.log().splitlines(keepends=True) if line.endswith("}\n"))
    return any(json.loads(line)["message"] == message for line in lines)
