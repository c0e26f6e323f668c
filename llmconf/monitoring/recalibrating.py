"""`recalibrate`: the next calibration from a queue's audits, beside the present one."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

from llmconf.backends.rehearsal import whole_job
from llmconf.backends.settings import check_count
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, LlmconfWarning
from llmconf.monitoring.refitting import refitted
from llmconf.routing import ReviewQueue
from llmconf.routing.audits import episode_of
from llmconf.storage.files import PathLike
from llmconf.tasks.calibrated import AnyCalibrated, CalibratedTask
from llmconf.tasks.escalation import BatchSelection, CalibratedEscalation
from llmconf.tasks.evaluating import evaluate_rows
from llmconf.tasks.evaluation import Evaluation
from llmconf.tasks.reading import table_of
from llmconf.terminal import text_table

_NEVER_PREDICTED = ("empty", "too_long")


@dataclass(frozen=True, repr=False)
class Recalibration:
    """A new calibration beside the one in use. `recalibrate` returns one.

    Attributes:
        present: The calibration in use.
        next: The new calibration.
        audits: The number of reviewed audits that made the new one.
        present_on_audits: The evaluation of the present one on those audits, which is a fair test.
        next_on_audits: The evaluation of the new one on them. That is no fair test, so go by its guarantee.
    """

    present: AnyCalibrated
    next: AnyCalibrated
    audits: int
    present_on_audits: Evaluation
    next_on_audits: Evaluation

    def to_dict(self) -> Row:
        """The comparison as `llmconf recalibrate --json` prints it."""
        return {
            "audits": self.audits,
            "present": self.present.summary() | {"on_audits": self.present_on_audits.to_dict()},
            "next": self.next.summary() | {"on_audits": self.next_on_audits.to_dict()},
        }

    def __repr__(self) -> str:
        present = _cells(self.present, self.present_on_audits)
        following = _cells(self.next, self.next_on_audits)
        lines = [[name, cell, following.get(name, "-")] for name, cell in present.items()]
        return (
            f"{text_table(['', 'present', 'next'], lines)}\n"
            f"The figures are on the {self.audits:,} audits. Those made the next calibration, so they flatter it.\n\n"
            f"Next: {self.next.guarantee}"
        )


def recalibrate(
    calibrated: AnyCalibrated,
    queue: ReviewQueue | PathLike,
    *,
    alpha: float | None = None,
    delta: float | None = None,
    last: int | None = None,
) -> Recalibration:
    """Calibrate again on a queue's reviewed audits, with the same model and settings, and compare the two.

    A gate keeps what its tiers have learnt, and only its thresholds are set anew.

    Args:
        calibrated: The calibration in use.
        queue: The review queue, or its file.
        alpha: The alpha of the new calibration. By default it is that of the present one.
        delta: Its delta, with the same default.
        last: Use only so many of the latest audits, as after the traffic has changed. An episode is not divided.
    """
    if not isinstance(calibrated, CalibratedTask) or isinstance(calibrated, BatchSelection):
        raise InputError("recalibrate needs the calibration that a Router uses: what llmconf.load returns.")
    if not isinstance(queue, ReviewQueue):
        if not Path(queue).is_file():
            raise InputError(f"There is no review queue {queue}.")
        queue = ReviewQueue(queue)
    table = _usable_audits(queue, calibrated, last)
    alpha = calibrated.alpha if alpha is None else alpha
    delta = calibrated.delta if delta is None else delta
    with whole_job():
        made = refitted(calibrated, table, alpha, delta)
    with warnings.catch_warnings(action="ignore", category=LlmconfWarning):  # those about the rows have been given
        figures = [evaluate_rows(each, each.adapter.read(table, labelled=True)) for each in (calibrated, made)]
    return Recalibration(calibrated, made, len(table.rows), *figures)


def _usable_audits(queue: ReviewQueue, calibrated: AnyCalibrated, last: int | None) -> Table:
    audits = queue.audited_table()
    kept = [at for at, row in enumerate(audits.rows) if _can_be_scored(row["decision"], calibrated)]
    if not kept:
        raise InputError(
            f"{queue.path.name} has no reviewed audits to calibrate on, and {queue.counts()['open_audits']:,} open "
            "ones. Review them from the oldest, with `llmconf review`."
        )
    if last is not None:
        start = max(len(kept) - check_count("last", last), 0)
        while start and (episode := episode_of(audits.rows[kept[start]])):
            if episode_of(audits.rows[kept[start - 1]]) != episode:
                break
            start -= 1
        kept = kept[start:]
    # Read as any labelled rows are. The decision is left out, since a pipeline would be shown it.
    rows = [{name: value for name, value in audits.rows[at].items() if name != "decision"} for at in kept]
    table = table_of(rows, calibrated.adapter.fields, {})
    return replace(table, name=audits.name, places=[audits.places[at] for at in kept], takes_options=False)


def _can_be_scored(decision: Row, calibrated: AnyCalibrated) -> bool:
    """No calibration answers an empty or over-long message. And a response that was never written has no labels."""
    if not decision.get("error"):
        return True
    return decision["reason"] not in _NEVER_PREDICTED and calibrated.loss.truth_field != "claims"


def _cells(calibrated: AnyCalibrated, evaluation: Evaluation) -> dict[str, str]:
    cells = {"calibration": calibrated.calibration_id, "alpha": f"{calibrated.alpha:g}", "rows": f"{calibrated.n:,}"}
    if isinstance(calibrated, CalibratedEscalation) and isinstance(calibrated.threshold, float):
        cells["threshold"] = f"{calibrated.threshold:.4g}" if calibrated.certified else "none"
    return cells | {title: cell for title, cell in evaluation.figures.cells().items() if title != "n"}
