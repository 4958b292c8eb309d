"""A `pylon.InstantCamera` with the few nodes of an old ace, and as strict as a real one."""

# The method names are those of pypylon's API.
# ruff: noqa: N802

from types import SimpleNamespace

import numpy as np

from instrument.devices.basler.binding import genicam, pylon


def create_pylon_error(message):
    return genicam.RuntimeException(message, "camera.cpp", 1)


class AbsentNode:
    """Like pypylon's placeholder: any name returns one, and only using it raises."""

    def IsValid(self, *value):
        return False

    IsReadable = IsWritable = TrySetValue = TrySetToMinimum = IsValid

    def __getattr__(self, name):
        raise create_pylon_error("Node not existing")

    def __setattr__(self, name, value):
        raise create_pylon_error("Node not existing")


class FakeNode:
    def __init__(
        self, value, minimum=None, maximum=None, step=1, choices=(), is_locked=lambda: False
    ):
        self._value, self._maximum, self._is_locked = value, maximum, is_locked
        self.Min, self.Inc, self.Symbolics = minimum, step, choices

    @property
    def Max(self):
        return self._maximum() if callable(self._maximum) else self._maximum

    @property
    def Value(self):
        return self._value

    @Value.setter
    def Value(self, value):
        if type(value) is not type(self._value):
            raise TypeError(f"{value!r} for a node of {type(self._value)}")
        if self._is_locked() or (self.Symbolics and value not in self.Symbolics):
            raise create_pylon_error(f"Node is not writable with {value}")
        if self.Min is not None and not self.Min <= value <= self.Max:
            raise create_pylon_error(f"Value = {value} is out of range")
        if type(value) is int and (value - self.Min) % self.Inc:
            raise create_pylon_error(f"Value = {value} is not a multiple of Inc = {self.Inc}")
        self._value = (
            type(value)(round(value / self.Inc) * self.Inc) if self.Min is not None else value
        )

    def IsValid(self):
        return True

    IsReadable = IsValid

    def IsWritable(self):
        return not self._is_locked()

    def TrySetValue(self, value):
        if self._is_locked() or (self.Symbolics and value not in self.Symbolics):
            return False
        self.Value = value
        return True

    def TrySetToMinimum(self):
        return self.TrySetValue(self.Min)


class FakeGrabResult:
    def __init__(self, array=None, error=None, timestamp=0, block_id=0):
        self.Array, self.ErrorDescription = array, error
        self.TimeStamp, self.BlockID = timestamp, block_id

    def IsValid(self):
        return self.Array is not None

    def GrabSucceeded(self):
        if not self.IsValid():
            raise create_pylon_error("No grab result data is referenced")
        return self.ErrorDescription is None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


