"""Which rows to label next for a gate, given the answers so far. It asks nobody itself."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from llmconf.core.risk.gates import Gate
from llmconf.core.risk.top_down import wanted_labels
from llmconf.data.cells import excerpt, is_missing
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, warn
from llmconf.storage.calibrations import FORMAT_VERSION
from llmconf.tasks.escalation.budget.design import design_pool
from llmconf.tasks.escalation.budget.draw import Draw, Scored, Use
from llmconf.tasks.escalation.budget.labels import label_of
from llmconf.tasks.escalation.budget.scoring import PoolScorer, confidences_of
from llmconf.tasks.escalation.calibrated import CalibratedEscalation
from llmconf.tasks.escalation.details import EscalationDetails
from llmconf.tasks.escalation.fit import EscalationMethod, TieredRows, warn_of_failures
from llmconf.tasks.provenance import Provenance

_FIRST_ROUND = 20  # enough to tell how the answers are written; hardly a walk starts below it


class RowToLabel(NamedTuple):
    """A row to ask about. `key` names it in every run, and `row` is as the traffic has it, without any label."""

    key: str
    row: Row


class Round(NamedTuple):
    """The rows to ask about next, all within the budget.

    Attributes:
        purpose: "train" if their labels teach the model or size the pool, and "certify" if they set the threshold.
        rows: The rows, in the order in which to ask, each as a `RowToLabel`.
        at_once: How many of the first are needed, whatever the answers are. The rest may turn out not to be.
    """

    purpose: Literal["train", "certify"]
    rows: list[RowToLabel]
    at_once: int


class GateLabelling:
    """The way from traffic to a gate, one round of labels at a time. `Escalation.labelling` makes one.

    Ask about the rows of `next_round`, and `record` each answer, until there is no round left. `marked_rows` is the
    whole state: given back as `earlier`, it continues the same labelling, also with a larger budget.
    """

    def __init__(self, draw: Draw, read: Callable[[Table], TieredRows], budget: int) -> None:
        self.budget = budget
        self._draw = draw
        settings = draw.settings
        self._method = EscalationMethod(
            alpha=settings.alpha, delta=settings.delta, tolerance=settings.tolerance, seed=settings.seed
        )
        self._scoring = PoolScorer(draw, read(draw.table()), self._method)
        self._positions = {row.key: at for at, row in enumerate(draw.rows)}
        self._wrong: dict[int, bool] = {}

    @property
    def answers(self) -> Mapping[str, object]:
        """The answers so far, by key. That of a skipped row is None."""
        return {row.key: next(iter(row.label.values()), None) for row in self._draw.rows if row.label is not None}

    @property
    def spent(self) -> int:
        """The number of rows that were answered or skipped."""
        return sum(row.label is not None for row in self._draw.rows)

    @property
    def table(self) -> Table:
        """The drawn rows without their labels, in the order of `marked_rows`."""
        return self._draw.table()

    @property
    def certified(self) -> bool:
        """Whether the labels so far give a gate that answers any row."""
        return self._is_frozen and not self._gate().walks[0].shut

    def position_of(self, key: str) -> int:
        """Give the position of a row among `marked_rows`."""
        if key not in self._positions:
            raise InputError(f"No row that was drawn from {self._draw.name} has the key {key!r}.")
        return self._positions[key]

    def next_round(self) -> Round | None:
        """Give the rows to ask about next, or None if the budget is spent or more labels cannot help."""
        left = self.budget - self.spent
        if left <= 0:
            return None
        if waiting := self._waiting_outside()[:left]:
            return self._round("train", waiting, len(waiting))
        gate = self._gate()
        wanted = wanted_labels(gate, left)
        if not len(wanted.rows):
            return None
        at_once = min(max(wanted.at_once, _FIRST_ROUND - self.spent), len(wanted.rows))
        return self._round("certify", [self._pool[row] for row in wanted.rows.tolist()], at_once)

    def record(self, key: str, answer: object, answer_format: str | None = None) -> Row:
        """Keep the answer to a row, and return the marked row. None skips it, and then it counts as wrong.

        An answer that cannot be read is an error, and changes nothing. For a recorded confidence, True or False says
        whether the recorded answer is right.
        """
        position = self.position_of(key)
        drawn = self._draw.rows[position]
        before = drawn.row, drawn.label
        label = {} if is_missing(answer) else label_of(self._scoring.adapter.tiers[0], drawn.row, answer)
        if label == drawn.label:
            return self._draw.marked(position)
        self._changing(position)
        drawn.label = label
        if answer_format is not None:
            drawn.row = drawn.row | {"answer_format": answer_format}
        try:
            self._scoring.check_label(position)
        except InputError:
            drawn.row, drawn.label = before
            raise
        return self._draw.marked(position)

    def forget(self, key: str) -> None:
        """Take back the answer to a row."""
        position = self.position_of(key)
        if self._draw.rows[position].label is not None:
            self._changing(position)
            self._draw.rows[position].label = None

    def marked_rows(self) -> list[Row]:
        """Give every drawn row, labelled or not, with its marks. `Escalation.calibrate` makes the gate from them."""
        return list(map(self._draw.marked, range(len(self._draw.rows))))

    def calibration(self) -> CalibratedEscalation:
        """Give the gate that the labels so far certify. Rows of the pool without a label count as wrong."""
        if self._waiting_outside() or (self.spent >= self.budget and not self._draw.settings.sized):
            raise InputError(
                f"The labelling of {self._draw.name} is not finished: no row of its pool has a label yet. Continue it "
                f"with `llmconf label` (calibrate_from in Python), and a budget above the {self.spent:,} labels so far."
            )
        gate = self._gate()
        self._scoring.check_labels()
        failed = Counter(each.failure for each in self._scored if each.failure)
        warn_of_failures(failed, len(self._pool))
        self._warn_if_none_matches()
        return CalibratedEscalation(
            adapter=self._scoring.adapter,
            tiers=[self._scoring.tier],
            rule=gate.checked(),
            details=EscalationDetails.of(
                self._scoring.guards, self._scoring.whole_calls, self._scoring.layout(), self._draw.settings.labelled_by
            ),
            seed=self._method.seed,
            provenance=self._provenance(dict(failed)),
            labelled=self.marked_rows(),
        )

    def _warn_if_none_matches(self) -> None:
        """A model is seldom wrong wherever it is surest. More likely, the labels are written in another way."""
        judged = [self._draw.rows[at] for at in self._wrong if self._draw.rows[at].label]
        if judged and all(self._wrong.values()) and (last := judged[-1]).scored and "answer" in (last.label or {}):
            warn(
                f"No answer of the model equals its label, so check that they are written alike. For {last.place} the "
                f"model gave {excerpt(last.scored.answer)}, and the label is {excerpt(self.answers[last.key])}."
            )

    def _round(self, purpose: Literal["train", "certify"], positions: list[int], at_once: int) -> Round:
        rows = (self._draw.rows[at] for at in positions)
        return Round(purpose, [RowToLabel(row.key, dict(row.row)) for row in rows], at_once)

    @property
    def _is_frozen(self) -> bool:
        """Whether the pool has a label, after which neither the model nor the pool may change."""
        return any(row.use == "pool" and row.label is not None for row in self._draw.rows)

    def _changing(self, position: int) -> None:
        """Forget what follows from a label that is about to change."""
        drawn = self._draw.rows[position]
        if drawn.use == "pool":
            if drawn.scored is None:
                raise InputError(f"{drawn.place} is in the pool, whose labels come after the others.")
            self._wrong.pop(position, None)
            return
        if drawn.use == "spare":
            raise InputError(f"{drawn.place} is not one of the rows that were asked about.")
        if self._is_frozen:
            raise InputError(
                f"{drawn.place}: this label can no longer change, since the pool is being labelled for the model and "
                "the plan that it gave."
            )
        if drawn.use == "pilot":
            return
        self._scoring.forget_training()
        if self._draw.rows[-1].scored is not None:
            vars(self).pop("_scored", None)
            for row in self._draw.rows:
                row.scored = None

    def _waiting_outside(self) -> list[int]:
        """List the rows outside the pool that need a label, after picking more of them if that is due."""
        if self._is_frozen:
            return []
        draw = self._draw
        waiting = [at for at in draw.positions("train", "pilot") if draw.rows[at].label is None]
        if waiting:
            return waiting
        if (lacking := draw.settings.training - len(draw.positions("train"))) > 0:
            if picks := self._scoring.pick_training_rows(lacking):
                return self._put_to("train", picks)
            draw.settle(training=len(draw.positions("train")))  # the traffic has too few distinct rows
        if draw.settings.pilot and not draw.positions("pilot"):
            picks = self._scoring.pick_pilot_rows(draw.settings.pilot)
            draw.settle(pilot=len(picks))
            return self._put_to("pilot", picks)
        return []

    def _put_to(self, use: Use, positions: list[int]) -> list[int]:
        for at in positions:
            self._draw.rows[at].use = use
        return positions

    @cached_property
    def _pool(self) -> list[int]:
        """The positions of the pool's rows. Its size is settled here, from the rows outside it alone."""
        draw = self._draw
        reserved = draw.positions("pool")
        if draw.settings.sized:
            return reserved
        labels = max(self.budget - self.spent, 1)
        rows, start, top_tie = design_pool(draw.settings, self._scoring, labels, len(reserved))
        for at in reversed(reserved[rows:]):
            del self._positions[draw.rows.pop(at).key]
        draw.settle(rows=len(draw.rows), sized=True, start=start, top_tie=top_tie)
        return reserved[:rows]

    @cached_property
    def _scored(self) -> list[Scored]:
        """What the model made of the pool. It is kept with the rows, so that a random model is asked only once."""
        rows = [self._draw.rows[at] for at in self._pool]
        kept = [row.scored for row in rows if row.scored is not None]
        if len(kept) == len(rows):
            self._scoring.check(self._pool, kept)
            return kept
        scored = self._scoring.score(self._pool)
        for row, own in zip(rows, scored, strict=True):
            row.scored = own
        return scored

    def _gate(self) -> Gate:
        scored = dict(zip(self._pool, self._scored, strict=True))
        labelled = [self._draw.rows[at].label is not None for at in self._pool]
        new = [at for at, has_label in zip(self._pool, labelled, strict=True) if has_label and at not in self._wrong]
        self._wrong.update(zip(new, self._scoring.wrong(new, [scored[at] for at in new]), strict=True))
        settings = self._draw.settings
        return Gate(
            confidences_of(self._scored),
            np.array([self._wrong.get(at, True) for at in self._pool], dtype=np.bool_),
            settings.alpha,
            settings.delta,
            settings.seed,
            bound=settings.bound,
            labelled=np.array(labelled, dtype=np.bool_),
            start=settings.start,
            top_tie=settings.top_tie,
        )

    def _provenance(self, failed: dict[str, int]) -> Provenance:
        settings = self._draw.settings
        cases = self._scoring.cases
        pool = [cases[at] for at in self._pool]
        asked = [case.short_hash() for case in pool if case.has_content]
        outside = [at for at in self._draw.positions("train", "pilot") if self._draw.rows[at].label is not None]
        return Provenance(
            group_by=None,
            unit=settings.unit,
            columns=settings.columns,
            repeated_rows=settings.repeated_units if settings.unit else len(asked) - len(set(asked)),
            failed_rows=failed,
            row_hashes=[case.short_hash() for case in pool],
            tuning_hashes=[cases[at].short_hash() for at in outside],
            other_columns=sorted({name for case in pool for name in case.columns}),
            format_version=FORMAT_VERSION,
        )
