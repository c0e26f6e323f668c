"""What every calibration file has in common: a version, a task, and an id that seals its content."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from llmconf.errors import InputError
from llmconf.storage.databases import is_database
from llmconf.storage.documents import Document, check_version, content_id, read_document, strict, write_document
from llmconf.storage.files import PathLike

FORMAT_VERSION = 2
# The wording of a guarantee may improve between releases without making a calibration another one.
_OUTSIDE_THE_ID = ("calibration_id", "guarantee")


class Calibration(ABC):
    """The base of everything that is calibrated and can be saved as a calibration file."""

    task: ClassVar[str]

    @property
    @abstractmethod
    def guarantee(self) -> str:
        """The guarantee in one sentence: what is bounded, over what, assuming what."""

    @abstractmethod
    def _content(self) -> Document:
        """Return the fields of the file that belong to the task."""

    @property
    def format_version(self) -> int:
        """The oldest format that can hold this calibration."""
        return 1

    @cached_property
    def calibration_id(self) -> str:
        """The hash of the calibration's content, which names it in predictions and logs."""
        return _identify({"format_version": self.format_version, "task": self.task, **self._content()})

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.guarantee}>"

    def to_dict(self) -> Document:
        """Return what `save` writes."""
        head = {"format_version": self.format_version, "task": self.task, "calibration_id": self.calibration_id}
        document = {**head, "guarantee": self.guarantee, **self._content()}
        return {key: strict(value) for key, value in document.items()}

    def save(self, path: PathLike) -> None:
        """Write the calibration to one JSON file, which `llmconf.load` reads. A crash leaves no half-written file."""
        write_document(path, self.to_dict())


def read_calibration(path: PathLike) -> Document:
    """Read a calibration file, and refuse one that is too new or was changed."""
    if is_database(Path(path)):
        raise InputError(
            f"{path} is a database, not a calibration file. For an online state, use `llmconf online`, or "
            "llmconf.OnlineFile in Python."
        )
    document = read_document(path)
    check_version(document.get("format_version"), FORMAT_VERSION, path)
    if document.get("task") == "online":
        raise InputError(f"{path} is an online state. Use `llmconf online`, or llmconf.OnlineFile in Python.")
    if "calibration_id" not in document:
        raise InputError(f"{path} is not a calibration file. `llmconf calibrate` writes one.")
    if document["calibration_id"] != _identify(document):
        raise InputError(
            f"{path} was changed after it was written, so its guarantee no longer stands. Restore it or "
            "calibrate again. For another alpha, use .at(alpha=...) or --alpha."
        )
    return document


def _identify(document: Document) -> str:
    return content_id({key: value for key, value in document.items() if key not in _OUTSIDE_THE_ID})
