import errno
import os

import pytest

from instrument.storage import DiskFullError, StorageError, write_atomically, write_file


def test_write_file_encodes_utf8_and_creates_parents(tmp_path):
    path = tmp_path / "a" / "b" / "note.txt"
    write_file(path, "5 µm\n")
    assert path.read_bytes() == b"5 \xc2\xb5m\n"
    assert list(path.parent.iterdir()) == [path]


def test_write_file_replaces_only_with_overwrite(tmp_path):
    path = tmp_path / "cube.npz"
    write_file(path, b"first")
    with pytest.raises(StorageError, match="overwrite=True"):
        write_file(path, b"second")
    assert path.read_bytes() == b"first"
    write_file(path, b"second", overwrite=True)
    assert path.read_bytes() == b"second"


def test_full_disk_keeps_old_file_and_removes_temporary(tmp_path):
    path = tmp_path / "cube.npz"
    write_file(path, b"old")
    with (
        pytest.raises(DiskFullError, match="disk is full"),
        write_atomically(path, overwrite=True) as new,
    ):
        new.write_bytes(b"ha")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_content_is_synced_before_the_name_appears(tmp_path, monkeypatch):
    path, named_at_sync = tmp_path / "frame.npz", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: named_at_sync.append(path.exists()))
    write_file(path, b"counts")
    assert named_at_sync == ([False] if os.name == "nt" else [False, True])


def test_file_as_parent_raises_storage_error(tmp_path):
    write_file(tmp_path / "taken", b"")
    with pytest.raises(StorageError, match="Cannot write"):
        write_file(tmp_path / "taken" / "cube.npz", b"")
