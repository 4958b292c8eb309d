import os
import stat
import uuid

import pytest

from instrument.locking import InUseError, acquire_machine_lock
from instrument.system import make_shared_directory


def test_machine_lock_is_independent_of_the_users_directories(tmp_path, monkeypatch):
    name = f"test-{uuid.uuid4().hex}"
    lock_path = make_shared_directory("cassi-instrument-locks") / f"{name}.lock"
    with acquire_machine_lock(name, "The rig"):
        for variable in ("INSTRUMENT_CONFIG", "HOME", "TMPDIR"):
            monkeypatch.setenv(variable, str(tmp_path))
        with (
            pytest.raises(InUseError, match=f"The rig is in use by process {os.getpid()} "),
            acquire_machine_lock(name, "The rig"),
        ):
            pass
        assert all(path.stat().st_mode & stat.S_IWOTH for path in (lock_path, lock_path.parent))
    lock_path.unlink(missing_ok=True)
