"""A fake of ViALUX's ALP library, at the level of its C functions and return codes.

It follows the ALP API description, as alp.h and ALP4lib's documentation quote it.
"""

import ctypes
from dataclasses import dataclass

import numpy as np

OK, NOT_ONLINE, NOT_IDLE, NOT_AVAILABLE, NOT_READY, PARM_INVALID = 0, 1001, 1002, 1003, 1004, 1005
MEMORY_FULL, SEQ_IN_USE, DEVICE_REMOVED = 1007, 1008, 1012
DEVICE_NUMBER, DEV_STATE, AVAIL_MEMORY, DMD_TYPE = 2000, 2002, 2003, 2021
DISPLAY_HEIGHT, DISPLAY_WIDTH, DMD_MODE = 2057, 2058, 2064
DEV_BUSY, DEV_READY = 1100, 1101
BIN_MODE, BIN_NORMAL, BIN_UNINTERRUPTED = 2104, 2105, 2106
_DEVICE_ID = 7


@dataclass
class FakeAlpSequence:
    picture: np.ndarray | None = None
    requested_mode: int = BIN_NORMAL
    effective_mode: int = BIN_NORMAL


class FakeAlpLibrary:
    """One board. `injected_faults` maps a function's name to the code of its next call."""

    def __init__(self, shape=(96, 128), on_display=lambda pattern: None, memory_pictures=43_690):
        self.shape, self._on_display, self._memory_pictures = shape, on_display, memory_pictures
        self.serial, self.dmd_type = 13_101, 4
        self.is_plugged_in, self.is_allocated, self.is_floating = True, False, False
        self.start_latency_calls = 2
        """A started sequence is displayed only after this many further state inquiries."""
        self.injected_faults, self.upload_count = {}, 0
        self.sequences, self._next_id = {}, 1
        self._running_id, self._remaining_latency = None, 0
        self.displayed = np.zeros(shape, bool)

    def __getattr__(self, name):
        if not name.startswith("Alp"):
            raise AttributeError(name)
        function = self._FUNCTIONS[name]

        def call_function(*arguments):
            values = [getattr(argument, "value", argument) for argument in arguments]
            if name in self.injected_faults:
                return self.injected_faults.pop(name)
            if name == "AlpDevAlloc":
                return function(self, *values)
            if not self.is_allocated or values[0] != _DEVICE_ID:
                return NOT_AVAILABLE
            if not self.is_plugged_in and name != "AlpDevFree":
                return DEVICE_REMOVED
            return function(self, *values[1:]) or OK

        return call_function

    def unplug_board(self):
        self.is_plugged_in = False
        self._halt_device()

    def _allocate_device(self, serial, flags, device_id):
        if not self.is_plugged_in or serial not in (0, self.serial):
            return NOT_ONLINE
        if self.is_allocated:
            return NOT_READY
        self.is_allocated, self.is_floating, device_id._obj.value = True, False, _DEVICE_ID
        return OK

    def _inquire_device(self, inquiry, result):
        if inquiry == DEV_STATE and self._running_id is not None:
            self._remaining_latency -= 1
            if self._remaining_latency == 0:
                self._display_sequence(self.sequences[self._running_id])
        is_busy = self._running_id is not None and self._remaining_latency <= 0
        values = {
            DEVICE_NUMBER: self.serial,
            DEV_STATE: DEV_BUSY if is_busy else DEV_READY,
            AVAIL_MEMORY: self._memory_pictures - len(self.sequences),
            DMD_TYPE: self.dmd_type,
            DISPLAY_HEIGHT: self.shape[0],
            DISPLAY_WIDTH: self.shape[1],
        }
        if inquiry not in values:
            return PARM_INVALID
        result._obj.value = values[inquiry]
        return OK

    def _display_sequence(self, sequence):
        assert sequence.effective_mode == BIN_UNINTERRUPTED, "the mask would have dark phases"
        self.displayed = sequence.picture
        self._on_display(self.displayed)

    def _control_device(self, control, value):
        if control != DMD_MODE or value not in (0, 1):
            return PARM_INVALID
        self.is_floating = value == 1
        return OK

    def _halt_device(self):
        self._running_id, self.displayed = None, np.zeros(self.shape, bool)

    def _free_device(self):
        if self._running_id is not None:
            return NOT_IDLE
        self.is_allocated, self.sequences = False, {}
        return OK

    def _allocate_sequence(self, bit_planes, picture_count, sequence_id):
        assert (bit_planes, picture_count) == (1, 1), "the fake holds single binary pictures only"
        if len(self.sequences) >= self._memory_pictures:
            return MEMORY_FULL
        self.sequences[self._next_id], sequence_id._obj.value = FakeAlpSequence(), self._next_id
        self._next_id += 1
        return OK

    def _control_sequence(self, sequence_id, control, value):
        is_valid = control == BIN_MODE and value in (BIN_NORMAL, BIN_UNINTERRUPTED)
        if sequence_id not in self.sequences or not is_valid:
            return PARM_INVALID
        self.sequences[sequence_id].requested_mode = value
        return OK

    def _set_timing(self, sequence_id, illuminate_us, picture_us, *delays_us):
        if sequence_id not in self.sequences or not (picture_us == 0 or 44 <= picture_us <= 10**7):
            return PARM_INVALID
        self.sequences[sequence_id].effective_mode = self.sequences[sequence_id].requested_mode
        return OK

    def _put_pictures(self, sequence_id, picture_offset, picture_count, address):
        if sequence_id not in self.sequences or picture_offset or picture_count > 1:
            return PARM_INVALID
        if sequence_id == self._running_id:
            return SEQ_IN_USE
        data = np.frombuffer(ctypes.string_at(address, self.shape[0] * self.shape[1]), np.uint8)
        self.sequences[sequence_id].picture = data.reshape(self.shape) >= 0x80
        self.upload_count += 1
        return OK

    def _free_sequence(self, sequence_id):
        if sequence_id == self._running_id:
            return SEQ_IN_USE
        return OK if self.sequences.pop(sequence_id, None) else PARM_INVALID

    def _start_continuous(self, sequence_id):
        if sequence_id not in self.sequences:
            return PARM_INVALID
        if self._running_id is None:  # otherwise it is queued behind the endless sequence
            self._running_id, self._remaining_latency = sequence_id, self.start_latency_calls
        return OK

    _FUNCTIONS = {  # noqa: RUF012
        "AlpDevAlloc": _allocate_device,
        "AlpDevInquire": _inquire_device,
        "AlpDevControl": _control_device,
        "AlpDevHalt": _halt_device,
        "AlpDevFree": _free_device,
        "AlpSeqAlloc": _allocate_sequence,
        "AlpSeqControl": _control_sequence,
        "AlpSeqTiming": _set_timing,
        "AlpSeqPut": _put_pictures,
        "AlpSeqFree": _free_sequence,
        "AlpProjStartCont": _start_continuous,
    }


def install_alp_library(monkeypatch, library):
    """Make ALP4lib load `library` in place of the vendor's, and return it."""
    load_library = ctypes.CDLL

    def load_fake(path, *arguments, **options):
        is_alp = "alp" in str(path).rpartition("/")[2].lower()
        return library if is_alp else load_library(path, *arguments, **options)

    monkeypatch.setattr(ctypes, "CDLL", load_fake)
    return library
