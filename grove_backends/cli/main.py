"""The entry points."""

import io
import os
import sys

from grove_backends.api.errors import GroveError
from grove_backends.api.problems import plain
from grove_backends.cli.application import application
from grove_backends.cli.errors import Failure


def plugin() -> None:
    """The program `kubectl-grove`."""
    main("kubectl grove")


def main(name: str = "grove-backends") -> None:
    # Manifests are UTF-8 whatever the locale says.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        application(sys.argv[1:])(prog_name=name)
    except KeyboardInterrupt:
        sys.exit(130)
    except Failure as failure:
        sys.exit(f"error: {failure}")
    except GroveError as error:
        sys.exit(f"error: {plain('; '.join(str(error).splitlines()))}")
    except Exception as error:
        if os.environ.get("GROVE_BACKENDS_DEBUG"):
            raise
        sys.exit(f"error: {type(error).__name__}: {error} (GROVE_BACKENDS_DEBUG=1 shows where)")
