"""From a user's settings, and from what the rows carry, to the fingerprint of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llmconf.adapters.letter_scoring import choose_way
from llmconf.adapters.option_prompts import READOUTS, TEMPLATE_OF, question_reader, template_sources
from llmconf.adapters.options import OptionScorer
from llmconf.backends import Backend, backend
from llmconf.data.label_lists import read_labels
from llmconf.data.recorded import has_scores, shared_fingerprint
from llmconf.data.tables import Table
from llmconf.errors import InputError, option, warn
from llmconf.storage.documents import as_stored
from llmconf.storage.fingerprints import Fingerprint, require_match
from llmconf.tasks.choice.reading import Reading, table_of

_DEFAULTS: Fingerprint = {"task": "choice", "model": None, "labels": None, "pools": False, "depends_on": {}}
_LIVE_DEFAULTS: Fingerprint = {
    **_DEFAULTS, "model": "", "system": None, "template": {}, "few_shot": [], "readouts": [], "shuffle_seed": 0,
    "scoring": {},
}  # fmt: skip


@dataclass(frozen=True)
class Settings:
    """None is what the user left open: score records then decide it, or the default does."""

    model: Any
    backend_options: Mapping[str, Any]
    choices: Any
    system: str | None
    template: Any
    few_shot: Any
    readouts: Sequence[str] | None
    scoring: str | None
    votes: int | None
    pools: bool | None
    depends_on: Mapping[str, Any] | None

    def scorer(self, table: Table, seed: int, reading: Reading) -> OptionScorer:
        if not table.rows:
            raise InputError(f"{table.name} has no rows.")
        if (inherited := shared_fingerprint(table)) is not None:
            _check_whole(inherited, table.name)
            require_match(inherited, self._stated(inherited, reading), "A setting", table.name)
            named = {"way": self.scoring, "votes": self.votes}
            scoring = inherited["scoring"] | {name: value for name, value in named.items() if value is not None}
            require_match(inherited, {"scoring": scoring}, "A setting", table.name)
            return OptionScorer(inherited, self.model, **self.backend_options)
        stated = self._stated(_DEFAULTS, reading)
        if any(map(has_scores, table.rows)):
            if any(setting is not None for setting in (self.model, self.system, self.template, self.few_shot)):
                warn(f"{table.name} carries its own scores, so no model or prompt is used, now or in prediction.")
            return OptionScorer({name: stated.get(name, default) for name, default in _DEFAULTS.items()})
        if self.model is None:
            raise InputError(
                f"{table.name} has no probs or logits, so it needs a model: pass {option('model')}, "
                "such as hf:HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        templates = stated.get("template") or template_sources(None, "labels" in stated)
        fingerprint = _LIVE_DEFAULTS | stated | {"shuffle_seed": seed, "template": templates}
        question_reader(fingerprint).check_columns(table, labelled=False)  # before a probe is paid for
        fingerprint["scoring"] = choose_way(self._backend, self.scoring, self.votes)
        fingerprint["readouts"] = self._readouts(templates)
        return OptionScorer(fingerprint | self._backend.fingerprint, self._backend)

    @cached_property
    def _backend(self) -> Backend:
        return backend(self.model, **self.backend_options)

    def _stated(self, base: Fingerprint, reading: Reading) -> Fingerprint:
        stated: Fingerprint = {
            "labels": None if self.choices is None else read_labels(self.choices, reading.get("encoding")),
            "pools": self.pools,
            "depends_on": self.depends_on,
            "system": self.system,
        }
        stated = {name: value for name, value in stated.items() if value is not None}
        if self.template is not None:
            stated["template"] = template_sources(self.template, bool((base | stated)["labels"]))
        if self.few_shot is not None:
            stated["few_shot"] = self._few_shot_rows(base | stated, reading)
        return dict(as_stored(stated))

    def _few_shot_rows(self, fingerprint: Fingerprint, reading: Reading) -> list[dict[str, Any]]:
        reader = question_reader(fingerprint)
        examples = reader.read(table_of(self.few_shot, reading), True, reading.get("answer_format"))
        rows = [example.to_row(with_options=reader.labels is None) | example.shown for example in examples]
        return [{name: value for name, value in row.items() if name != "id"} for row in rows]

    def _readouts(self, templates: Mapping[str, str]) -> list[str]:
        """Unless they are named: all that the model can give, less the dear ones where calls cost money."""
        possible = self.chosen([readout for readout in READOUTS if TEMPLATE_OF[readout] in templates])
        if self.readouts is not None or "letter" not in possible:
            return possible
        if self.scoring not in (None, "logprobs") or self.votes:
            return ["letter"]
        wanted = {"letter": True, "text": self._backend.supports("likelihoods"), "rotated": not self._backend.paid}
        return [readout for readout in possible if wanted[readout]]

    def chosen(self, available: Sequence[str]) -> list[str]:
        """The read-outs or recorded prompts to consider, in the order of `available`."""
        if self.readouts is None:
            return list(available)
        if not self.readouts or not set(self.readouts) <= set(available):
            raise InputError(f"readouts must be among {', '.join(available)} here; got {list(self.readouts)}.")
        return [name for name in available if name in self.readouts]


def _check_whole(fingerprint: Fingerprint, name: str) -> None:
    for field, example in _LIVE_DEFAULTS.items():
        if field not in fingerprint or (example is not None and type(fingerprint[field]) is not type(example)):
            raise InputError(f"The fingerprint in {name} has no valid {field!r}. Score the rows again.")
    if fingerprint["task"] != "choice":
        raise InputError(f"{name} holds scores for the task {fingerprint['task']!r}, not for choice.")
