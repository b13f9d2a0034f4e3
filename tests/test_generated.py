import pytest

from tools.generate import ROOT, generated_files

FILES = generated_files()


@pytest.mark.parametrize("name", FILES)
def test_generated_file_is_current(name):
    assert (ROOT / name).read_text(encoding="utf-8") == FILES[name], "run `make generate`"


def test_crds_holds_nothing_else():
    assert {f"crds/{file.name}" for file in (ROOT / "crds").iterdir()} <= set(FILES)
