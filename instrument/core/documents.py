"""Reads the small versioned JSON files that users keep: regions and spectral libraries."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from instrument.errors import InstrumentError

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class DocumentFormat:
    """A JSON object with the keys "format" and "version", and a list of entries under `key`."""

    name: str
    version: int
    key: str
    description: str
    max_bytes: int
    error_type: type[InstrumentError]

    def wrap_entries(self, entries: list[dict[str, Any]]) -> dict[str, Any]:
        """Return the document that holds `entries`."""
        return {"format": self.name, "version": self.version, self.key: entries}

    def read_entries(self, path: Path, parse_entry: Callable[..., Entry]) -> list[Entry]:
        """Return `parse_entry(**entry)` for each entry of the file at `path`.

        Raises `error_type` if the file is too large, of another kind or of a newer version.
        """
        with path.open("rb") as file:
            content = file.read(self.max_bytes + 1)
        try:
            if len(content) > self.max_bytes:
                raise ValueError(f"it exceeds {self.max_bytes} bytes")
            document = json.loads(content)
            if document["format"] != self.name:
                raise ValueError(f"its format is {document['format']!r}, not {self.name!r}")
            if not isinstance(document["version"], int):
                raise ValueError(f"its version must be an integer, got {document['version']!r}")
            if document["version"] > self.version:
                raise InstrumentError(
                    f"it has format version {document['version']}, and this release reads up to "
                    f"{self.version}. Upgrade cassi-instrument."
                )
            signature = inspect.signature(parse_entry)
            for entry in document[self.key]:
                signature.bind(**entry)  # its error names a missing or unknown key
            return [parse_entry(**entry) for entry in document[self.key]]
        except UnicodeDecodeError as error:
            raise self.error_type(f"{path} is not Unicode text. Save it as UTF-8.") from error
        except json.JSONDecodeError as error:
            message = f"{path} is not {self.description}: it is not valid JSON ({error})."
            raise self.error_type(message) from error
        except (KeyError, ValueError, TypeError, OverflowError, RecursionError) as error:
            reason = f"it has no key {error}" if isinstance(error, KeyError) else error
            raise self.error_type(f"{path} is not {self.description}: {reason}.") from error
        except InstrumentError as error:
            raise self.error_type(f"Cannot use {path}: {error}") from error
