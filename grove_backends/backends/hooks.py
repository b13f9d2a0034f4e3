"""What a backend that acts knows of a gang in its scheduler's service."""

from dataclasses import dataclass

from grove_backends.backends.gang import Gang


@dataclass(frozen=True, slots=True)
class GangState:
    """The first three fields are the `Gang`'s. The service must keep them, to report them back."""

    namespace: str
    podgang: str
    name: str
    # Its minimum may run. No pod is created until then.
    ready: bool = True
    # Why it may not, for `explain`.
    message: str = ""

    @classmethod
    def of(cls, gang: Gang, *, ready: bool = True, message: str = "") -> "GangState":
        return cls(gang.namespace, gang.podgang, gang.name, ready, message)
