"""The plot over time. It is recomputed whenever the regions, the cubes or the map change."""

from collections.abc import Iterator
from functools import partial
from threading import Event

from PyQt6.QtCore import QObject, QTimer, pyqtSignal

from gui.controllers.inspector import Inspector, InspectorView
from gui.controllers.session import Session
from instrument.analysis import compute_map
from instrument.analysis.time_series import SeriesPlot, TimePoint, TimeSeries, iterate_time_points
from instrument.workflows.review import CubeSequence

__all__ = ["SeriesPlot", "TimeSeriesController"]

_PLOT_INTERVAL_MS = 150


class TimeSeriesController(QObject):
    """While `is_enabled`, `points` fills in, and `plot` holds the displayed map's value in each.

    The plot has the displayed cube's unit. A measurement in another unit is a gap.
    """

    changed = pyqtSignal()

    def __init__(self, session: Session, inspector: Inspector) -> None:
        super().__init__()
        self._session, self._inspector = session, inspector
        self.is_enabled, self.is_running, self.tracks_motion = False, False, False
        self.points: list[TimePoint] = []
        self.plot: SeriesPlot | None = None
        self._sequence: CubeSequence | None = None
        self._inputs: object = None
        self._cancel = Event()
        self._plot_timer = QTimer(self)
        self._plot_timer.setSingleShot(True)
        self._plot_timer.timeout.connect(self._request_plot)
        inspector.view_ready.connect(self._update_series)

    def set_sequence(self, sequence: CubeSequence | None) -> None:
        """Use the cubes of `sequence`, from the next view on."""
        self._sequence = sequence
        self._reset_points()

    def set_enabled(self, is_enabled: bool) -> None:
        """Start the plot, or discard it."""
        self.is_enabled = is_enabled
        self._reset_points()
        self._update_series()

    def set_tracking(self, tracks_motion: bool) -> None:
        """Set whether the regions move with the objects under them in the first measurement."""
        self.tracks_motion = tracks_motion
        self._update_series()

    def stop_loading(self) -> None:
        """Stop reconstructing, and keep the points so far."""
        self._cancel.set()
        self.is_running = False
        self.changed.emit()

    def _reset_points(self) -> None:
        self.points, self.plot, self._inputs = [], None, None
        self.stop_loading()

    def _update_series(self) -> None:
        view, sequence = self._inspector.view, self._sequence
        if not (self.is_enabled and view and sequence):
            return
        regions, unit = view.request.regions, view.cube.unit
        if (inputs := (regions, unit, self.tracks_motion)) != self._inputs:
            self._reset_points()
            self._inputs, self._cancel, self.is_running = inputs, Event(), bool(regions)
            loaders = [partial(sequence.load_cube, index) for index in range(len(sequence.sources))]
            if regions:
                points = iterate_time_points(loaders, regions, unit=unit, track=self.tracks_motion)
                self._load_next_point(points, self._cancel)
            self.changed.emit()
        self._schedule_plot()

    def _load_next_point(self, points: Iterator[TimePoint], cancel: Event) -> None:
        def add_point(point: TimePoint | None) -> None:
            if cancel.is_set():
                return
            if point is None:
                self.is_running = False
            else:
                self.points = [*self.points, point]
                self._load_next_point(points, cancel)
            self._schedule_plot()

        self._session.series.submit_task(lambda: next(points, None), add_point, key=self)

    def _schedule_plot(self) -> None:
        if not self._plot_timer.isActive():
            self._plot_timer.start(_PLOT_INTERVAL_MS + len(self.points))

    def _request_plot(self) -> None:
        view, inputs = self._inspector.view, self._inputs

        def publish_plot(plot: SeriesPlot | None) -> None:
            if inputs is self._inputs:
                self.plot = plot
                self.changed.emit()

        if view and inputs:
            task = partial(_compute_plot, self.points, view)
            self._session.views.submit_task(task, publish_plot, key=self)


def _compute_plot(points: list[TimePoint], view: InspectorView) -> SeriesPlot | None:
    """Evaluate the displayed layer; or the slider's band, if that has no value for a region."""
    if not any(point.spectra for point in points):
        return None
    quantity, layer_index = view.analysis_map, view.layer_index
    if quantity is None or quantity.transform is None:
        quantity = compute_map("band", view.cube, wavelength_nm=view.band_nm)
    layer_index = layer_index if layer_index < len(quantity.layers) else 0
    return TimeSeries(points).evaluate_quantity(quantity, layer_index)
