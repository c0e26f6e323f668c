"""Which labelling the options of `llmconf label` ask for: of claims, of a random sample, or for a gate."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path

import click

from llmconf.backends import Usage
from llmconf.cli import options
from llmconf.cli.options import Arguments
from llmconf.cli.serve import listening
from llmconf.cli.task_options import task_options
from llmconf.data.cells import column_name
from llmconf.data.outputs import check_rows_output
from llmconf.data.tables import Data, read_rows
from llmconf.labelling.asking import Asking, LabelledTask, read_to_label
from llmconf.labelling.claims import Labelling
from llmconf.labelling.keys import row_keys
from llmconf.labelling.rounds import GateSession
from llmconf.labelling.samples import SamplePlan, SampleSession
from llmconf.labelling.sessions import LabelSession
from llmconf.labelling.verdicts import ClaimSession
from llmconf.storage.documents import to_json
from llmconf.storage.files import STDIN
from llmconf.tasks.choice.label_lists import read_labels, read_tools
from llmconf.tasks.escalation import Escalation
from llmconf.tasks.escalation.budget.asking import earlier_labels
from llmconf.tasks.escalation.tiers.sources import TierSource
from llmconf.tasks.reading import checked_reading

_ROWS_TO_TELL_THE_TASK = 200
_READING = {str(each.name) for each in options.reading.options}
_LISTENING = {str(each.name) for each in listening.options}
_CALLING = {str(each.name) for each in options.model.options}
_JUDGE = {"judge", "judge_base_url", "judge_api_key_env"}
# What says which labels there are. A dearer model and the next command are told these too.
_KINDS_OF_LABEL = {"choices", "tools", "schema", "scale", "ties"}
_OF_ANY_LABELLING = {"data", "output", "budget", "task", "seed", "unit", "import_encoding", *_LISTENING, *_READING}
_OF_THE_LABELLER = {"show", "truth"}
_OF_DRAWING = {"task", "max_samples", "admit", "equivalence", "schema", "tools", "scale"}
_OF_ONE_RUN = {"max_calls", "dry_run", "pool"}


class LabelJob:
    """The options of one run. Any that this kind of labelling would ignore is refused."""

    def __init__(self, arguments: Arguments, parameters: Sequence[click.Parameter]) -> None:
        self._given = {name: value for name, value in arguments.items() if value not in (None, ())}
        self._parameters = {str(each.name): each for each in parameters}
        self._reading = checked_reading(options.reading.given(arguments))
        self._data: Data = arguments["data"]
        if self._data == STDIN:  # which can be read only once
            self._data = read_rows(
                STDIN, encoding=self._reading.pop("encoding", None), header=self._reading.pop("header", None)
            )
        self._output: str | None = arguments["output"]
        first_rows = read_to_label(self._data, self._reading, _ROWS_TO_TELL_THE_TASK)
        self._asking = self._asked_for().for_rows(first_rows, has_model="model" in self._given)
        self._has_context = first_rows.has("context")
        self._is_claims = self._asking.task == "claims"
        self._is_gate = not self._is_claims and not self._given.keys().isdisjoint({"model", "alpha", "judge"})
        self.judge: str | None = arguments["judge"] or (arguments["model"] if self._is_claims else None)
        self._check_options()

    def _asked_for(self) -> Asking:
        given = self._given
        if len(lists := given.keys() & {"choices", "tools", "scale", "ties"}) > 1:
            raise click.UsageError(f"Give only one of {' and '.join(map(self._flag, sorted(lists)))}.")
        labels: Sequence[str] | None = given.get("scale")
        if "choices" in given:
            labels = [label for label, _ in read_labels(given["choices"], given.get("encoding"))]
        elif "tools" in given:
            labels = [name for name, _ in read_tools(given["tools"], given.get("encoding"))]
        elif given.get("ties") is False:
            labels = ("A", "B")
        task: LabelledTask | None = given.get("task") or given.get("over")
        if "scale" in given:
            task = task or "rating"
        truth = given.get("truth") and column_name(given["truth"])
        return Asking(task, labels, given.get("schema"), truth, given.get("show", ()))

    def _check_options(self) -> None:
        if self._is_claims:
            of_a_judge = _JUDGE | _CALLING if self.judge else set()
            why = "is not for the labelling of claims. For other labels of these rows, give --task or --truth"
            self._refuse_all_but(_OF_ANY_LABELLING | {"language"} | of_a_judge, why)
        elif not self._is_gate:
            why = "is for a gate, which needs --model or --alpha"
            self._refuse_all_but(_OF_ANY_LABELLING | _KINDS_OF_LABEL | _OF_THE_LABELLER, why)
        elif self._asking.truth or self._asking.task == "regression":
            raise click.UsageError("These labels are of a random sample, which takes no --model, --alpha or --judge.")
        elif not ("budget" in self._given and self._output):
            raise click.UsageError("Labelling for a gate needs --budget, and -o for the rows that are drawn.")
        elif not self.judge:
            self._refuse_all_but(self._given.keys() - _JUDGE, "is for --judge")

    def _refuse_all_but(self, names: Collection[str], why: str) -> None:
        if unused := sorted(name for name in self._given if name not in names):
            raise click.UsageError(f"{self._flag(unused[0])} {why}.")

    def _flag(self, name: str) -> str:
        return self._parameters[name].opts[-1]

    def check_output(self, sheets: Sequence[str | None]) -> None:
        """Refuse an output that is one of the inputs, or that cannot be written."""
        if self._output is None:
            return
        check_rows_output(self._output, [*options.input_files(self._given), self._given.get("schema"), *sheets])
        if self._is_gate and Path(self._output).suffix.lower() != ".jsonl":
            raise click.UsageError("The rows that are drawn for a gate go in a .jsonl file. Name one with -o.")

    def session(self, usage: Usage) -> LabelSession:
        """Start the labelling, or take it up from its output."""
        if self._is_claims:
            return self._claims()
        if not self._is_gate:
            return SampleSession(read_to_label(self._data, self._reading), self._asking, self._plan, self._output)
        assert self._output
        gate, keywords = self._gate(usage)
        earlier = earlier_labels(self._output, self._data)
        return GateSession(gate.labelling(self._data, earlier=earlier, **keywords), self._asking, self._output)

    def judged(self, usage: Usage) -> LabelSession:
        """Have the judge give the labels that are lacking, and return the labelling as it then is."""
        calling = {"model": self.judge, "base_url": self._given.get("judge_base_url")}
        calling["api_key_env"] = self._given.get("judge_api_key_env")
        if self._is_claims:
            session = self._claims()
            settings = options.model.given(self._given | {"depends_on": None}) | options.model.given(calling)
            session.labelling.by_judge(**settings, usage=usage)
            session.save()
            return session
        shared = {
            name: self._given.get(name) for name in (*_KINDS_OF_LABEL, "criterion", "cache", "max_calls", "dry_run")
        }
        is_a_pipeline = str(self.judge).startswith("py:")
        if self._over in ("sampling", "extraction"):  # one dear call a label, and no vote
            calling["max_samples"] = 1
            calling["temperature"] = None if is_a_pipeline else 0.0
        elif is_a_pipeline:
            calling["scoring"] = "logprobs"  # which takes its first reply
        dearer, _ = task_options(self._over or "choice").build(shared | calling, usage)
        gate, keywords = self._gate(usage)
        assert isinstance(dearer, TierSource)
        gate.calibrate_from(self._data, dearer, labels=self._output, **keywords)
        return self.session(usage)

    @property
    def _plan(self) -> SamplePlan:
        return SamplePlan(self._given.get("budget"), self._given.get("seed", 0), self._given.get("unit"))

    def _claims(self) -> ClaimSession:
        splitting = {"language": self._given["language"]} if "language" in self._given else {}
        if self._given.keys().isdisjoint({"budget", "seed", "unit"}):
            return ClaimSession(Labelling(self._data, **splitting, **self._reading), self._output)
        table = read_to_label(self._data, self._reading)
        draws = self._plan.draws(table, row_keys(table.rows, self._plan.seed), whole_units=False)
        return ClaimSession(Labelling([table.rows[at] for at in chain(*draws)], **splitting), self._output)

    @property
    def _over(self) -> str | None:
        """The task that a gate's model does, or None for a recorded confidence."""
        return None if self._asking.task == "escalation" else self._asking.task

    def _of_the_gate(self) -> Arguments:
        """The options that `llmconf calibrate escalation` needs to make this gate."""
        left_out = (_OF_ANY_LABELLING | _OF_THE_LABELLER | _JUDGE) - {"seed", "unit"}
        if self._over is None:  # then the list is only for the labeller
            left_out |= _KINDS_OF_LABEL
        answers_once = self._given.get("model", "").startswith("py:") and not self._given.keys() & _OF_DRAWING
        over = {} if self._over in (None, "choice") or answers_once else {"over": self._over}
        return over | {name: value for name, value in self._given.items() if name not in left_out}

    def _gate(self, usage: Usage) -> tuple[Escalation, Arguments]:
        gate, keywords = task_options("escalation").build(self._of_the_gate(), usage)
        assert isinstance(gate, Escalation)
        sizes = {name: self._given[name] for name in ("budget", "alpha", "pool") if name in self._given}
        return gate, keywords | sizes | self._reading

    def next_command(self) -> str:
        """Return the command that uses the labels."""
        output = str(self._output)
        if self._asking.truth:
            unit = ["--unit", self._plan.unit] if self._plan.unit else []
            return shlex.join(
                ["llmconf", "estimate", output, "--truth", self._asking.truth, *unit, "--judge", "COLUMN"]
            )
        if self._is_gate:
            passed_on = {name: value for name, value in self._of_the_gate().items() if name not in _OF_ONE_RUN}
        else:
            kept = {"unit"} if self._over is None else {"unit", "language", *_KINDS_OF_LABEL}
            passed_on = {name: value for name, value in self._given.items() if name in kept}
        words = chain.from_iterable(_as_typed(self._parameters[name], value) for name, value in passed_on.items())
        task = "escalation" if self._is_gate else str(self._asking.task)
        command = shlex.join(["llmconf", "calibrate", task, output, *words, "-o", "calibration.json"])
        is_grounded = self._is_claims and self._has_context  # then its words are enough to score a claim
        needs_a_model = not (self._is_gate or is_grounded or task in ("escalation", "regression"))
        return f"{command} (with --model, unless the rows have scores)" if needs_a_model else command


def _as_typed(parameter: click.Parameter, value: object) -> Iterator[str]:
    """Yield the words that give an option this value."""
    flag = parameter.opts[-1]
    if isinstance(value, bool):
        yield flag if value else parameter.secondary_opts[0]
    elif isinstance(value, dict) and parameter.multiple:
        yield from chain.from_iterable((flag, f"{name}={part}") for name, part in value.items())
    elif isinstance(value, list) and parameter.multiple:
        yield from chain.from_iterable((flag, part.replace("\n", "\\n")) for part in value)
    elif isinstance(value, list):
        yield from (flag, ",".join(value))
    else:
        yield from (flag, to_json(value) if isinstance(value, dict) else str(value))
