"""The examples in the README, the manual and the public docstrings all run."""

import doctest
import re
from pathlib import Path

import pytest

import mixtura as mx

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_has_working_examples_and_links(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for example in EXAMPLE.findall(text):
        exec(compile(example, page.name, "exec"), namespace)
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", re.sub(r"`[^`]*`", "", text))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("name", mx.__all__)
def test_public_name_is_documented_and_its_examples_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value, runner = getattr(mx, name), doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert value.__doc__
    for example in doctest.DocTestFinder().find(value, name):
        assert runner.run(example).failed == 0


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^   (\w+)$", text, re.MULTILINE)) == set(mx.__all__) - {"__version__"}


def test_the_citation_names_this_version():
    assert f"\nversion: {mx.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
