from grove_backends.plan.cliqueset.spelling import respelt
from tests.support.replicas import table


@table(
    "one, other, same",
    {
        "a-default-protocol": ({"ports": [{"protocol": "TCP"}]}, {"ports": [{}]}, True),
        "another-protocol": ({"ports": [{"protocol": "UDP"}]}, {"ports": [{}]}, False),
        "empty-resources": ({"resources": {"limits": {}}}, {}, True),
        "amounts": ({"limits": {"cpu": "1500m", "g": "1"}}, {"limits": {"cpu": 1.5, "g": 1}}, True),
        "other-amounts": ({"limits": {"cpu": "1"}}, {"limits": {"cpu": "2"}}, False),
        "a-size": ({"sizeLimit": "1024Mi"}, {"sizeLimit": "1Gi"}, True),
        "a-divisor": ({"resourceFieldRef": {"divisor": "0"}}, {"resourceFieldRef": {}}, True),
        "what-go-omits": ({"readOnly": False, "value": "", "args": []}, {}, True),
        "root": ({"runAsUser": 0}, {}, False),
        "no-token": ({"automountServiceAccountToken": False}, {}, False),
        "every-namespace": ({"namespaceSelector": {}}, {}, False),
        "no-storage-class": ({"storageClassName": ""}, {}, False),
        "an-empty-label": ({"nodeSelector": {"gpu": ""}}, {}, False),
        "an-empty-argument": ({"args": [""]}, {}, False),
        "text-that-is-a-number": ({"value": "1.0"}, {"value": "1"}, False),
    },
)
def test_only_what_means_the_same_is_spelt_the_same(one, other, same):
    assert (respelt(one) == respelt(other)) == same
