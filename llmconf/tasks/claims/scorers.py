"""How credible a claim is. Each scorer takes claims with their responses, and gives a number or a failure."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice, takewhile
from operator import is_not
from typing import cast

from llmconf.backends import Backend, Chat, Failure, Likelihoods, Run, Sample
from llmconf.backends.pipeline import is_pipeline
from llmconf.data.cells import text
from llmconf.tasks import plugins
from llmconf.tasks.asking import answer_for, generate_for
from llmconf.tasks.claims.pipeline import other_responses
from llmconf.tasks.claims.rows import Claim, Response
from llmconf.tasks.claims.spec import GROUNDING, ClaimsSpec
from llmconf.tasks.letter_scoring import Scoring
from llmconf.tasks.yes_or_no import chances_of_first
from llmconf.text.evidence import IndexedEvidence
from llmconf.text.grounding import FIXED_WEIGHTS, ground
from llmconf.text.markdown.leaning import ClaimReading

_FROM_THE_CHEAPEST = (
    GROUNDING,
    "entailment",
    "function",
    "likelihood",
    "p_true",
    "decisions",
    "verbalised",
    "consistency",
)

Pair = tuple[Response, Claim]
Score = float | Failure
Indexer = Callable[[tuple[str, ...]], IndexedEvidence]


def cost_rank(name: str) -> int:
    """Rank a scorer by what it usually costs, from 0 for the cheapest."""
    return _FROM_THE_CHEAPEST.index("function" if plugins.is_callable(name) else name)


def evidence_of(spec: ClaimsSpec, row: Response, claim: Claim) -> tuple[str, ...]:
    if spec.evidence == "context":
        return (row.context,) if row.context else ()
    return (claim.evidence or ()) if spec.evidence else ()


def look_up(spec: ClaimsSpec, row: Response, index: Indexer) -> None:
    """Give each claim of a row its best passage, and the signs that the scorer grounding weighs."""
    claims = row.claims or []
    evidence = [index(evidence_of(spec, row, claim)) for claim in claims]
    for claim, own in zip(claims, evidence, strict=True):
        claim.passage = next(iter(own.passages(claim.statement, 1)), None)
    if GROUNDING in spec.scorers:
        readings = [claim.reading or ClaimReading(claim.text) for claim in claims]
        for claim, grounding in zip(claims, ground(readings, evidence, row.text), strict=True):
            claim.grounding = grounding


@dataclass(frozen=True)
class ClaimScores:
    """`prompt` gives the chat that asks a row's question. No scorer is shown a label or a reference."""

    spec: ClaimsSpec
    model: Callable[[], Backend]
    nli: Callable[[], Backend]
    prompt: Callable[[Response], Chat]
    functions: Mapping[str, plugins.Function]
    run: Run

    def by(self, name: str, pairs: Sequence[Pair]) -> Sequence[Score]:
        if plugins.is_callable(name):
            return [self._by_function(name, *pair) for pair in pairs]
        if name in ("p_true", "decisions", "verbalised"):
            cases = [(row, self._shown(claim), evidence_of(self.spec, row, claim)) for row, claim in pairs]
            return self._ask("truth", cases, self.spec.scoring[name])
        if name == GROUNDING:
            return [FIXED_WEIGHTS.chance(claim.grounding) for _, claim in pairs if claim.grounding]
        scorers = {"likelihood": self._likelihood, "consistency": self._consistency, "entailment": self._entailment}
        return scorers[name](pairs)

    def _shown(self, claim: Claim) -> str:
        return claim.statement if self.spec.statements else claim.text

    def _words(self, claim: Claim) -> str:
        return claim.reading.words if self.spec.statements and claim.reading else claim.text

    def _likelihood(self, pairs: Sequence[Pair]) -> list[Score]:
        """Log-probability per character, after the question and the claims before it."""
        requests = []
        for row, claim in pairs:
            before = [self._words(earlier) for earlier in takewhile(partial(is_not, claim), row.claims or ())]
            requests.append(
                Likelihoods(self.prompt(row)._replace(cue=" ".join(["Answer:", *before])), (f" {self._words(claim)}",))
            )
        results = self._likelihoods(self.model(), [row for row, _ in pairs], requests, "Scoring by likelihood")
        return [
            result if isinstance(result, Failure) else result / (len(self._words(claim)) + 1)
            for (_, claim), result in zip(pairs, results, strict=True)
        ]

    def _entailment(self, pairs: Sequence[Pair]) -> list[Score]:
        """The support from the few passages that could give any. Without evidence there is none."""
        passages = [evidence_of(self.spec, row, claim) for row, claim in pairs]
        if self.spec.statements:
            index = lru_cache(maxsize=1)(IndexedEvidence)  # a row's claims come together
            passages = [
                tuple(index(texts).worth_reading(claim.statement))
                for (_, claim), texts in zip(pairs, passages, strict=True)
            ]
        return [
            next((score for score in scores if isinstance(score, Failure)), None)
            or max(cast(list[float], scores), default=0.0)
            for scores in self._support(pairs, passages)
        ]

    def _consistency(self, pairs: Sequence[Pair]) -> list[Score]:
        """The mean support from other answers to the same question. One that failed gives none."""
        count = self.spec.resamples
        rows = list({row.place: row for row, _ in pairs}.values())
        others = {row.place: answers for row, answers in zip(rows, self._other_responses(rows), strict=True)}
        results: list[Score] = []
        for scores in self._support(pairs, [others[row.place] for row, _ in pairs]):
            usable = [score for score in scores if not isinstance(score, Failure)]
            mean = statistics.fmean(usable) * len(usable) / count if usable else None
            results.append(next(iter(scores), Failure("no_resamples")) if mean is None else mean)
        return results

    def _other_responses(self, rows: Sequence[Response]) -> list[list[str]]:
        spec = self.spec
        if is_pipeline(spec.model):
            return other_responses(self.model(), rows, spec, self.run)
        asked = [
            (row, Sample(chat, number, spec.sample_seed, spec.max_tokens))
            for row, chat in zip(rows, map(self.prompt, rows), strict=True)
            for number in range(1, spec.resamples + 1)  # the response itself is number 0
        ]
        drawn = iter(generate_for(self.model(), asked, self.run.named("Resampling")))
        return [[answer for each in islice(drawn, spec.resamples) if (answer := each.text.strip())] for _ in rows]

    def _support(self, pairs: Sequence[Pair], passages: Sequence[Sequence[str]]) -> list[list[Score]]:
        """The chance that each claim follows from each of its passages: by the NLI model, if there is one."""
        cases = [
            (row, self._shown(claim), [each])
            for (row, claim), texts in zip(pairs, passages, strict=True)
            for each in texts
        ]
        if self.spec.nli:
            requests = [Likelihoods(passage, (claim,)) for _, claim, (passage,) in cases]
            logprobs = self._likelihoods(self.nli(), [row for row, _, _ in cases], requests, "Checking entailment")
            scores = iter([each if isinstance(each, Failure) else math.exp(each) for each in logprobs])
        else:
            scores = iter(self._ask("support", cases, self.spec.scoring["p_true"]))
        return [list(islice(scores, len(texts))) for texts in passages]

    def _ask(
        self, template: str, cases: Sequence[tuple[Response, str, Sequence[str]]], scoring: Scoring
    ) -> list[Score]:
        values = [(row, {"question": row.text, "claim": claim, "passages": shown}) for row, claim, shown in cases]
        job = self.run.named("Asking about claims")
        return chances_of_first(self.model(), self.spec.prompts[template], ("Yes", "No"), values, scoring, job)

    def _likelihoods(
        self, backend: Backend, rows: Sequence[Response], requests: Sequence[Likelihoods], job: str
    ) -> list[Score]:
        results = answer_for(backend, list(zip(rows, requests, strict=True)), self.run.named(job))
        return [result if isinstance(result, Failure) else cast(list[float], result)[0] for result in results]

    def _by_function(self, name: str, row: Response, claim: Claim) -> Score:
        shown = {"question": row.text, "context": row.context, "response": text(row.response)}
        arguments = (self._shown(claim), shown | {"evidence": list(evidence_of(self.spec, row, claim))})
        plugin = plugins.Plugin("scorers", name, self.functions.get(name))
        result = plugin.run(row.place, *arguments)
        return Failure("unscored") if result is None else plugin.as_number(row.place, result, finite=True)
