"""Programs that follow the manual of the first release keep working."""

import json
from pathlib import Path

from tests.support.calibrating import use_virtual_time
from tests.support.manual import find_unknown_options, run_page

FIXTURES = Path(__file__).parent / "fixtures"


def shorten_series(arguments):
    """Override the length of a timed series. The last value of an option applies."""
    return [*arguments, "--count", "2", "--interval", "0"] if "--count" in arguments else arguments


def test_examples_of_first_release_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with use_virtual_time():
        run_page(FIXTURES / "first-release-examples.md", shorten_series)


def test_options_of_first_release_exist():
    options = json.loads((FIXTURES / "first-release-options.json").read_text(encoding="utf-8"))
    missing = {name: find_unknown_options([name, *options[name].split()]) for name in options}
    assert len(missing) == 15 and not any(missing.values()), missing