class FakeCamera:
    """Starts from a non-linear, automatic user set. `scene` is 12-bit counts at 0 dB, gamma 1."""

    def __init__(self, scene):
        self.scene = scene
        self.DeviceInfo = SimpleNamespace(ModelName="acA-fake", SerialNumber="2100")
        self.is_open = self.is_grabbing = self.is_removed = self.is_in_use = False
        self.reports_trigger_ready = True
        self.injected_faults, self.queue, self.in_transit, self.timeouts_ms = [], [], [], []
        self._is_ready = False
        rows, columns = scene.shape
        is_locked = self.IsGrabbing
        self.PixelFormat = FakeNode("Mono8", choices=("Mono8", "Mono12p"), is_locked=is_locked)
        self.OffsetX = FakeNode(32, 0, lambda: columns - self.Width.Value, 16)
        self.OffsetY = FakeNode(8, 0, lambda: rows - self.Height.Value, 4)
        self.Width = FakeNode(32, 32, lambda: columns - self.OffsetX.Value, 32, is_locked=is_locked)
        self.Height = FakeNode(8, 8, lambda: rows - self.OffsetY.Value, 8, is_locked=is_locked)
        self.ExposureAuto = FakeNode("Continuous", choices=("Off", "Continuous"))
        self.GainAuto = FakeNode("Continuous", choices=("Off", "Continuous"))
        self.ExposureTime = FakeNode(
            5000.0, 42.0, 1e7, 2.0, is_locked=lambda: self.ExposureAuto.Value != "Off"
        )
        self.Gain = FakeNode(12.0, 0.0, 24.0, 0.25, is_locked=lambda: self.GainAuto.Value != "Off")
        self.Gamma = FakeNode(0.5, 0.0, 4.0, 0.25)
        self.ReverseX = FakeNode(True, is_locked=is_locked)
        selectors = ("FrameBurstStart", "FrameStart")
        self.TriggerSelector = FakeNode("FrameBurstStart", choices=selectors)
        self.TriggerSource = FakeNode("Line1", choices=("Line1", "Line3", "Software"))
        self.TriggerActivation = FakeNode("FallingEdge", choices=("FallingEdge", "RisingEdge"))
        self.MaxNumBuffer = FakeNode(10, 1, 1000, is_locked=is_locked)
        self._trigger_modes = {selector: FakeNode("On") for selector in selectors}

    def __getattr__(self, name):
        return AbsentNode()

    @property
    def TriggerMode(self):
        return self._trigger_modes[self.TriggerSelector.Value]

    def Open(self):
        if self.is_in_use:
            message = "Failed to open. Device is exclusively opened by another client."
            raise create_pylon_error(message)
        self.is_open, self._trigger_modes["FrameStart"].Value = True, "Off"

    def DestroyDevice(self):
        self.is_open = self.is_grabbing = False

    def IsCameraDeviceRemoved(self):
        return self.is_removed

    def IsGrabbing(self):
        return self.is_grabbing

    def StartGrabbing(self, strategy):
        if self.is_grabbing or strategy == pylon.GrabStrategy_UpcomingImage:
            raise create_pylon_error("Grabbing has already been started")
        self.is_grabbing = True

    def StopGrabbing(self):
        self.is_grabbing, self.queue, self.in_transit = False, [], []

    def CanWaitForFrameTriggerReady(self):
        return True

    def WaitForFrameTriggerReady(self, timeout_ms, timeout_handling):
        self._is_ready = True
        return self.reports_trigger_ready

    def ExecuteSoftwareTrigger(self):
        modes = [node.Value for node in self._trigger_modes.values()]
        is_armed = modes == ["Off", "On"] and self.TriggerSource.Value == "Software"
        if is_armed and self.is_grabbing and (self._is_ready or not self.reports_trigger_ready):
            self._is_ready = False
            self.queue += self.in_transit
            fault = self.injected_faults.pop(0) if self.injected_faults else None
            if fault == "late":
                self.in_transit = [FakeGrabResult(self.render_frame())]
            elif fault == "removed":
                self.is_removed = True
            else:
                self.queue.append(FakeGrabResult(self.render_frame() * (fault is None), fault))

    def RetrieveResult(self, timeout_ms, timeout_handling):
        self.timeouts_ms.append(timeout_ms)
        return self.queue.pop(0) if self.queue else FakeGrabResult()

    def render_frame(self):
        counts = np.minimum(self.scene * 10 ** (self.Gain.Value / 20), 4095)
        counts = np.rint(4095 * (counts / 4095) ** self.Gamma.Value).astype(np.uint16)
        counts = counts[:, ::-1] if self.ReverseX.Value else counts
        counts = counts[self.OffsetY.Value :, self.OffsetX.Value :]
        counts = counts[: self.Height.Value, : self.Width.Value]
        if self.PixelFormat.Value == "Mono8":
            return (counts >> 4).astype(np.uint8)
        return counts >> 2 if self.PixelFormat.Value == "Mono10" else counts


def attach_cameras(monkeypatch, *serials):
    """Make the Basler driver enumerate one fake camera for each of `serials`."""
    cameras = {serial: FakeCamera(np.full((64, 128), 100)) for serial in serials}
    for serial, camera in cameras.items():
        camera.DeviceInfo.SerialNumber = serial
    bus = SimpleNamespace(cameras=cameras, layers_searched=[])
    bus.CreateTl = lambda name: bus.layers_searched.append(name) or bus
    bus.EnumerateDevices = lambda: [camera.DeviceInfo for camera in cameras.values()]
    bus.CreateDevice = lambda info: cameras[info.SerialNumber]
    factory = SimpleNamespace(GetInstance=lambda: bus)
    binding = SimpleNamespace(TlFactory=factory, InstantCamera=lambda device: device)
    monkeypatch.setattr("instrument.devices.basler.driver.pylon", binding)
    return bus
