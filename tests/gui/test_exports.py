import csv

import numpy as np
import pytest
from PIL import Image

from gui import dialogs
from instrument.formats.cubes.readers import read_cube
from instrument.recording import Recording
from tests.support.cli import run_cli
from tests.support.gui_actions import (
    answer_file_dialogs,
    export_file,
    pause_live_view,
    trigger_action,
    wait_for_view,
)


def test_live_cube_exports(launch_window, tmp_path, monkeypatch):
    window = launch_window()
    viewer = pause_live_view(window)
    viewer.inspector.edit_item("Region 1", name="_cost $5 $6")
    view = wait_for_view(viewer, lambda view: view.traces[0].owner.startswith("_"))
    cube = view.result.cubes[0]

    assert "leaf-frames" in export_file(window, monkeypatch, "Cube…", tmp_path / "leaf")
    saved = read_cube(tmp_path / "leaf.hdr")
    assert np.array_equal(saved.values, cube.values) and saved.provenance.simulated
    assert "leaf-frames" in saved.provenance.source
    assert run_cli("info", tmp_path / "leaf-frames", "--json").json["measurements"] == 1

    export_file(window, monkeypatch, "Curves as CSV…", tmp_path / "curves.csv")
    with (tmp_path / "curves.csv").open(encoding="utf-8-sig") as file:
        means = [float(line[1]) for line in list(csv.reader(file))[-28:]]
    assert means == pytest.approx(view.traces[0].curve.mean, rel=1e-6)

    for suffix in ("svg", "pdf", "png"):
        export_file(window, monkeypatch, "Figure…", tmp_path / f"figure.{suffix}")
    drawing = (tmp_path / "figure.svg").read_text("utf-8")
    assert all(
        f">{text}<" in drawing for text in ("_cost $5 $6", "95 % interval of the mean", "Simulated")
    )
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    with Image.open(tmp_path / "figure.png") as image:
        assert image.width == 2100

    # A name that reaches an existing file only by its suffix was never confirmed in the dialog.
    monkeypatch.setattr(dialogs, "confirm_action", lambda *_: False)
    answer_file_dialogs(monkeypatch, tmp_path / "leaf")
    trigger_action(window, "Cube…")
    assert "leaf-frames-2" in export_file(window, monkeypatch, "Cube…", tmp_path / "leaf.hdr")
    assert Recording(tmp_path / "leaf-frames").numbers == [1]
