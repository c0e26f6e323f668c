"""An online state in one file, which jobs and servers share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Self, TypeVar

from llmconf.errors import DamagedFileError, InputError, LlmconfError, warn
from llmconf.online.calibrators import OnlineCalibrator
from llmconf.online.online import Online, state_of
from llmconf.online.state import OnlineState
from llmconf.online.state_databases import StateDatabase, as_database
from llmconf.online.statuses import Status
from llmconf.storage.databases import is_database
from llmconf.storage.documents import check_version, content_id, read_document, to_json
from llmconf.storage.files import PathLike, check_output, format_of, replacing
from llmconf.storage.forks import ProcessLock
from llmconf.storage.locks import holding_lock

JSON_VERSION = 2
LARGEST_JSON = 64_000  # characters. Up to here, writing a whole file takes about as long as changing a few rows.
TASK = "online"
_LOCK_SECONDS = 60
Result = TypeVar("Result")


class OnlineFile(OnlineCalibrator):
    """An online calibration in a file. It predicts and learns as `Online` does.

    Each call locks the file and takes up what other processes have written, and it happens wholly or not at all.
    `PATH.backup` is a second copy. The file is SQLite, so a call reads and writes only the groups that it is about. A
    file whose name ends in .json is JSON instead, for as long as it stays under 64 kB.

    Args:
        path: A file that `create` or `llmconf online init` has made.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._backup = Path(f"{path}.backup")
        self._database = StateDatabase(self.path)
        self._backup_database = StateDatabase(self._backup)
        self._threads = ProcessLock()

    @classmethod
    def create(cls, path: PathLike, online: Online) -> Self:
        """Write a new file at `path` that starts from the calibration `online`. It never replaces a state."""
        check_output(path, ())
        state = state_of(online)
        file = cls(path)
        with file._locked():
            if existing := next((each for each in (file.path, file._backup) if each.exists()), None):
                raise InputError(f"{existing} exists, and what it has learnt would be lost. Remove it to start anew.")
            state.updated = _now() if state.streams else None
            file._write_whole(state)
        return file

    @property
    def guarantee(self) -> str:
        """The sentence that says what is guaranteed."""
        return self._look(lambda state: state.guarantee)

    def status(self) -> Status:
        """The figures of `Online.status`. It checks the whole file, and needs no lock and no right to write."""
        return self._look(OnlineState.status, check_all=True)

    def _look(self, at: Callable[[OnlineState], Result], check_all: bool = False) -> Result:
        self._require_file()
        with self._explaining(DamagedFileError):
            if state := self._from_json():
                return at(state)
            with self._database.checked_copy() if check_all else self._database.opened() as stored:
                return at(stored.state)

    @contextmanager
    def _state_to_change(self) -> Iterator[OnlineState]:
        """The stored state, under the lock. It is written back unless the block fails."""
        self._require_file()
        with self._locked(), self._explaining(DamagedFileError):
            whole = self._from_json()
            with self._changing_whole(whole) if whole else self._changing_rows() as state:
                yield state
                if state.has_learnt:
                    state.updated = _now()

    @contextmanager
    def _changing_whole(self, state: OnlineState) -> Iterator[OnlineState]:
        before = to_json(state.to_dict())
        yield state
        if to_json(state.to_dict()) != before:
            self._write_whole(state)

    @contextmanager
    def _changing_rows(self) -> Iterator[OnlineState]:
        with self._database.opened() as stored:
            revision = stored.revision
            yield stored.state
            stored.save()
        if not self._backup_database.follow(revision, stored.log.changes):
            self._renew_backup()

    def _renew_backup(self) -> None:
        """Replace a backup that is missing, damaged, or behind after a kill. Every row is checked first."""
        try:
            with self._database.checked_copy() as stored:
                content = stored.log.database.serialize()
            self._backup_database.replace_with(content)
        except (LlmconfError, OSError) as error:  # the change itself is stored, so the call has not failed
            warn(f"{self._backup} could not be brought up to date: {error}")

    def _write_whole(self, state: OnlineState) -> None:
        if format_of(self.path) == ".json":
            document = {"format_version": JSON_VERSION, "task": TASK, **state.to_dict()}
            if len(to_json(document)) <= LARGEST_JSON:
                text = to_json({"checksum": content_id(document), **document}) + "\n"
                for path in (self.path, self._backup):
                    with replacing(path) as file:
                        file.write(text)
                return
        content = as_database(state)
        self._database.replace_with(content)
        self._backup_database.replace_with(content)

    def _require_file(self) -> None:
        if not self.path.exists():
            with self._explaining(InputError):
                raise InputError(f"Cannot read {self.path}: there is no such file.")

    def _from_json(self) -> OnlineState | None:
        """The whole state if the file is JSON, and None if it is SQLite."""
        if is_database(self.path):
            return None
        with self._explaining(InputError):
            try:
                document = read_document(self.path, "an online state")
            except InputError:
                if is_database(self.path):  # a writer has just converted it
                    return None
                raise
            check_version(document.get("format_version"), JSON_VERSION, self.path)
            if document.get("task") != TASK:
                raise InputError(f"{self.path} is not an online state.")
            if document.pop("checksum", None) != content_id(document):
                raise InputError(f"{self.path} is damaged, or was edited.")
        return OnlineState.from_dict(document)

    @contextmanager
    def _explaining(self, fault: type[LlmconfError]) -> Iterator[None]:
        """Add the way out to a fault of the file."""
        try:
            yield
        except fault as error:
            if self._backup.exists():
                remedy = f"Copy {self._backup} over it, and run the last job again."
            else:
                remedy = "`llmconf online init` makes a state."
            raise InputError(f"{str(error).strip()} {remedy}") from error

    @contextmanager
    def _locked(self) -> Iterator[None]:
        busy = LlmconfError(
            f"Another process has held {self.path} for {_LOCK_SECONDS} s. Nothing was changed: try again."
        )
        with self._threads, holding_lock(Path(f"{self.path.resolve()}.lock"), _LOCK_SECONDS, busy):
            yield


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
