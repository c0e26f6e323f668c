"""An online state in one file, which jobs and servers share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from llmconf.errors import InputError, LlmconfError
from llmconf.online.calibrators import OnlineCalibrator
from llmconf.online.online import Online, state_of
from llmconf.online.state import OnlineState
from llmconf.online.statuses import Status
from llmconf.storage.documents import check_version, content_id, read_document, to_json
from llmconf.storage.files import PathLike, check_output, replacing
from llmconf.storage.forks import PerProcess, ProcessLock

FORMAT_VERSION = 2
TASK = "online"
_LOCK_SECONDS = 60


class OnlineFile(OnlineCalibrator):
    """An online calibration in a file, which `create` makes. It predicts and learns as `Online` does.

    Each call locks the file, takes up what other processes have written, and replaces it atomically, so it happens
    wholly or not at all. `PATH.backup` is a second copy.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._backup = Path(f"{path}.backup")
        self._threads = ProcessLock()
        # The file's last content and its state. A forked child could find the parent's half changed.
        self._known = PerProcess(dict[bytes, Online])

    @classmethod
    def create(cls, path: PathLike, online: Online) -> Self:
        """A new file that starts from this calibration. It never replaces a state."""
        check_output(path, ())
        state = state_of(online)
        file = cls(path)
        with file._locked():
            if existing := next((each for each in (file.path, file._backup) if each.exists()), None):
                raise InputError(f"{existing} exists, and what it has learnt would be lost. Remove it to start anew.")
            state.updated = _now() if state.streams else None
            file._write(online)
        return cls(path)

    def status(self) -> Status:
        """The figures of `Online.status`. Reading them needs no file lock, and no right to write."""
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
    def _state_to_change(self) -> Iterator[OnlineState]:
        with self._changing() as online:
            state = state_of(online)
            learnt_before = state.outcomes_learnt
            yield state
            if state.outcomes_learnt > learnt_before:
                state.updated = _now()

    @contextmanager
    def _changing(self) -> Iterator[Online]:
        """The stored calibration, under the lock. It is written back unless the block fails."""
        if not self.path.exists():
            self._read()  # fails before a lock file is left behind
        with self._locked():
            online = self._read()
            try:
                yield online
                self._write(online)
            except BaseException:
                self._known.get().clear()
                raise

    def _read(self) -> Online:
        try:
            content = self.path.read_bytes()
            if content not in self._known.get():
                self._remember(content, _opened(self.path))
            return self._known.get()[content]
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
        if content.encode() not in self._known.get():
            for path in (self.path, self._backup):
                with replacing(path) as file:
                    file.write(content)
        self._remember(content.encode(), online)

    def _remember(self, content: bytes, online: Online) -> None:
        self._known.get().clear()
        self._known.get()[content] = online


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
