"""From a question to the requests of each read-out."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from llmconf.backends import Chat, Labels, Likelihoods
from llmconf.backends.pipeline import is_pipeline
from llmconf.data import shipped
from llmconf.data.cells import letters
from llmconf.data.conversations import Message, merged
from llmconf.errors import InputError
from llmconf.storage.files import PathLike
from llmconf.tasks.adapter import few_shot_table
from llmconf.tasks.choice.option_order import OptionOrder, shuffled, shuffled_as_first_released, without_own_letters
from llmconf.tasks.choice.rows import Question, QuestionReader
from llmconf.tasks.choice.spec import TEMPLATE_OF, ChoiceSpec, TemplateKind
from llmconf.text.templates import Template, template_source

Family = Literal["choice", "label", "tool"]  # of built-in templates
_KINDS: tuple[TemplateKind, ...] = ("letter", "text")
_LISTS_OPTIONS = frozenset({"options", "choices"})
_NO_CONTENT = "N/A"


class Option(NamedTuple):
    """An option as a template sees it."""

    letter: str
    text: str
    description: str


class Ask(NamedTuple):
    """A request, and for each of its continuations the position of the option that it stands for."""

    request: Labels | Likelihoods
    order: Sequence[int]


def template_sources(
    template: PathLike | Mapping[TemplateKind, PathLike] | None, family: Family
) -> dict[TemplateKind, str]:
    """The text of the letter and text templates. One template serves both, unless it shows no options."""
    sources = {kind: shipped.template(f"{family}_{kind}").strip() for kind in _KINDS}
    if isinstance(template, Mapping):
        if not template or not set(template) <= set(sources):
            raise InputError(f"A map of templates has the keys 'letter' and 'text'; got {list(template)}.")
        return {kind: template_source(given) for kind, given in template.items()}
    if template is not None:
        source = template_source(template)
        return dict.fromkeys(_KINDS, source) if Template(source).variables & _LISTS_OPTIONS else {"text": source}
    return sources


def question_reader(spec: ChoiceSpec) -> QuestionReader:
    labels = tuple(label for label, _ in spec.labels) if spec.labels else None
    if is_pipeline(spec.model):
        return QuestionReader(labels, spec.pools, variables=())
    used = {name for source in spec.template.values() for name in Template(source).variables}
    return QuestionReader(labels, spec.pools, used - _LISTS_OPTIONS if used else ("question",))


class OptionPrompts:
    """The prompts of a spec. They are built from it alone, so that calibration and use cannot differ."""

    def __init__(self, spec: ChoiceSpec) -> None:
        self._templates = {kind: Template(source) for kind, source in spec.template.items()}
        self._descriptions = dict(spec.labels or ())
        self._current = spec.has_newest_text_rules
        self._seed = spec.shuffle_seed
        self._examples_template = Template(spec.examples_template) if spec.nearest else None
        self._system = Message("system", spec.system or "")
        table = few_shot_table(spec.few_shot)
        self.examples = question_reader(spec).read(table, labelled=True) if table.rows else []

    def asks(self, question: Question, readout: str) -> list[Ask]:
        """letter: one request. rotated: one per rotation. text: with the question, then without it."""
        kind = TEMPLATE_OF[readout]
        orders = self._order(question).rotations()
        if readout == "text":
            texts = [name for name, value in question.shown.items() if isinstance(value, str)]
            blank = dict.fromkeys(["question", *texts], _NO_CONTENT) | {"context": ""}
            return [self._ask(kind, question, orders[0]), self._ask(kind, question, orders[0], blank)]
        return [self._ask(kind, question, order) for order in (orders if readout == "rotated" else orders[:1])]

    def _ask(
        self, kind: TemplateKind, question: Question, order: list[int], blank: Mapping[str, str] | None = None
    ) -> Ask:
        options = self._options(question, order)
        turns = [*(() if blank else question.history), self._turn(kind, question, options, blank)]
        messages, texts = merged([self._system, *self._shots[kind], *turns]), tuple(o.text for o in options)
        if kind == "text":
            return Ask(Likelihoods(Chat(messages, self._templates[kind].cue), _continuations(texts)), order)
        return Ask(Labels(Chat(messages), tuple(option.letter for option in options), texts), order)

    @cached_property
    def _shots(self) -> dict[TemplateKind, list[Message]]:
        shots: dict[TemplateKind, list[Message]] = {kind: [] for kind in self._templates}
        for example in self.examples:
            order = self._order(example).rotations()[0]
            options = self._options(example, order)
            if example.truth not in order:
                raise InputError(f"{example.place}: its answer must be one of its options.")
            right = options[order.index(example.truth)]
            for kind, template in self._templates.items():
                reply = f"{template.cue} {right.text}" if kind == "text" else right.letter
                shots[kind] += [*example.history, self._turn(kind, example, options), Message("assistant", reply)]
        return shots

    def _order(self, question: Question) -> OptionOrder:
        if self._descriptions:  # a fixed list keeps its order, and so is a prefix that all rows share
            return OptionOrder(question.shortlist or list(range(question.width)), [])
        shuffle = shuffled if self._current else shuffled_as_first_released
        return shuffle(question.options or (), question.identity(), self._seed)

    def depends_on_the_rules(self, question: Question) -> bool:
        """Tell whether the first text rules and the current ones show this question's options differently."""
        options = question.options or ()
        if without_own_letters(options) != list(options):
            return True
        arguments = (options, question.identity(), self._seed)
        return not self._descriptions and shuffled(*arguments) != shuffled_as_first_released(*arguments)

    def _options(self, question: Question, order: Sequence[int]) -> list[Option]:
        assert question.options is not None
        # Past Z all codes have one length, so that none is the start of another.
        skipped = sum(codes for codes in (26, 26**2) if len(order) > codes)
        texts = without_own_letters(question.options) if self._current else question.options
        return [
            Option(letters(place), texts[at], self._descriptions.get(question.options[at], ""))
            for place, at in enumerate(order, skipped)
        ]

    def _turn(
        self, kind: TemplateKind, question: Question, options: list[Option], blank: Mapping[str, str] | None = None
    ) -> Message:
        values = {
            **question.prompt_values(),
            "options": options,
            "choices": [option.text for option in options],
        }
        if self._examples_template and question.examples:
            examples = self._examples_template.render({"examples": question.examples}, question.place)
            values["context"] = "\n\n".join(filter(None, [examples, question.context]))
        values |= blank or {}
        template = self._templates[kind]
        # A letter is the whole reply, because few servers can continue one that has been opened.
        return Message("user", template.render(values, question.place, with_cue=kind != "text"))


def _continuations(texts: Sequence[str]) -> tuple[str, ...]:
    # Left open, "New York" could never be less likely than "New York City".
    ending = ".\n" if any(longer.startswith(shorter) for shorter, longer in pairwise(sorted(set(texts)))) else ""
    return tuple(f" {text}{ending}" for text in texts)
