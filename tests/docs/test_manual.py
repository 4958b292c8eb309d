"""Every command and example of the manual runs as written, and every link has a target."""

import re
import runpy
from pathlib import Path

import pytest

from tests.support.calibrating import use_virtual_time
from tests.support.manual import find_unknown_options, run_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def read_prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@for_each_page
def test_code_blocks_run_in_an_empty_directory(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with use_virtual_time():
        run_page(page)


@for_each_page
def test_inline_commands_use_existing_options(page):
    commands = re.findall(r"`instrument ([a-z-][^`]*)`", read_prose(page))
    assert not [command for command in commands if find_unknown_options(command.split())]


@for_each_page
def test_relative_links_have_targets(page):
    broken_links = []
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]*))?\)", read_prose(page)):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{name}#{anchor}")
    assert not broken_links


def test_api_reference_is_current():
    expected = runpy.run_path(str(ROOT / "docs/generate_api.py"))["format_reference"]()
    actual = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert actual == expected, "run: python docs/generate_api.py"


@pytest.mark.parametrize(
    ("block", "expected_message"),
    [
        ("```\ninstrument info absent\n```", "absent"),
        ("<!-- not run: a device -->\n```sh\ninstrument capture --shot 2\n```", "unknown.*--shot"),
        ("```sh\npip install .\n```", "mark `pip install .` as not run"),
        ("```python\nassert 1 == 2, 'wrong'\n```", "wrong"),
    ],
)
def test_runner_detects_broken_block(tmp_path, monkeypatch, block, expected_message):
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.md"
    page.write_text(f"# Title\n\n{block}\n", encoding="utf-8")
    with pytest.raises(AssertionError, match=expected_message):
        run_page(page)
