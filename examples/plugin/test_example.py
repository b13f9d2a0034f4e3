from grove_backends.testing.conformance import Conformance


class TestExample(Conformance):
    backend = "example"
