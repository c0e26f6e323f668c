"""`monitor` and `Monitor`: whether logged predictions still keep their promise."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Unpack

from llmconf import __version__
from llmconf.backends.cache import default_path
from llmconf.data.cells import category, column_name, excerpt
from llmconf.data.delimited import Layout
from llmconf.data.drawn import require_sample
from llmconf.data.tables import PART_ROWS, Data, Table, is_file, read_parts
from llmconf.errors import InputError, StorageError, warn
from llmconf.monitoring import judging, logs
from llmconf.monitoring import truths as joining
from llmconf.monitoring.bounds import Bounds
from llmconf.monitoring.feeds import Feed
from llmconf.monitoring.ingesting import LogReader, Part, parts_of_feed
from llmconf.monitoring.results import Monitoring
from llmconf.monitoring.state import Kind, MonitorState, Origin, as_key, state_file
from llmconf.monitoring.summaries import summary_of
from llmconf.monitoring.units import trials_of
from llmconf.routing import ReviewQueue, UnknownIdError
from llmconf.routing.records import OUTCOME, line_head
from llmconf.storage.databases import Database, is_database
from llmconf.storage.documents import digest, to_json
from llmconf.storage.logs import appending
from llmconf.storage.temporary import temporary_folder_for
from llmconf.tasks.calibrated import AnyCalibrated, CalibratedTask
from llmconf.tasks.escalation import BatchSelection
from llmconf.tasks.reading import Reading, checked_reading, parts_of


def monitor(
    calibrated: AnyCalibrated,
    log: Data | ReviewQueue,
    truths: Data | ReviewQueue | None = None,
    *,
    window: int = 200,
    false_alarm: float = 0.1,
    **reading: Unpack[Reading],
) -> Monitoring:
    """Test whether a calibration in use still keeps its promise, from its logged predictions and their truths.

    Each group or class is tested against its own bound. You may run this as often as you like without more false
    alarms, if truths are only ever appended and having one says nothing about being right.

    Args:
        calibrated: The calibration that made the predictions.
        log: What a `Router` or `llmconf predict` wrote, or a review queue. A JSON Lines log is read on from where the
            last call stopped, and memory does not grow with it.
        truths: Rows with the right answers, joined by id, or a review queue, whose audits then count. Leave it out if
            the log holds the truths.
        window: The number of latest judged rows that `rolling_coverage` is taken over.
        false_alarm: The most chance of ever raising the alarm while nothing changes. The calibration's delta, if it has
            one, is added to it.
    """
    return _SingleLook(calibrated, log, truths, window=window, false_alarm=false_alarm, **reading).status()


class Monitor:
    """A `monitor` for a program that checks again and again, and that learns truths as it runs.

    Threads can share it. The arguments that are not listed here are as for `monitor`.

    Args:
        log: The logged predictions. The file need not exist yet, and it may be None if the truths are a queue.
    """

    _log_may_be_missing = True

    def __init__(
        self,
        calibrated: AnyCalibrated,
        log: Data | ReviewQueue | None,
        truths: Data | ReviewQueue | None = None,
        *,
        window: int = 200,
        false_alarm: float = 0.1,
        **reading: Unpack[Reading],
    ) -> None:
        _check(calibrated, window)
        log, truths = _opened(log), _opened(truths)
        if isinstance(log, ReviewQueue) and truths is None:
            log, truths = None, log
        if isinstance(log, ReviewQueue) or (log is None and not isinstance(truths, ReviewQueue)):
            raise InputError("Give a log and its truths, a log and a review queue, or a review queue alone.")
        self._calibrated = calibrated
        self._log = log
        self._truths = truths
        self._window = window
        self._false_alarm = false_alarm
        self._bounds = Bounds(calibrated, false_alarm)
        self._reading = checked_reading(reading)
        # The reading options are for the truths if there are any. A feed takes none but the format of its answers.
        is_plain = all(value in (None, {}) for name, value in reading.items() if name != "answer_format")
        if isinstance(truths, ReviewQueue) and not is_plain:
            raise InputError("A review queue is read as it is, so it takes no options for reading files.")
        self._log_feed = Feed.of(log, self._log_may_be_missing) if is_plain or truths is not None else None
        self._truths_feed = Feed.of(truths) if is_plain else None
        self._settings = to_json([__version__, calibrated.calibration_id, false_alarm, reading])
        self._database = self._lasting_state() or self._passing_state()

    def status(self) -> Monitoring:
        """Read what is new, and tell how the calibration is doing."""
        with self._after_the_log() as (state, reader):
            self._read_truths(state, reader)
            joining.join(state)
            self._check_sources(state)
            trials = trials_of(state)
            judging.judge_new(state, trials.rows, self._bounds, self._reading.get("answer_format"))
            return summary_of(state, trials, self._bounds, self._window)

    def add_outcome(self, id: object, truth: Mapping[str, object]) -> None:
        """Check the truth for a logged prediction, and append it to the log. A later one for the same id corrects it.

        Args:
            id: The id of the prediction.
            truth: A dict such as {"answer": "refund"}, {"correct": False} or {"y": 4.2}. For a gate, add "audited":
                True if the row was picked at random to be checked.
        """
        if self._log_feed is None:
            raise InputError("Outcomes are kept in the Router's log, so they need one that is a JSON Lines file.")
        calibrated = self._calibrated
        given = {column_name(name): value for name, value in truth.items() if column_name(name) != "id"}
        row = logs.truth_in(given, calibrated)
        if not logs.has_truth(row, calibrated):
            field = logs.truth_field(calibrated)
            raise InputError(f"An outcome needs the truth under {field!r}, or a verdict under 'correct'.")
        require_sample(Table("the outcome", [row], ["the outcome"]))
        logs.is_audited(row)  # which refuses a mark that is neither true nor false
        judging.verdict_in(row, "the outcome")  # and so does this, also for a row that is never judged
        name = as_key(category(id))
        with self._after_the_log(needed_id=name) as (state, _):
            if not (name and state.count("SELECT EXISTS (SELECT 1 FROM entries WHERE id = ?)", name)):
                raise UnknownIdError(f"The log has no decision with the id {excerpt(id)}.")
            line, kind, *_ = joining.prediction_of(state, name) or (0, Kind.FAILED)
            if kind == Kind.PROMISED:  # a truth that cannot be read would stop every later look
                entry = state.entries([line])[0].with_truth(row, "the outcome")
                judging.losses(state, [entry], self._reading.get("answer_format"))
        with appending(self._log_feed.path) as append:
            append([line_head() | {"id": id, OUTCOME: given}])

    @contextmanager
    def _after_the_log(self, needed_id: bytes | None = None) -> Iterator[tuple[MonitorState, LogReader]]:
        """Yield the state with the log's new lines in it. They stay there if the block finds a bad truth.

        They are left for later if only one id is needed, and the state has its prediction. Then nothing is written.
        """
        with self._database.transaction() as database:
            # A log that is no feed is read from its start each time, so no stored work may pass for its own.
            settings = self._settings if self._log_feed or self._log is None else None
            state = MonitorState(database, settings, self._calibrated, self._log_feed, self._truths_feed)
            reader = LogReader(state, self._false_alarm, own_truths=self._truths is None)
            if not (needed_id and joining.prediction_of(state, needed_id)):
                reader.read(self._parts_of_log(state))
                state.save()
            database.execute("SAVEPOINT log_is_read")
            try:
                yield state, reader
            except InputError:
                database.execute("ROLLBACK TO log_is_read")
                database.commit()
                raise
            state.save()

    def _parts_of_log(self, state: MonitorState) -> Iterator[Part]:
        if self._log_feed:
            return parts_of_feed(self._log_feed, state.progress.log, state)
        if self._log is None:
            return iter(())
        if self._truths is None:
            return map(Part, parts_of(self._log, logs.FIELDS, self._reading, None, PART_ROWS))
        return map(Part, read_parts(self._log, Layout(logs.FIELDS, takes_options=False)))

    def _read_truths(self, state: MonitorState, reader: LogReader) -> None:
        truths = self._truths
        if isinstance(truths, ReviewQueue):
            revision = truths.audit_revision()
            if revision is None or revision != state.progress.audit_revision:
                audits = truths.audited_table()
                reader.read(self._parts_of_log(state) if self._log_feed else ())  # for the newest audits' own lines
                joining.log_audits(state, audits, reader)
                joining.read_again(state, [audits])
                state.progress.audit_revision = revision
        elif self._truths_feed:
            joining.read_on(state, self._truths_feed)
        elif truths is not None:
            joining.read_again(state, parts_of(truths, logs.FIELDS, self._reading, None, PART_ROWS))

    def _check_sources(self, state: MonitorState) -> None:
        """A running program may have nothing to judge yet, which its result says."""

    def _lasting_state(self) -> Database | None:
        """Open the file in which the work on this log is kept between runs, if it is a feed and there can be one."""
        if self._log_feed is None:
            return None
        truths = self._truths.path if isinstance(self._truths, ReviewQueue) else self._truths
        source = Path(str(truths)).absolute() if is_file(truths) else truths is not None
        name = digest([self._log_feed.path, source]).hex()
        database = state_file(default_path().with_name("monitor") / f"{name}.sqlite", "rollback")
        for _ in ("as it is", "made anew"):
            with suppress(StorageError, InputError), database.transaction():
                return database
            with suppress(OSError):
                database.remove()
        return None

    def _passing_state(self) -> Database:
        return state_file(temporary_folder_for(self) / "monitor.sqlite", "scratch")


class _SingleLook(Monitor):
    """For one look, files that do not belong together are a mistake, and not an early stage."""

    _log_may_be_missing = False

    def _check_sources(self, state: MonitorState) -> None:
        log, truths = _name_of(self._truths if self._log is None else self._log), _name_of(self._truths)
        progress = state.progress
        if others := progress.other_calibrations:
            if not progress.counts.predictions:
                raise InputError(
                    f"{log} is from the calibration {min(others)}, not from {self._calibrated.calibration_id}. If it "
                    "was made with --alpha, pass that again."
                )
            warn(f"The rows of {len(others)} other calibration(s) in {log} are left out.")
        if self._truths is None or isinstance(self._truths, ReviewQueue):
            return
        query = "SELECT count(*), total(matched) FROM truths WHERE origin = ?"
        given, matched = state.database.execute(query, (int(Origin.GIVEN),)).fetchone()
        if progress.counts.predictions and given and not matched:
            raise InputError(f"No id of {truths} is in the log.")
        if not state.count("SELECT EXISTS (SELECT 1 FROM known)"):
            warn(f"{truths} has no truth for any logged prediction, so no alarm can be raised.")


def _name_of(data: object) -> str:
    if isinstance(data, ReviewQueue):
        return data.path.name
    return str(data) if is_file(data) else "the data"


def _opened(data: Data | ReviewQueue | None) -> Data | ReviewQueue | None:
    return ReviewQueue(str(data)) if is_file(data) and is_database(Path(str(data))) else data


def _check(calibrated: object, window: int) -> None:
    if not isinstance(calibrated, CalibratedTask):
        raise InputError("monitor needs a calibrated task: what .calibrate(...) or llmconf.load returns.")
    if isinstance(calibrated, BatchSelection):
        raise InputError(
            "A batch selection's guarantee is an average over batches, and no rate of single rows, so it "
            "cannot be monitored. Predict with the gate itself, and monitor that."
        )
    if type(window) is not int or window < 1:
        raise InputError(f"window must be a whole number, 1 or more; got {window!r}.")
    if calibrated.outdated:
        warn(calibrated.guarantee)
