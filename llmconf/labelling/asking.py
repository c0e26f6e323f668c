"""Which task some rows are for, and so what a labeller is shown and asked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from llmconf.data.cells import column_name, is_missing
from llmconf.data.conversations import message_list, read_turn
from llmconf.data.examples import COMMON_FIELDS, passages
from llmconf.data.fine_tuning import take_labels
from llmconf.data.tables import Data, Row, Table
from llmconf.errors import InputError
from llmconf.labelling.blanks import Blank, NumberBlank, OptionBlank, ScoreBlank
from llmconf.labelling.forms import RIGHT_ANSWER, ColumnForm, Form, as_shown, option_forms, verdict_forms
from llmconf.labelling.objects import call_form, object_form
from llmconf.tasks.choice.rows import gives_options
from llmconf.tasks.extraction.recognising import shows_objects
from llmconf.tasks.extraction.schemas import SchemaSource
from llmconf.tasks.reading import Reading, parts_of

LabelledTask = Literal["choice", "sampling", "claims", "extraction", "pairwise", "rating", "escalation", "regression"]

# The columns that a labeller always sees. Any other could hold a model's choice, so it is shown only when named.
_INPUTS = ("context", "messages", "question", "reference")
_JUDGED = {"pairwise": ("response_a", "response_b"), "rating": ("response",)}
_ANY_JUDGED = ("response", "response_a", "response_b", "answer", "prediction")
_RECORDED = ("choices", "probs", "logits", "samples", "confidence", "lower", "upper", "claims", "proposed")
_A_NUMBER = re.compile(r"\W*\d[\d\W]*(e[-+]?\d+)?")
_ONE_TO_FIVE = ("1", "2", "3", "4", "5")


def read_to_label(data: Data, reading: Reading, size: int | None = None) -> Table:
    """Read all rows, or about the first `size`, with every conversation whole."""
    known = COMMON_FIELDS.union(_INPUTS, _ANY_JUDGED, _RECORDED) - {"messages"}
    return next(parts_of(data, known, reading, None, size))


@dataclass(frozen=True)
class Asking:
    """What the user said about the labels.

    task    None until `for_rows` has found it, and where there is a `truth`
    labels  a fixed list of labels, tools, ratings or verdicts
    schema  that of the objects
    truth   a new column for a person's verdict on what the row holds
    show    further columns that the labeller sees
    """

    task: LabelledTask | None = None
    labels: Sequence[str] | None = None
    schema: SchemaSource | None = None
    truth: str | None = None
    show: Sequence[str] = ()

    def for_rows(self, table: Table, has_model: bool) -> Self:
        """Return this with the task that the rows are for, unless it is settled."""
        if self.truth and (self.task or self.schema):
            raise InputError("--truth asks for a verdict or a rating, so it takes neither --task nor --schema.")
        if not table.rows:
            raise InputError(f"{table.name} has no rows.")
        return self if self.task or self.truth else replace(self, task=self._task_of(table, has_model))

    def _task_of(self, table: Table, has_model: bool) -> LabelledTask:
        first = table.rows[0]
        if not (self.labels or self.schema) and (table.has("claims") or _has_responses(table)):
            return "claims"
        if table.has("response_a"):
            return "pairwise"
        if not has_model and any(name == "confidence" or name.startswith("confidence_") for name in first):
            return "escalation"
        if self.schema or shows_objects(table):
            return "extraction"
        if self.labels or gives_options(first) or table.has("probs") or table.has("logits"):
            return "choice"
        predicted = first.get("prediction")
        is_a_number = isinstance(predicted, int | float) or _A_NUMBER.fullmatch(str(predicted).strip())
        return "regression" if not has_model and (is_a_number or table.has("lower")) else "sampling"

    def check(self, table: Table) -> None:
        """Refuse a column for the truth that has values, since those may not be from a random sample."""
        for row, place in zip(table.rows, table.places, strict=True):
            if self.truth and not is_missing(row.get(self.truth)):
                raise InputError(
                    f"{place} has a value for {self.truth!r} already, which may not be from a random sample. Name a "
                    "new column with --truth."
                )

    def hide_logged_answers(self, table: Table) -> None:
        """Take the assistant's last turn out of each conversation, as calibration does, so that labels are blind."""
        if not self.truth:
            take_labels(table.rows, table.places, "response" if self.task == "rating" else "answer")

    def forms(self, table: Table) -> list[Form]:
        if self.schema and self.task != "extraction":
            raise InputError(f"--schema is for the task extraction, and these rows are for {self.task}.")
        if self.task == "escalation":
            return verdict_forms(table, self.labels)
        if self.task == "choice":
            return option_forms(table, self.labels)
        if self.task == "pairwise":
            return option_forms(table, self.labels or ("A", "B", "tie"), "The better response")
        if self.task == "rating":
            scale = self.labels or _ONE_TO_FIVE
            return option_forms(table, scale, f"Your rating, from {scale[0]} to {scale[-1]}")
        return [self._form_of_every_row(table)] * len(table.rows)

    def _form_of_every_row(self, table: Table) -> Form:
        if self.truth and self.labels:
            return ColumnForm([OptionBlank(self.truth, "Your verdict", tuple(self.labels))])
        if self.truth:
            return ColumnForm([ScoreBlank(self.truth, "yes or no, or a rating")])
        if self.task == "extraction":
            return call_form(self.labels) if self.labels else object_form(table, self.schema)
        if self.labels:
            raise InputError(f"A list of labels has no meaning for the task {self.task}.")
        if self.task == "regression":
            return Form([NumberBlank("y", "The true value")])
        return Form([Blank("answer", RIGHT_ANSWER)])

    def shown_columns(self, table: Table) -> list[str]:
        """The columns that a labeller sees, in their order."""
        named = list(map(column_name, self.show))
        if missing := [name for name in named if not table.has(name)]:
            raise InputError(f"{table.name} has no column {missing[0]!r}. Its columns are: {table.column_names()}.")
        judged = _ANY_JUDGED if self.truth else _JUDGED.get(str(self.task), ())
        if columns := [name for name in dict.fromkeys([*_INPUTS, *judged, *named]) if table.has(name)]:
            return columns
        if not table.has("id"):
            raise table.missing_column("question", " to show, nor messages, context, id or any named by --show")
        return ["id"]


def _has_responses(table: Table) -> bool:
    """Tell whether the rows have long answers, in a column or as the last turn of a conversation."""
    first = dict(table.rows[0])
    take_labels([first], table.places[:1], "response")
    return "response" in first or table.has("response")


def shown_cells(row: Row, columns: Sequence[str]) -> dict[str, str]:
    """Return what a labeller reads of a row."""
    cells = {name: _shown(name, row[name]) for name in columns if not is_missing(row.get(name))}
    return {name: cell for name, cell in cells.items() if cell}


def _shown(column: str, cell: object) -> str:
    if column == "messages":
        turns = (read_turn(item).as_message() for item in message_list(cell))
        return "\n".join(f"{turn.role}: {turn.content}" for turn in turns)
    return "\n\n".join(passages(cell)) if column == "context" else as_shown(cell)
