"""The command that writes docs/benchmarks.md. The measurements themselves are not run."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = "Before\n\n<!-- a -->\n\nold a\n\n<!-- end -->\n\nAmid\n\n<!-- b -->\nold b\n<!-- end -->\n"


@pytest.fixture
def command(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.__main__")


@pytest.fixture
def run(command, monkeypatch, tmp_path):
    """Runs the command on a page of two sections, whose scripts are given, and returns the page."""
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / "__init__.py").touch()
    sections = {"a": "a", "b": "b"}
    for name, value in {"ROOT": tmp_path, "PAGE": page, "SECTIONS": sections}.items():
        monkeypatch.setattr(command, name, value)

    def run(*arguments, **scripts):
        for name, script in scripts.items():
            (tmp_path / "benchmarks" / f"{name}.py").write_text(script)
        monkeypatch.setattr("sys.argv", ["benchmarks", *arguments])
        command.main()
        return page.read_text()

    return run


def test_the_page_has_each_section_once_and_its_script_exists(command):
    markers = re.findall(r"<!-- (\S+) -->", command.PAGE.read_text(encoding="utf-8"))
    assert sorted(markers[::2]) == sorted(command.SECTIONS)
    assert set(markers[1::2]) == {"end"}
    for words in command.SECTIONS.values():
        assert (ROOT / "benchmarks" / f"{words.split()[0].replace('.', '/')}.py").exists()


def test_a_section_rewrites_only_its_own_part_and_a_trial_nothing(run):
    assert run("a", "--trial", a=r"print(r'| new \1 |')") == PAGE
    text = run("a")
    assert text.startswith("Before\n\n<!-- a -->\n\n| new \\1 |\n")
    assert text.endswith(PAGE[PAGE.index("<!-- end") :])
    assert "old a" not in text


def test_a_failure_says_why_once_and_loses_nothing(run, tmp_path):
    for _ in range(2):
        with pytest.raises(SystemExit, match=r"not measured: a$"):
            run("all", a="print('half'); open('/secret/place/set5')", b="print('new b')")
    text = (tmp_path / "page.md").read_text()
    assert text.count("No such file or directory: 'set5'") == 1
    assert ["old a" in text, "new b" in text, "half" in text] == [True, True, False]
    assert "Not measured" not in run("a", a="print('new a')")
