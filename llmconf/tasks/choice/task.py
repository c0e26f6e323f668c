"""`MultipleChoice`: from labelled questions to a calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Unpack

from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import CURRENT_RULES, Fingerprint
from llmconf.tasks.adapter import Scorer
from llmconf.tasks.choice.adapter import OptionScorer
from llmconf.tasks.choice.calibrated import CalibratedChoice
from llmconf.tasks.choice.fit import ChoiceMethod, fit
from llmconf.tasks.choice.label_lists import read_labels, read_tools
from llmconf.tasks.choice.prompts import READOUTS, TEMPLATE_OF, question_reader, template_sources
from llmconf.tasks.choice.rows import FIELDS, Question
from llmconf.tasks.letter_scoring import choose_way
from llmconf.tasks.model_task import ModelTask
from llmconf.tasks.reading import Reading, table_of


class MultipleChoice(ModelTask[Question, CalibratedChoice]):
    """Sets of options that hold the right one with a chosen probability.

    model       "hf:NAME", "openai:NAME", or anything else that `llmconf.backend` takes; none for recorded scores
    choices     one label list for all rows: a list, a map from label to description, or a file
    tools       in its place, OpenAI tool schemas or a JSON file of them; the label "no_tool" is added
    system      a system prompt
    template    Jinja text or a file, or a map of them with the keys "letter" and "text"
    few_shot    labelled rows to show in every prompt
    readouts    which of "letter", "text" and "rotated", or which recorded prompts, to consider
    scoring     how letters are scored: "logprobs" where the model gives them, or else "votes"; or "verbalised"
    votes       the draws for each question, when scoring by votes; 10 by default
    pools       the options are retrieved, and a truth that is not among them is a miss, not an error
    depends_on  whatever else the scores depend on, such as {"corpus": "v7"}

    Further arguments, such as dtype and cache, go to `llmconf.backend`.
    """

    _scorer_type, _method_type = OptionScorer, ChoiceMethod
    _sweep_alphas = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
    _recorded_defaults: ClassVar = {"task": "choice", "model": None, "labels": None, "pools": False, "depends_on": {}}
    _live_defaults: ClassVar = {
        "model": "", "system": None, "template": {}, "few_shot": [], "readouts": [], "scoring": {}, "shuffle_seed": 0,
    }  # fmt: skip

    def __init__(
        self,
        model: Any = None,
        *,
        choices: Any = None,
        tools: Any = None,
        system: str | None = None,
        template: PathLike | Mapping[str, PathLike] | None = None,
        few_shot: Any = None,
        readouts: Sequence[str] | None = None,
        scoring: str | None = None,
        votes: int | None = None,
        pools: bool | None = None,
        depends_on: Mapping[str, Any] | None = None,
        **backend_options: Any,
    ) -> None:
        super().__init__(model, backend_options)
        if tools is not None and choices is not None:
            raise InputError("Give tools or choices, not both.")
        self._tools = tools
        self._choices, self._template, self._few_shot = choices, template, few_shot
        self._readouts = [readouts] if isinstance(readouts, str) else readouts
        self._scoring, self._votes = scoring, votes
        self._plain_settings = {"system": system, "pools": pools, "depends_on": depends_on}

    def calibrate(
        self,
        data: Any,
        alpha: float = 0.1,
        *,
        holdout: float | None = None,
        delta: float | None = None,
        score: str = "lac",
        group_by: str | None = None,
        per_class: bool = False,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedChoice:
        """Calibrate on labelled rows, so that a set misses the right option at a rate of at most `alpha`.

        holdout    the share of rows to keep back and evaluate on; the result is in `.holdout`
        delta      make the bound hold with probability 1 - delta, not just on average
        score      lac (the default and the smallest sets), aps, raps or saps
        group_by   a column whose every value gets a threshold and a guarantee of its own
        per_class  the same for every label of a fixed list
        unit       a column that marks correlated rows, which are split together and count once. Without one, rows
                   with `episode` and `step` are calibrated so that every step of an episode is covered
        tune       False sets the threshold on all rows, and learns nothing
        seed       decides the split, the order of the options and the draws of a randomised score
        """
        common: dict[str, Any] = {"holdout": holdout, "delta": delta, "group_by": group_by, "unit": unit, "seed": seed}
        common["merge_repeats"] = merge_repeats
        method = ChoiceMethod(alpha=alpha, score=score, per_class=per_class, tune=tune, **common)
        return self._calibrate(data, method, reading)

    def _fit(
        self, scorer: OptionScorer, rows: list[Question], method: ChoiceMethod, reading: Reading
    ) -> tuple[CalibratedChoice, list[Question]]:
        return fit(scorer, rows, self.sources(scorer, rows), method, reading)

    def sources(self, scorer: Scorer[Question], rows: Sequence[Question]) -> list[str]:
        """The read-outs, or recorded prompts, to consider."""
        recorded = sorted({name for question in rows for name in question.scores})
        return self._among(scorer.fingerprint.get("readouts", recorded))

    def _stated(self, base: Fingerprint, reading: Reading) -> Fingerprint:
        stated: Fingerprint = {name: value for name, value in self._plain_settings.items() if value is not None}
        if self._choices is not None:
            stated["labels"] = read_labels(self._choices, reading.get("encoding"))
        if self._tools is not None:
            stated["labels"] = read_tools(self._tools, reading.get("encoding"))
        if self._template is not None:
            stated["template"] = template_sources(self._template, self._kind(base | stated))
        if self._few_shot is not None:
            stated["few_shot"] = self._few_shot_rows(base | stated, reading)
        if named := {name: value for name, value in (("way", self._scoring), ("votes", self._votes)) if value}:
            stated["scoring"] = base["scoring"] | named
        return stated

    def _kind(self, fingerprint: Fingerprint) -> str:
        return "tool" if self._tools is not None else "label" if fingerprint["labels"] else "choice"

    def _few_shot_rows(self, fingerprint: Fingerprint, reading: Reading) -> list[Row]:
        reader = question_reader(fingerprint)
        examples = reader.read(table_of(self._few_shot, FIELDS, reading), True, reading.get("answer_format"))
        return [replace(example, id=None).to_row(with_options=reader.labels is None) for example in examples]

    def _for_model(self, fingerprint: Fingerprint, table: Table, seed: int) -> Fingerprint:
        templates = fingerprint["template"] or template_sources(None, self._kind(fingerprint))
        question_reader(fingerprint | {"template": templates}).check_columns(table, labelled=False)  # before a probe
        scoring = choose_way(self._backend, self._scoring, self._votes)
        readouts = self._usable(templates)
        return {"template": templates, "scoring": scoring, "readouts": readouts, "shuffle_seed": seed, **CURRENT_RULES}

    def _usable(self, templates: Mapping[str, str]) -> list[str]:
        """Unless read-outs are named: all that the model can give, less the dear ones where calls cost money."""
        possible = self._among([readout for readout in READOUTS if TEMPLATE_OF[readout] in templates])
        if self._readouts is not None or "letter" not in possible:
            return possible
        if self._scoring not in (None, "logprobs") or self._votes:
            return ["letter"]
        wanted = {"letter": True, "text": self._backend.supports("likelihoods"), "rotated": not self._backend.paid}
        return [readout for readout in possible if wanted[readout]]

    def _among(self, available: Sequence[str]) -> list[str]:
        """The read-outs or recorded prompts to consider, in the order of `available`."""
        if self._readouts is None:
            return list(available)
        if not self._readouts or not set(self._readouts) <= set(available):
            raise InputError(f"readouts must be among {', '.join(available)} here; got {list(self._readouts)}.")
        return [name for name in available if name in self._readouts]
