"""One JSON object a line, never holding a pod's environment.

We log no object, but errors quote them: the API server repeats invalid values, and other people's
admission policies repeat whatever they like. So pass an error as a logging argument, not as text.
"""

import logging
import re
import sys
import traceback
from datetime import UTC, datetime

import orjson

from grove_backends.kube.client import ApiError

_WITHHELD = "[withheld: it may quote a pod's environment]"
# Answers with these codes are about the request, never about its body.
_NEVER_QUOTE = {0, 401, 404, 409, 410, 429, 503, 504}
_RBAC_DENIAL = re.compile(r'User "[^"]*" cannot \w+ resource "[^"]*" in API group "[^"]*".*')
_FIELD_FAULT = re.compile(
    r"(?:: \[?|, )((?:spec|metadata|status)[\w.\[\]]*: "
    r"(?:Invalid value|Required value|Unsupported value|Duplicate value|Forbidden|Too long))"
)
_QUOTES_ENVIRONMENT = re.compile(
    r"""(\.env\b|["']env\\?["']|\bEnv(Var)?\b|\benv:|input_value=).*""", re.DOTALL
)
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    # Libraries stay at warning, because their debug lines hold whole requests.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("grove_backends").setLevel(level.upper())
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # It would print the arguments of a bad call as they are.


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = str(_safe(record.msg))
        if isinstance(record.args, tuple) and record.args:
            message = str(record.msg) % tuple(_safe(argument) for argument in record.args)
        elif record.args:
            message = _scrub(record.getMessage())
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        line |= {key: _safe(value) for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info and (error := record.exc_info[1]):
            line["error"] = describe(error)
            line["traceback"] = _frames(error)
        return orjson.dumps(line).decode()


def describe(error: BaseException) -> str:
    """As much of an error as is safe to log."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(inner) for inner in error.exceptions)
    if not isinstance(error, ApiError):
        return f"{type(error).__name__}: {_scrub(str(error))}"
    if error.status in _NEVER_QUOTE:
        detail = _scrub(error.message)
    elif error.status == 403 and (denial := _RBAC_DENIAL.search(error.message)):
        detail = _scrub(denial[0])
    else:
        detail = " ".join([*_FIELD_FAULT.findall(error.message), _WITHHELD])
    return f"{error.status} {error.reason}: {detail}"


def _safe(value: object) -> object:
    if isinstance(value, BaseException):
        return describe(value)
    return value if value is None or isinstance(value, int | float) else _scrub(str(value))


def _scrub(text: str) -> str:
    return _QUOTES_ENVIRONMENT.sub(_WITHHELD, text).encode(errors="replace").decode()


def _frames(error: BaseException) -> list[str]:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return [f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)]
