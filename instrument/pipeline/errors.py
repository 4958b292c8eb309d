"""The error with which the pipeline refuses a measurement."""

from instrument.errors import InstrumentError


class UnusableMeasurementError(InstrumentError):
    """The measurement cannot give a correct cube. Its frames are unchanged."""
