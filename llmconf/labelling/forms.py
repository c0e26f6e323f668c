"""What is asked about a row for each task, and how the reply is written into the row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from llmconf.data.cells import category, excerpt, is_missing, structure
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option
from llmconf.labelling.blanks import Blank, OptionBlank, VerdictBlank, lettered
from llmconf.storage.documents import to_json
from llmconf.tasks.choice.rows import QuestionReader
from llmconf.tasks.escalation.rows import cell_of_tier

Label = dict[str, object]  # a value for each blank that was filled in, by the blank's name
RIGHT_ANSWER = "The right answer"
_MOST_LETTERED = 16  # A to P, so that q, which stops the terminal, is never an option's letter


@dataclass(frozen=True)
class Form:
    """The blanks to fill in for a row. Each becomes a column of the labelled row.

    `shown` is what the labeller sees beside the row's own input, and `fixed` are columns that go with every label.
    """

    blanks: Sequence[Blank]
    shown: Mapping[str, str] = field(default_factory=dict)
    fixed: Mapping[str, object] = field(default_factory=dict)

    def read(self, cells: Mapping[str, object]) -> Label | None:
        """Return the label in the cells of a sheet or a reply, or None if they are all empty."""
        filled = [blank for blank in self.blanks if not is_missing(cells.get(blank.name))]
        if not filled:
            return None
        if empty := [blank.name for blank in self.blanks if not (blank in filled or blank.optional)]:
            raise InputError(f"{empty[0]} is empty, and {filled[0].name} is not. Fill in both, or neither.")
        return {blank.name: blank.read(cells[blank.name]) for blank in filled}

    def has_columns_in(self, row: Row) -> bool:
        """Tell whether a row of an output has the columns of this form, filled in or not."""
        return self.unlabelled({}).keys() <= row.keys()

    def label_in(self, row: Row) -> Label | None:
        """Return the label of a row that `labelled` made."""
        return self.read(row)

    def labelled(self, row: Row, label: Label) -> Row:
        return self.unlabelled(row) | label | dict(self.fixed)

    def unlabelled(self, row: Row) -> Row:
        """Return the row without what could pass for its label, such as the answer that a model gave in a log."""
        stale = ("aliases", "answer_format", "correct")
        kept = {name: value for name, value in row.items() if name not in stale}
        return kept | dict.fromkeys(blank.name for blank in self.blanks)


class ColumnForm(Form):
    """A form that adds one column, and leaves the rest of the row as it is."""

    def unlabelled(self, row: Row) -> Row:
        return row | {blank.name: None for blank in self.blanks}


@dataclass(frozen=True)
class ComparingForm(Form):
    """A form that asks blind for the right option, and works out which of the recorded `predictions` are `correct`.

    `predictions` are by the column that gets the verdict.
    """

    predictions: Mapping[str, object] = field(default_factory=dict)

    def labelled(self, row: Row, label: Label) -> Row:
        answer = label["answer"]
        right = answer if isinstance(answer, list) else [answer]
        verdicts = {column: predicted in right for column, predicted in self.predictions.items()}
        return super().labelled(row, label) | verdicts


def option_forms(table: Table, labels: Sequence[str] | None, prompt: str = RIGHT_ANSWER) -> list[Form]:
    """Ask for one of a fixed list of labels, or else for one of each row's own options."""
    as_text = {"answer_format": "text"}
    if labels:
        return [Form([OptionBlank("answer", prompt, tuple(labels))], fixed=as_text)] * len(table.rows)
    forms = []
    for question in QuestionReader(variables=()).read(table, labelled=False):
        if question.options is None:
            raise InputError(f"{question.place}: its options have no names. List them with {option('choices')}.")
        has_letters = len(question.options) <= _MOST_LETTERED
        blank = OptionBlank("answer", RIGHT_ANSWER, question.options, lettered=has_letters)
        listed = lettered(question.options) if has_letters else "\n".join(question.options)
        forms.append(Form([blank], {"options": listed}, as_text))
    return forms


def verdict_forms(table: Table, labels: Sequence[str] | None) -> list[Form]:
    """Ask about rows that have a recorded confidence. Without `labels`, only the answer itself can be judged."""
    tiers = _tiers_of(table)
    columns = {"correct" if tier is None else f"correct_{tier.casefold()}": tier for tier in tiers}
    predictions = [
        {column: cell_of_tier(row, "prediction", tier)[1] for column, tier in columns.items()} for row in table.rows
    ]
    if labels:
        return _comparing_forms(table, OptionBlank("answer", RIGHT_ANSWER, tuple(labels)), predictions)
    titles = {column: column.replace("correct", "prediction", 1) for column in columns}
    blanks = [VerdictBlank(column, f"Is the {title} right? yes or no") for column, title in titles.items()]
    return [
        Form(blanks, {titles[column]: as_shown(answer) for column, answer in predicted.items()})
        for predicted in predictions
    ]


def _comparing_forms(table: Table, blank: OptionBlank, predictions: Sequence[Mapping[str, object]]) -> list[Form]:
    as_options = [{column: _as_option(blank, answer) for column, answer in each.items()} for each in predictions]
    for column, first in predictions[0].items():
        if all(each[column] is None for each in as_options):
            raise InputError(
                f"No prediction of {table.name} is one of the labels, so every one would count as wrong. The first is "
                f"{excerpt(first)}. To name another column, pass --column prediction=NAME (columns= in Python)."
            )
    return [ComparingForm([blank], predictions=each) for each in as_options]


def _as_option(blank: OptionBlank, prediction: object) -> object:
    try:
        return blank.read(prediction)
    except InputError:  # an answer that is not on the list is a wrong one
        return None


def _tiers_of(table: Table) -> Sequence[str | None]:
    first = table.rows[0]
    if isinstance(by_tier := structure(first.get("confidence")), Mapping):
        return list(by_tier)
    named = [name.removeprefix("confidence_") for name in first if name.startswith("confidence_")]
    return named if named and not table.has("confidence") else [None]


def as_shown(cell: object) -> str:
    """Return a cell as a labeller reads it."""
    plain = cell if isinstance(cell, str) else structure(cell)
    return to_json(plain, indent=1) if isinstance(plain, Mapping | list | tuple) else category(plain)
