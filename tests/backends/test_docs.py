from pathlib import Path

import pytest

from tests.support.gangs import BUILT_IN, built_in

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "example",
    ["plugin/example_backend.py", "plugin/test_example.py", "template-backend/coscheduling.yaml"],
)
def test_the_guide_shows_the_tested_examples(example):
    code = (ROOT / "examples" / example).read_text()
    assert f"\n{code}```" in (ROOT / "docs/writing-a-backend.md").read_text()


def test_the_example_is_under_40_lines():
    assert len((ROOT / "examples/plugin/example_backend.py").read_text().splitlines()) < 40


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_backends_page_names_its_scheduler_keys_and_options(name):
    backend, page = built_in().get(name), (ROOT / f"docs/backends/{name}.md").read_text()
    options = backend.options.model_dump(by_alias=True)
    words = (*backend.scheduler_names, *backend.queue_keys, *options)
    assert [word for word in words if f"{word}`" not in page] == []
