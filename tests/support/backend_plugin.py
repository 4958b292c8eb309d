"""Installs the example backend plug-in into a temporary directory."""

import os
import shutil
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from recon import BACKENDS

SOURCE_DIRECTORY = Path(__file__).with_name("toy_backend")


@contextmanager
def install_toy_backend(site_directory, extra_entry_points=None):
    """Lay out the plug-in as an installer does, for this process and its child processes."""
    project = tomllib.loads((SOURCE_DIRECTORY / "pyproject.toml").read_text("utf-8"))["project"]
    entry_points = project["entry-points"]["recon.backends"] | (extra_entry_points or {})
    metadata_directory = site_directory / "cassi_toy_backend-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: cassi-toy-backend\nVersion: 1.0\n", "utf-8")
    lines = ["[recon.backends]", *(f"{name} = {value}" for name, value in entry_points.items())]
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines), "utf-8")
    shutil.copy(SOURCE_DIRECTORY / "cassi_toy_backend.py", site_directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site_directory)
        patch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)
        BACKENDS.clear_cache()
        try:
            yield
        finally:
            BACKENDS.clear_cache()
