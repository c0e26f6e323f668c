"""An online state in one file, which jobs and servers share."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Self, Unpack, overload

from numpy.typing import ArrayLike

from llmconf.errors import InputError, LlmconfError
from llmconf.online.online import Group, Online, Time
from llmconf.online.statuses import Status, UpdateCounts
from llmconf.online.streams import Issued, IssuedInterval, IssuedSet
from llmconf.storage.documents import check_version, content_id, read_document, to_json
from llmconf.storage.files import PathLike, check_output, replacing
from llmconf.storage.forks import PerProcess, ProcessLock
from llmconf.tasks.reading import Reading

FORMAT_VERSION = 2
TASK = "online"
_LOCK_SECONDS = 60


class OnlineFile:
    """The methods of `Online`, on a file. Each call locks it, takes up what other processes have written, and replaces
    it atomically, so it happens wholly or not at all. `PATH.backup` is a second copy."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._backup = Path(f"{path}.backup")
        self._threads = ProcessLock()
        # The file's last content and its state. A forked child could find the parent's half changed.
        self._known = PerProcess(dict[bytes, Online])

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
        return self.status()["guarantee"]

    @overload
    def predict(
        self, prediction: float, *, id: Hashable = None, time: Time | None = None, group: Group = None
    ) -> IssuedInterval: ...

    @overload
    def predict(
        self,
        *,
        probs: ArrayLike,
        choices: Sequence[object] | None = None,
        id: Hashable = None,
        time: Time | None = None,
        group: Group = None,
    ) -> IssuedSet: ...

    def predict(
        self,
        prediction: float | None = None,
        *,
        probs: ArrayLike | None = None,
        choices: Sequence[object] | None = None,
        id: Hashable = None,
        time: Time | None = None,
        group: Group = None,
    ) -> Issued:
        """Issue an interval or a set, as `Online.predict` does, and store it."""
        with self._changing() as online:
            return online._predict(prediction, probs, choices, id, time, group)

    def predict_many(self, data: object, **reading: Unpack[Reading]) -> list[Issued]:
        with self._changing() as online:
            return online.predict_many(data, **reading)

    def update(self, id: Hashable, outcome: float | str, *, group: Group = None) -> bool | None:
        with self._changing() as online:
            covered = online.update(id, outcome, group=group)
            online.updated = online.updated if covered is None else _now()
            return covered

    def update_many(self, data: object, **reading: Unpack[Reading]) -> UpdateCounts:
        with self._changing() as online:
            counts = online.update_many(data, **reading)
            online.updated = _now() if counts["judged"] else online.updated
            return counts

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
    def _changing(self) -> Iterator[Online]:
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
