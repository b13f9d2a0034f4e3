"""Which mutating webhooks are called for a new pod in the survey's namespace."""

from grove_backends.api.types import Obj
from grove_backends.doctor.documents import dig, entries, words
from grove_backends.doctor.survey import WEBHOOKS, Survey
from grove_backends.objects import kinds
from grove_backends.objects.meta import labels_of


def pod_webhooks(survey: Survey) -> list[str]:
    """Their configurations' names. A selector that cannot be evaluated counts as a match."""
    namespace = survey.named(kinds.NAMESPACE, survey.namespace)
    return [
        configuration["metadata"]["name"]
        for configuration in survey.all(WEBHOOKS)
        if any(
            any(map(_covers_pods, entries(hook, "rules")))
            and (not namespace or _selects(hook.get("namespaceSelector"), labels_of(namespace)))
            for hook in entries(configuration, "webhooks")
        )
    ]


def _covers_pods(rule: Obj) -> bool:
    wanted = {"operations": {"CREATE"}, "apiGroups": {""}, "resources": {"pods", "*/*"}}
    return all((values | {"*"}) & set(words(rule, key)) for key, values in wanted.items())


def _selects(selector: object, labels: dict[str, str]) -> bool:
    for test in entries(selector, "matchExpressions"):
        by_value = test["operator"] in ("In", "NotIn")
        met = labels.get(test["key"]) in test["values"] if by_value else test["key"] in labels
        if met != (test["operator"] in ("In", "Exists")):
            return False
    return bool((dig(selector, "matchLabels") or {}).items() <= labels.items())
