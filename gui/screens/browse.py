"""The data browser: the recordings of a directory, searchable, beside their metadata."""

from PyQt6.QtCore import QSize, Qt, pyqtSignal
from PyQt6.QtWidgets import QHeaderView, QLineEdit, QTreeView

from gui import dialogs
from gui.controllers.browser import THUMBNAIL_SIDE_PX, RecordingEntry, RecordingTableModel
from gui.controllers.session import Session
from gui.screens.screen import Screen
from gui.widgets.factories import (
    ElidedLabel,
    create_button,
    create_card,
    create_column,
    create_label,
    create_menu_button,
    create_row,
    create_splitter,
    format_tooltip,
)
from gui.widgets.metadata_panel import MetadataPanel, WarningLabel

_COLUMN_WIDTH_TEXTS = (
    "0000-00-00 00:00:00",
    "Measurements",
    "Shots",
    "reflectance, simulated",
    "Warnings",
    "x" * 18,
)


class BrowseScreen(Screen):
    """Lists the directory again whenever it is shown. Several recordings open as one series."""

    title, tooltip = "Browse", "Find recordings"
    replay_requested = pyqtSignal(list)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.model = model = RecordingTableModel(session)
        self.directory_label, self.count_label = (
            ElidedLabel(style="title"),
            create_label(style="muted"),
        )
        self.directory_button = create_menu_button(
            "Directory",
            "Choose the directory to list.",
            {
                "Choose…": self._choose_directory,
                "Where Capture records": lambda: model.set_directory(None),
                "Refresh": model.reload_entries,
            },
        )
        self.search_field = QLineEdit()
        self.search_field.setPlaceholderText("Search samples, notes, metadata and dates")
        self.search_field.setToolTip(format_tooltip("A recording must contain every word."))
        self.search_field.setClearButtonEnabled(True)
        self.search_field.setFixedWidth(self.fontMetrics().horizontalAdvance("x" * 48))
        tooltip = "Open the selected recordings (Enter). Several open as one series."
        self.open_button = create_button(
            "Open in Replay", tooltip, self._open_selection, primary=True
        )
        self.table = self._create_table()
        self.metadata_panel, self.warning_label = MetadataPanel(), WarningLabel()

        items = self.directory_button, self.directory_label, self.count_label, self.search_field
        toolbar = create_row(*items, self.open_button, expanding=self.directory_label)
        details = create_card(
            create_label("Metadata", "title"), self.metadata_panel, self.warning_label, margin=8
        )
        splitter = create_splitter("browse", {create_card(self.table, margin=4): 73, details: 27})
        self.setLayout(create_column(toolbar, splitter, expanding=splitter))

        self.search_field.textChanged.connect(model.set_query)
        self.search_field.returnPressed.connect(self._open_selection)
        self.table.activated.connect(self._open_selection)
        model.modelReset.connect(self._select_first_row)
        model.listing_finished.connect(self._update_details)
        if selection_model := self.table.selectionModel():
            selection_model.selectionChanged.connect(self._update_details)
        self._update_details()

    def resume_preview(self) -> None:
        """List the directory again too, since a capture may have ended."""
        super().resume_preview()
        self.model.reload_entries()

    def _create_table(self) -> QTreeView:
        table = QTreeView()
        table.setModel(self.model)
        table.setRootIsDecorated(False)
        table.setUniformRowHeights(True)
        table.setIconSize(QSize(THUMBNAIL_SIDE_PX, THUMBNAIL_SIDE_PX))
        table.setStyleSheet("QTreeView::item { padding: 2px; }")
        table.setSelectionMode(QTreeView.SelectionMode.ExtendedSelection)
        table.sortByColumn(1, Qt.SortOrder.DescendingOrder)
        table.setSortingEnabled(True)
        header = table.header()
        assert header
        header.setStretchLastSection(False)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for column, text in enumerate(_COLUMN_WIDTH_TEXTS, start=1):
            header.resizeSection(column, self.fontMetrics().horizontalAdvance(text) + 16)
        return table

    def _get_selected_entries(self) -> list[RecordingEntry]:
        rows = sorted({index.row() for index in self.table.selectedIndexes()})
        return [self.model.entries[row] for row in rows]

    def _select_first_row(self) -> None:
        self.table.setCurrentIndex(self.model.index(0, 0))
        self._update_details()

    def _update_details(self) -> None:
        model, entries = self.model, self._get_selected_entries()
        self.directory_label.setText(str(model.directory))
        total_count = len(model.all_entries)
        count_text = f"{len(model.entries)} of " * (len(model.entries) != total_count)
        noun = "recording" if total_count == 1 else "recordings"
        self.count_label.setText(f"{count_text}{total_count or 'No'} {noun}")
        self.open_button.setEnabled(bool(entries))
        self.metadata_panel.show_fields(entries[0].describe_fields() if entries else {})
        warnings = model.list_warnings(entries[0]) if entries else [model.error_message]
        self.warning_label.show_warnings([warning for warning in warnings if warning])

    def _choose_directory(self) -> None:
        if directory := dialogs.select_directory(self, "Choose a directory of recordings"):
            self.model.set_directory(directory)

    def _open_selection(self) -> None:
        if entries := self._get_selected_entries():
            self.replay_requested.emit([entry.path for entry in entries])
