"""`MultipleChoice`: from labelled questions to a calibration."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Unpack

from llmconf.backends import BackendOptions, Model
from llmconf.backends.embeddings import is_embedder
from llmconf.core.sets.label_scores import LabelScoreName
from llmconf.data.columns import column_of
from llmconf.data.score_lists import ScoreLists
from llmconf.data.tables import Data, Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.files import PathLike
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.calibrated import CalibratedChoice
from llmconf.tasks.choice.embedding_settings import EmbeddingSettings
from llmconf.tasks.choice.fit import ChoiceMethod, fit
from llmconf.tasks.choice.label_lists import read_labels, read_tools
from llmconf.tasks.choice.pipeline import spec_for_a_pipeline
from llmconf.tasks.choice.prompts import Family, question_reader, template_sources
from llmconf.tasks.choice.rows import FIELDS, Question
from llmconf.tasks.choice.spec import EMBEDDING, TEMPLATE_OF, ChoiceSpec, TemplateKind
from llmconf.tasks.evaluation import SetEvaluation
from llmconf.tasks.letter_scoring import Way, choose_way
from llmconf.tasks.model_task import ModelTask
from llmconf.tasks.pipelines import refuse_prompt_settings
from llmconf.tasks.reading import Reading, table_of
from llmconf.tasks.spec import NEWEST_TEXT_RULES
from llmconf.tasks.task import Fitted


class MultipleChoice(ModelTask[ChoiceSpec, ChoiceAdapter, ChoiceMethod, CalibratedChoice, SetEvaluation]):
    """A task that gives each question a set of options, which holds the right one with a chosen probability.

    Args:
        model: "hf:NAME", "openai:NAME", an embedding model as "embed:NAME", or anything else that `llmconf.backend`
            takes. Leave it out if the rows carry their own `probs` or `logits`.
        choices: One list of labels for all rows, in a text, JSON or CSV file. In Python, also a list, or a map from
            each label to its description.
        tools: A JSON list of OpenAI tool schemas to choose among, in place of choices. The label no_tool is added.
        system: A system prompt.
        template: A file with your own Jinja template for the prompt. In Python, also its text, or a map with the keys
            letter and text.
        few_shot: Labelled rows to show as examples in every prompt.
        readouts: The ways of scoring the options to consider: letter, text, rotated and embedding, or the names of
            recorded lists of scores. The tuning rows decide among them.
        scoring: How to tell which option the model chooses. Default: logprobs if the model gives log-probabilities, or
            else votes.
        votes: How often each question is asked, when scoring by votes. Default: 10.
        pools: The options come from retrieval, so a right answer that is not among them is a miss and not an error.
        unlabelled: Traffic without labels, which an embedding model learns from. The labelled rows may be among it.
        embedder: An embedding model whose scores are combined with those of the language model.
        embedder_options: The keywords of `llmconf.backend` for that embedder.
        shortlist: With an embedder, how many of the likeliest labels a prompt lists, or 0 for all. Default: 10 if there
            are more than 26 labels.
        nearest: With an embedder, how many of the most similar labelled rows a prompt shows. The calibration then holds
            the training rows' texts. Default: 0.
        depends_on: Whatever else the scores depend on, such as {"corpus": "v7"}.
        backend_options: The keywords of `llmconf.backend`, such as `dtype` and `cache`.
    """

    calibrated_type = CalibratedChoice
    adapter_type = ChoiceAdapter
    _spec_type = ChoiceSpec
    _method_type = ChoiceMethod

    def __init__(
        self,
        model: Model | None = None,
        *,
        choices: PathLike | Iterable[object] | None = None,
        tools: PathLike | Iterable[object] | None = None,
        system: str | None = None,
        template: PathLike | Mapping[TemplateKind, PathLike] | None = None,
        few_shot: Data | None = None,
        readouts: Sequence[str] | None = None,
        scoring: Way | None = None,
        votes: int | None = None,
        pools: bool | None = None,
        unlabelled: Data | None = None,
        embedder: Model | None = None,
        embedder_options: BackendOptions | None = None,
        shortlist: int | None = None,
        nearest: int | None = None,
        depends_on: Mapping[str, object] | None = None,
        **backend_options: Unpack[BackendOptions],
    ) -> None:
        super().__init__(model, backend_options)
        if tools is not None and choices is not None:
            raise InputError("Give tools or choices, not both.")
        self._choices = choices
        self._tools = tools
        self._system = system
        self._template = template
        self._few_shot = few_shot
        self._readouts = [readouts] if isinstance(readouts, str) else readouts
        self._scoring = scoring
        self._votes = votes
        self._pools = pools
        self._depends_on = depends_on
        self._embedding = EmbeddingSettings(unlabelled, embedder, embedder_options, shortlist, nearest, backend_options)
        of_prompts = {"system": system, "template": template, "few_shot": few_shot, "scoring": scoring, "votes": votes}
        self._embedding.refuse_unused(model, of_prompts)

    def calibrate(
        self,
        data: Data,
        alpha: float = 0.1,
        *,
        holdout: float | None = None,
        delta: float | None = None,
        score: LabelScoreName = "lac",
        group_by: str | None = None,
        per_class: bool = False,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedChoice:
        """Calibrate on labelled rows, so that a set misses the right option at a rate of at most `alpha`.

        Args:
            data: The labelled rows. They must be a random sample of the same traffic as the new rows.
            alpha: The share of new rows whose set may miss the right option.
            holdout: The share of the rows to keep back and evaluate on. The result is the calibration's `holdout`.
            delta: The chance that an unlucky sample of labels breaks the promise. Without it, the promise holds on
                average over such samples.
            score: How probabilities become sets. Default: lac, which gives the smallest sets on average. The others
                adapt more to how hard each question is.
            group_by: A column whose every value gets a threshold and a guarantee of its own.
            per_class: Give each label of a fixed list a threshold and a guarantee of its own.
            unit: A column that marks related rows, such as the turns of a conversation. They stay together, and count
                once. Without one, rows with `episode` and `step` are calibrated so that every step of an episode is
                covered.
            merge_repeats: Whether rows that ask the same count once. By default they do so only in a named eval set or
                an evaluation harness's log, since live traffic repeats too.
            tune: Whether some rows may be set aside to learn better scores from. With False, all set the threshold.
            seed: The seed of the split, the order of the options and the draws of a randomised score.
        """
        method = ChoiceMethod(
            alpha=alpha,
            holdout=holdout,
            delta=delta,
            score=score,
            group_by=group_by,
            per_class=per_class,
            unit=unit,
            merge_repeats=merge_repeats,
            tune=tune,
            seed=seed,
        )
        return self._calibrate(data, method, reading)

    def adapter_for(self, table: Table, seed: int, reading: Reading) -> ChoiceAdapter:
        adapter = super().adapter_for(table, seed, reading)
        adapter.unlabelled = self._embedding.traffic(adapter, table, reading)
        return adapter

    def readouts_for(self, adapter: ChoiceAdapter, rows: Sequence[Question]) -> list[str]:
        """The read-outs, or recorded prompts, that a calibration on these rows considers."""
        named = self._among(adapter.spec.readouts or ScoreLists.of(column_of(rows, "scores")).names())
        if self._embedding.embedder is not None and EMBEDDING not in named:  # giving an embedder names its read-out
            return [EMBEDDING, *named]
        return named

    def _fit_rows(
        self, adapter: ChoiceAdapter, table: Table, method: ChoiceMethod, reading: Reading
    ) -> Fitted[CalibratedChoice]:
        rows = adapter.read(table, True, reading.get("answer_format"))
        return fit(adapter, rows, self.readouts_for(adapter, rows), method, reading)

    def _settings(self, base: ChoiceSpec, reading: Reading) -> Mapping[str, object]:
        settings: dict[str, object] = {"system": self._system, "pools": self._pools, "depends_on": self._depends_on}
        settings |= {"shortlist": self._embedding.shortlist, "nearest": self._embedding.nearest}
        if self._choices is not None:
            settings["labels"] = read_labels(self._choices, reading.get("encoding"))
        if self._tools is not None:
            settings["labels"] = read_tools(self._tools, reading.get("encoding"))
        if self._template is not None:
            settings["template"] = template_sources(self._template, self._family(base.changed(**settings)))
        if self._few_shot is not None:
            settings["few_shot"] = _few_shot_rows(self._few_shot, base.changed(**settings), reading)
        if named := {name: value for name, value in (("way", self._scoring), ("votes", self._votes)) if value}:
            settings["scoring"] = base.scoring.dump() | named
        return settings

    def _family(self, spec: ChoiceSpec) -> Family:
        if self._tools is not None:
            return "tool"
        return "label" if spec.labels else "choice"

    def _for_model(self, spec: ChoiceSpec, table: Table, seed: int) -> ChoiceSpec:
        if self.calls_a_pipeline:
            prompting = {"system": self._system, "template": self._template, "few_shot": self._few_shot}
            refuse_prompt_settings(readouts=self._readouts, **prompting, **self._embedding.beside_a_language_model)
            return spec_for_a_pipeline(spec, self._scoring, self._votes)
        only_embeds = is_embedder(self._model)
        if (only_embeds or self._embedding.embedder is not None) and not spec.labels:
            raise InputError(f"An embedding model needs one label list: pass {option('choices')} or {option('tools')}.")
        if not only_embeds:
            spec = spec.changed(template=spec.template or template_sources(None, self._family(spec)))
        question_reader(spec).check_columns(table, labelled=False)  # before the model is probed
        spec = spec.changed(text_rules=NEWEST_TEXT_RULES)
        if only_embeds:
            return spec.changed(readouts=self._among([EMBEDDING]))
        spec = spec.changed(
            scoring=choose_way(self._backend, self._scoring, self._votes),
            readouts=self._usable_readouts(spec),
            shuffle_seed=seed,
        )
        return self._embedding.added_to(spec)

    def _adapter(self, spec: ChoiceSpec, model: Model | None) -> ChoiceAdapter:
        embedder = self._embedding.opened
        options = self._embedding.embedder_options if embedder is None else None
        return self.adapter_type(spec, model, embedder=embedder, embedder_options=options, **self._backend_options)

    def _usable_readouts(self, spec: ChoiceSpec) -> list[str]:
        """Unless read-outs are named: all that the model can give, less the dear ones where calls cost money."""
        possible = [readout for readout, kind in TEMPLATE_OF.items() if kind in spec.template]
        if self._readouts is not None or "letter" not in possible:
            return self._among(possible if self._embedding.embedder is None else [EMBEDDING, *possible])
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


def _few_shot_rows(few_shot: Data, spec: ChoiceSpec, reading: Reading) -> list[Row]:
    reader = question_reader(spec)
    examples = reader.read(table_of(few_shot, FIELDS, reading), True, reading.get("answer_format"))
    return [replace(example, id=None).to_row(with_options=reader.labels is None) for example in examples]
