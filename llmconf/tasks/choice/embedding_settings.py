"""The settings of `MultipleChoice` that concern embeddings, and the spec that they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from llmconf.backends import Backend, BackendOptions, Model, backend
from llmconf.backends.embeddings import is_embedder
from llmconf.backends.settings import check_count
from llmconf.data import shipped
from llmconf.data.tables import Data, Row, Table
from llmconf.errors import InputError, option
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.embedding import options_of_embedder
from llmconf.tasks.choice.rows import FIELDS, Question
from llmconf.tasks.choice.spec import EMBEDDING, ChoiceSpec
from llmconf.tasks.choice.unlabelled import without_copies
from llmconf.tasks.empty_messages import usable_positions
from llmconf.tasks.reading import Reading, table_of, with_texts_as_rows
from llmconf.text.templates import Template

_LONG_LIST = 26  # past which the letters run out
_SHORTLIST = 10
_AN_EMBEDDER = "embed:sentence-transformers/all-MiniLM-L6-v2"
_BESIDE_A_LANGUAGE_MODEL = ("embedder", "embedder_options", "shortlist", "nearest")
_OF_PROMPTS = ("system", "template", "few_shot", "readouts", "scoring", "votes")


@dataclass(frozen=True)
class EmbeddingSettings:
    """The keywords as the user gave them. `model_options` are those of the task's model."""

    unlabelled: Data | None
    embedder: Model | None
    embedder_options: BackendOptions | None
    shortlist: int | None
    nearest: int | None
    model_options: BackendOptions

    def __post_init__(self) -> None:
        if self.shortlist:
            check_count("shortlist", self.shortlist, least=2)
        if self.nearest:
            check_count("nearest", self.nearest)

    @property
    def beside_a_language_model(self) -> dict[str, object]:
        """The settings that need both a language model and an embedder."""
        return {name: getattr(self, name) for name in _BESIDE_A_LANGUAGE_MODEL}

    def refuse_unused(self, model: Model | None, of_prompts: Mapping[str, object]) -> None:
        """Refuse a setting that needs a language model, or an embedder beside one, where there is none."""
        beside = self.beside_a_language_model
        if is_embedder(model) and (name := _first_given({**of_prompts, **beside})):
            raise InputError(f"{option(name)} is for a language model, and the model here only embeds. Leave it out.")
        if model is not None and self.embedder is None and (name := _first_given(beside)):
            raise InputError(f"{option(name)} needs {option('embedder')}, such as {_AN_EMBEDDER}.")

    @cached_property
    def opened(self) -> Backend | None:
        """The embedder beside the language model, if there is one."""
        if self.embedder is None:
            return None
        return backend(self.embedder, **options_of_embedder(self.embedder, self.embedder_options, self.model_options))

    def added_to(self, spec: ChoiceSpec) -> ChoiceSpec:
        """A language model's spec with the embedder beside it, if there is one."""
        if self.opened is None:
            return spec
        prompted = [readout for readout in spec.readouts if readout != EMBEDDING]
        if not prompted:
            raise InputError(f"The language model would not be used. Give the embedder as {option('model')}.")
        if spec.nearest:
            if any("context" not in Template(source).variables for source in spec.template.values()):
                raise InputError("The nearest examples are shown with the context. Put {{ context }} in the template.")
            spec = spec.changed(examples_template=shipped.template("label_examples").strip())
        labels = len(spec.labels or ())
        shortlist = self.shortlist
        if shortlist is None and labels > _LONG_LIST:
            shortlist = _SHORTLIST
        return spec.changed(
            embedder=self.opened.fingerprint,
            readouts=[EMBEDDING, *prompted],
            shortlist=shortlist if shortlist and shortlist < labels else 0,
        )

    def traffic(self, adapter: ChoiceAdapter, labelled: Table, reading: Reading) -> list[Question]:
        """The unlabelled rows, less those that are in the table."""
        if self.unlabelled is None:
            return []
        if not adapter.learns_from_labels:
            raise InputError(f"Only an embedding model, such as {_AN_EMBEDDER}, learns from {option('unlabelled')}.")
        rows = with_texts_as_rows(self.unlabelled, adapter.row_of_text)
        of_a_file: Reading = {**reading, "columns": None} if rows is self.unlabelled else {}
        read = partial(adapter.reader.read, labelled=False)
        try:
            table = table_of(rows, FIELDS, of_a_file, usual_columns=reading.get("columns"))  # bare texts have none
            traffic = read(table.part(usable_positions(table, read)))
        except InputError as error:
            raise InputError(f"In {option('unlabelled')}: {error}") from None
        if not traffic:
            raise InputError(f"{option('unlabelled')} has no rows.")
        return without_copies(traffic, read(labelled))


def settings_of_tiers(tiers: Sequence[Row]) -> list[Row]:
    """Divide settings that all tiers of a cascade were given. Each keeps those that its kind of model uses."""
    if len({is_embedder(tier.get("model")) for tier in tiers}) == 1:
        return list(tiers)
    divided = []
    for tier in tiers:
        unused: Sequence[str] = ()
        if is_embedder(tier.get("model")):
            unused = _OF_PROMPTS + _BESIDE_A_LANGUAGE_MODEL
        elif "embedder" not in tier:
            unused = ["unlabelled"]
        divided.append({name: value for name, value in tier.items() if name not in unused})
    return divided


def _first_given(settings: Mapping[str, object]) -> str | None:
    return next((name for name, value in settings.items() if value is not None), None)
