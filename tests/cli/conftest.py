import io
import sys
from types import SimpleNamespace

import pytest

from grove_backends.cli.main import main


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Calls the real entry point, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GROVE_BACKENDS_DEBUG", "1")

    def run(*arguments, stdin=""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "argv", ["grove-backends", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        if isinstance(code, str):
            code, err = 1, err + code
        return SimpleNamespace(code=code, out=out, err=err)

    return run
