import re
from dataclasses import replace

from calibration import Calibration, store
from instrument.reports.calibration_report import render_calibration_report


def test_report_is_complete_self_contained_and_escaped():
    shipped = Calibration.load(store.get_shipped_path("crooked"))
    with_markup = replace(shipped, aperture=replace(shipped.aperture, serial="<script>1 & 2"))
    page = render_calibration_report(with_markup, simulated=True)
    assert "simulated bench" in page
    assert all(f"<h2>{step.title}</h2>" in page for step in shipped.steps)
    assert f"{shipped.wavelengths_nm[5]:.1f}" in page
    assert "&lt;script&gt;1 &amp; 2" in page
    sources = re.findall(r'(?:src|href)="(.{11})', page)
    assert set(sources) == {"data:image/"}
    assert len(sources) > len(shipped.steps)
