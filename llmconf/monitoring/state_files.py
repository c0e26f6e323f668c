"""An online state in one file, which jobs and servers share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self, Unpack

from llmconf.errors import InputError, LlmconfError
from llmconf.monitoring.online import Online
from llmconf.storage.documents import check_version, content_id, read_document, to_json
from llmconf.storage.files import PathLike, check_output, replacing
from llmconf.tasks.reading import Reading

FORMAT_VERSION = 1
TASK = "online"
_LOCK_SECONDS = 60


class OnlineFile:
    """The methods of `Online`, on a file. Each call locks it, takes up what other processes have written, and replaces
    it atomically, so it happens wholly or not at all. `PATH.backup` is a second copy."""

    def __init__(self, path: PathLike) -> None:
        self.path, self._backup = Path(path), Path(f"{path}.backup")
        self._threads = threading.Lock()
        self._known: tuple[bytes, Online] | None = None

    @classmethod
    def create(cls, path: PathLike, online: Online) -> Self:
        check_output(path, ())
        file = cls(path)
        with file._locked():
            if existing := next((each for each in (file.path, file._backup) if each.exists()), None):
                raise InputError(f"{existing} exists, and what it has learnt would be lost. Remove it to start anew.")
            online.updated = _now() if online.streams else None
            file._write(online)
        return cls(path)

    @property
    def guarantee(self) -> str:
        return str(self.status()["guarantee"])

    def predict(self, *arguments: Any, **fields: Any) -> Any:
        with self._changing() as online:
            return online.predict(*arguments, **fields)

    def predict_many(self, data: Any, **reading: Unpack[Reading]) -> list[Any]:
        with self._changing() as online:
            return online.predict_many(data, **reading)

    def update(self, id: Any, outcome: Any, *, group: Any = None) -> bool | None:
        with self._changing() as online:
            covered = online.update(id, outcome, group=group)
            online.updated = online.updated if covered is None else _now()
            return covered

    def update_many(self, data: Any, **reading: Unpack[Reading]) -> dict[str, int]:
        with self._changing() as online:
            counts = online.update_many(data, **reading)
            online.updated = _now() if counts["judged"] else online.updated
            return counts

    def status(self) -> dict[str, Any]:
        """Needs no lock, and no right to write."""
        with self._threads:
            return self._read().status()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        try:
            with self._threads, FileLock(f"{self.path.resolve()}.lock", timeout=_LOCK_SECONDS):
                yield
        except Timeout:
            raise LlmconfError(
                f"Another process has held {self.path} for {_LOCK_SECONDS} s. Nothing was changed: try again."
            ) from None

    @contextmanager
    def _changing(self) -> Iterator[Online]:
        if not self.path.exists():
            self._read()  # fails before a lock file is left behind
        with self._locked():
            online = self._read()
            try:
                yield online
                self._write(online)
            except BaseException:
                self._known = None
                raise

    def _read(self) -> Online:
        try:
            content = self.path.read_bytes()
            if self._known is None or self._known[0] != content:
                self._known = content, _opened(self.path)
            return self._known[1]
        except (InputError, OSError) as error:
            cause = f"Cannot read {self.path}: {error.strerror}." if isinstance(error, OSError) else error
            remedy = (
                f"Copy {self._backup} over it, and run the last job again."
                if self._backup.exists()
                else "`llmconf online init` makes a state."
            )
            raise InputError(f"{cause} {remedy}") from error

    def _write(self, online: Online) -> None:
        document = {"format_version": FORMAT_VERSION, "task": TASK, **online.to_dict()}
        content = to_json({"checksum": content_id(document), **document}) + "\n"
        if self._known is None or self._known[0] != content.encode():
            for path in (self.path, self._backup):
                with replacing(path) as file:
                    file.write(content)
        self._known = content.encode(), online


def _opened(path: Path) -> Online:
    document = read_document(path, "an online state")
    check_version(document.get("format_version"), FORMAT_VERSION, path)
    if document.get("task") != TASK:
        raise InputError(f"{path} is not an online state.")
    if document.pop("checksum", None) != content_id(document):
        raise InputError(f"{path} is damaged, or was edited.")
    return Online.from_dict(document)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
