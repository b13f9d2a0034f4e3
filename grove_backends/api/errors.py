"""What the client raises. The commands print the same errors as one line."""

from grove_backends.api.problems import Problem

_MOST_SHOWN = 5


class GroveError(Exception):
    """`field`, `cause` and `remedy` are those of the first of its `problems`.

    `field` is a path in the set, such as `spec.replicas`, or empty if no field is to blame.
    """

    def __init__(self, first: Problem, *others: Problem) -> None:
        Exception.__init__(self, first, *others)
        self.problems = (first, *others)
        self.field, self.cause, self.remedy = first.field, first.cause, first.remedy

    def __str__(self) -> str:
        more = (
            [f"and {len(self.problems) - _MOST_SHOWN} more"] if self.problems[_MOST_SHOWN:] else []
        )
        return "\n".join([*map(str, self.problems[:_MOST_SHOWN]), *more])


class InvalidError(GroveError, ValueError):
    """The set, or a change to it, is refused. Nothing was changed."""


class NotFoundError(GroveError):
    """There is no such set, or it was deleted meanwhile."""


class ExistsError(GroveError):
    """A set of that name is there already."""


class FailedError(GroveError):
    """The job has failed, or the set will not become Ready unless someone acts."""


class TimedOutError(GroveError):
    """The wait is over, and the set goes on."""


class ClusterError(GroveError):
    """The cluster cannot be reached, or has refused a request."""
