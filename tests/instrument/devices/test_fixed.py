import pytest

from instrument.devices.contract import ApertureContract
from instrument.devices.fixed import FixedMask, FixedSettings, require_shot_count
from instrument.errors import InstrumentError


@pytest.fixture
def aperture():
    return FixedMask(FixedSettings(label="chrome 7"))


class TestFixedMaskContract:
    """The rest of the contract is about showing patterns."""

    test_show_raises = ApertureContract.test_show_raises_if_closed_or_fixed


def test_multiple_shots_are_rejected(aperture):
    require_shot_count(aperture.info, 1)
    with pytest.raises(InstrumentError, match=r"single-shot only.*shots=1"):
        require_shot_count(aperture.info, 2)
