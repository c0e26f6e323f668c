"""Scored claims for responses: generate, decompose, gather evidence, score. Each step is skipped where a row has it."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache
from typing import Unpack

from llmconf.backends import JOB, Backend, BackendOptions, Chat, Failure, Message, Model, Run, Sample
from llmconf.data import shipped
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.conversations import merged
from llmconf.data.examples import passages
from llmconf.data.recorded import as_record
from llmconf.data.tables import Row, Table
from llmconf.errors import FingerprintError, InputError, option, warn
from llmconf.tasks import plugins
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.asking import generate_for
from llmconf.tasks.claims.decomposition import sentence_claims, sentence_spans_of, split_into_atoms
from llmconf.tasks.claims.layout import read_in_place
from llmconf.tasks.claims.pipeline import write_responses
from llmconf.tasks.claims.rows import FIELDS, Claim, Response, carries_scores, claims_in, read_responses
from llmconf.tasks.claims.scorers import ClaimScores, Indexer, look_up
from llmconf.tasks.claims.spec import SUPPLIED, ClaimsSpec
from llmconf.text.evidence import IndexedEvidence
from llmconf.text.templates import Template
from llmconf.text.thinking import without_thinking

_RECENT_EVIDENCE = 8  # rows often share a context, which is then indexed once
# The name of a scorer, or a function of a claim and its row.
Scorer = str | Callable[[str, Row], float | None]
# A function of a claim and its question, which returns passages.
Retriever = Callable[[str, str], str | Sequence[str]]


class ClaimsAdapter(Adapter[Response, ClaimsSpec]):
    """Gives responses their scored claims. Functions are passed again, since a spec has only their names."""

    fields = FIELDS
    score_fields = ("scores",)

    def __init__(
        self,
        spec: ClaimsSpec,
        model: Model | None = None,
        *,
        scorers: Sequence[Scorer] | None = None,
        retriever: Retriever | None = None,
        nli: Backend | None = None,
        **options: Unpack[BackendOptions],
    ) -> None:
        super().__init__(spec, model, nli=nli, **options)
        plugins.require_same("evidence", spec.evidence, retriever)
        self._retriever = plugins.Plugin("retriever", spec.evidence or "", retriever)
        self._functions = {plugins.name_of(each): each for each in as_list(scorers) if callable(each)}
        if unknown := sorted(set(self._functions) - set(spec.scorers)):
            raise FingerprintError(f"The fingerprint field 'scorers' has no {unknown[0]!r}.")

    @classmethod
    def carries_scores(cls, row: Row) -> bool:
        return carries_scores(row)

    @property
    def variables(self) -> Collection[str]:
        return self._template.variables if self.live else ()

    @property
    def models(self) -> list[str]:
        beside = [str(self.spec.nli["model"])] if self.spec.nli else []
        return [*super().models, *beside]

    @property
    def outdated(self) -> str | None:
        by_votes = any(scoring.way == "votes" for scoring in self.spec.scoring.values())
        return (
            "an older release read the model's replies differently"
            if by_votes and not self.spec.has_newest_text_rules
            else None
        )

    @property
    def is_dry_run(self) -> bool:
        """Whether the first call to a model will end the job with an estimate."""
        return self._model.dry_run if isinstance(self._model, Backend) else bool(self._backend_options.get("dry_run"))

    def row_of_text(self, text: str) -> Row:
        return {"response" if self.spec.generator == SUPPLIED else "question": text}

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> list[Response]:
        rows = read_responses(table, self.variables)
        faults = []
        for row in rows:
            if labelled and row.claims is None and row.response != "":
                faults.append(
                    Fault(row.place, "it has no claims with labels. `llmconf label --help` says how to get them.")
                )
            elif cause := None if row.from_record else self._mismatch(row):
                faults.append(Fault(row.place, cause))
        refuse(faults)
        return rows

    def records(self, table: Table, answer_format: str | None) -> list[Row]:
        rows = self.read(table, labelled=False)
        self.complete(rows, self.spec.scorers, run=JOB)
        count_unscored(rows, self.spec.scorers)
        fingerprint = self.spec.dump()
        return [as_record(row.to_row(), fingerprint) for row in rows]

    def complete(self, rows: Sequence[Response], names: Sequence[str], run: Run) -> None:
        """Give every row claims, and every claim these scores or a failure."""
        if self.live:
            self._generate([row for row in rows if row.response is None and row.claims is None], run)
            self._decompose([row for row in rows if row.claims is None], run)
        index = lru_cache(maxsize=_RECENT_EVIDENCE)(IndexedEvidence) if self.spec.evidence else IndexedEvidence
        for row in rows:
            # Of recorded scores only the leaning is wanted, and claims without a place have none.
            if row.claims and not row.claims[0].reading and (self.live or not row.has_loose_claims):
                self._prepare(row, index)
        if not self.live:
            return
        # A failure with no score is the decomposer's. One scorer's must not stop another, which may be used alone.
        pairs = [(row, claim) for row in rows for claim in row.claims or () if claim.scores or not claim.failure]
        scoring = ClaimScores(
            self.spec,
            self.backend,
            lambda: self._entailment_model(self.spec.nli or {}),
            self._prompt,
            self._functions,
            run,
        )
        for name in names:
            if not (waiting := [(row, claim) for row, claim in pairs if name not in claim.scores]):
                continue
            for (_, claim), score in zip(waiting, scoring.by(name, waiting), strict=True):
                claim.scores = {**claim.scores, name: None if isinstance(score, Failure) else score}
                if isinstance(score, Failure):
                    claim.failure = score.reason

    def rewrite(self, rows: Sequence[Response], kept: Sequence[Sequence[str | int]], run: Run) -> list[str | None]:
        """Fluent text from the kept claims. None where there are none, or where the model fails."""
        if not self.spec.model:
            raise InputError("This calibration has no model that could rewrite an answer.")
        prompt = Template(shipped.template("claims_rewrite").strip())
        asked = []
        for row, claims in zip(rows, kept, strict=True):
            if claims:
                turn = Message(
                    "user", prompt.render({"question": row.text, "claims": claims}, row.place, with_cue=True)
                )
                asked.append(
                    (
                        row,
                        Sample(Chat((turn,)), 0, max_tokens=64 + len("".join(map(str, claims))) // 2, temperature=0.0),
                    )
                )
        replies = iter(generate_for(self.backend(), asked, run.named("Rewriting")))
        return [without_thinking(next(replies).text).strip() or None if claims else None for claims in kept]

    def _mismatch(self, row: Response) -> str | None:
        """How a row's inputs differ from those that were calibrated, if they do."""
        if not self.live:
            scored = row.claims is not None and (not row.claims or any(claim.scores for claim in row.claims))
            return (
                None if scored or row.response == "" else "it needs claims with scores, as the calibration's rows had."
            )
        spec = self.spec
        remedy = "The guarantee needs the same inputs in calibration and use."
        if spec.generator != SUPPLIED and (row.response is not None or row.claims is not None):
            return f"it has a response or claims, and the calibration is for responses that the model writes. {remedy}"
        if spec.decomposer == SUPPLIED and row.claims is None and row.response != "":
            return (
                f"it has no claims, and the calibration was made on supplied claims. {remedy} If those were the "
                f"sentences that `llmconf label` found, calibrate with the {option('language')} that it had."
            )
        if spec.generator == SUPPLIED and row.response is None and row.claims is None:
            return f"it has no response, and the calibration was made on supplied responses. {remedy}"
        if spec.decomposer != SUPPLIED and row.claims is not None and not self._place_as_sentences(row):
            return f"it has claims of its own, and the calibration's decomposer is {spec.decomposer}. {remedy}"
        if (
            spec.evidence == SUPPLIED
            and row.response != ""
            and (row.claims is None or (row.claims and all(claim.evidence is None for claim in row.claims)))
        ):
            return f"its claims have no evidence, and the calibration was made on supplied evidence. {remedy}"
        for name, how_often in spec.inputs.items():
            present = bool(row.text or row.history) if name == "question" else bool(row.context)
            if how_often == ("never" if present else "always"):
                return f"it has {'a' if present else 'no'} {name}, unlike every calibration row. {remedy}"
        return None

    def _place_as_sentences(self, row: Response) -> bool:
        """Tell whether a row's claims are the sentences that it would be split into, and give them their places."""
        if self.spec.decomposer != "sentences":
            return False
        spans = sentence_spans_of(row, self.spec.language, self.spec.splitting)
        if spans is None:
            return False
        for claim, span in zip(row.claims or (), spans, strict=True):
            claim.span = span
            claim.is_loose = False
        return True

    @cached_property
    def _template(self) -> Template:
        return Template(self.spec.template)

    def _prompt(self, row: Response) -> Chat:
        asked = Message("user", self._template.render(row.prompt_values(), row.place))
        return Chat(merged([Message("system", self.spec.system or ""), *row.history, asked]))

    def _generate(self, rows: Sequence[Response], run: Run) -> None:
        if not rows:
            return
        if self.calls_a_pipeline:
            write_responses(self.backend(), rows, self.spec, run)
            return
        settings = self.spec.sample_seed, self.spec.max_tokens, self.spec.temperature
        asked = [(row, Sample(self._prompt(row), 0, *settings)) for row in rows]
        for row, reply in zip(rows, generate_for(self.backend(), asked, run.named("Answering")), strict=True):
            row.response = without_thinking(reply.text).strip()
            row.failure = reply.failure

    def _decompose(self, rows: Sequence[Response], run: Run) -> None:
        if rows and self.spec.decomposer == "atomic":
            split_into_atoms(self.backend(), self.spec, rows, run)
        for row in rows:
            if row.claims is None:
                row.claims = sentence_claims(row.response or "", self.spec.language, self.spec.splitting, row.document)

    def _prepare(self, row: Response, index: Indexer) -> None:
        """Read each claim in its response, and find its evidence."""
        spec = self.spec
        for claim, reading in zip(row.claims or (), read_in_place(row, spec.language), strict=True):
            claim.reading = reading
            if plugins.is_callable(self._retriever.stored) and not (claim.scores or claim.failure):
                wanted = claim.statement if spec.statements else claim.text
                claim.evidence = passages(self._retriever.run(row.place, wanted, row.text))
        if spec.evidence:
            look_up(spec, row, index)


def as_list(scorers: Scorer | Sequence[Scorer] | None) -> list[Scorer]:
    if isinstance(scorers, str) or callable(scorers):
        return [scorers]
    return list(scorers or ())


def why_unscored(claim: Claim, names: Sequence[str]) -> str | None:
    for name in names:
        if claim.scores.get(name) is None:
            return claim.failure or "unscored"
    return None


def count_unscored(rows: Sequence[Response], names: Sequence[str], tell: bool = True) -> dict[str, int]:
    """How many rows have a claim that could not be scored, or no response, by the first reason."""
    claims = claims_in(rows)
    if all(None not in [claim.scores.get(name) for claim in claims] for name in names):
        rows = [row for row in rows if row.failure]
    reasons = [
        list(filter(None, [row.failure, *(why_unscored(claim, names) for claim in row.claims or ())])) for row in rows
    ]
    counts = Counter(of_row[0] for of_row in reasons if of_row)
    if counts and tell:
        warn(
            f"{sum(map(len, reasons)):,} claims or responses could not be scored, in {counts.total():,} rows "
            f"({', '.join(counts)}). They are dropped, alike in calibration and use."
        )
    return dict(counts)
