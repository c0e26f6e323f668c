"""Scored claims for responses: generate, decompose, gather evidence, score. Each step is skipped where a row has it."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from llmconf.backends import JOB, Chat, Failure, Message, Run, Sample
from llmconf.data import shipped
from llmconf.data.conversations import merged
from llmconf.data.examples import passages
from llmconf.data.recorded import as_record
from llmconf.data.tables import Row, Table
from llmconf.errors import FingerprintError, InputError, warn
from llmconf.storage.fingerprints import Fingerprint
from llmconf.tasks import plugins
from llmconf.tasks.adapter import Scorer, generate_for
from llmconf.tasks.claims import rows as responses
from llmconf.tasks.claims.decomposition import sentence_claims, split_into_atoms
from llmconf.tasks.claims.rows import Response, read_responses
from llmconf.tasks.claims.scorers import ClaimScores
from llmconf.text.templates import Template
from llmconf.text.thinking import without_thinking

SUPPLIED = "supplied"


class ClaimScorer(Scorer[Response]):
    """`scorers` and `retriever` are the functions that a fingerprint holds by name alone."""

    fields, score_fields = responses.FIELDS, ("scores",)
    carries_scores = staticmethod(responses.carries_scores)

    def __init__(
        self,
        fingerprint: Fingerprint,
        model: Any = None,
        *,
        scorers: Any = None,
        retriever: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(fingerprint, model, **options)
        plugins.require_same("evidence", fingerprint.get("evidence", ""), retriever)
        self._retriever = retriever
        self._functions = {plugins.name_of(each): each for each in as_list(scorers) if callable(each)}
        if unknown := sorted(set(self._functions) - set(fingerprint.get("scorers", ()))):
            raise FingerprintError(f"The fingerprint field 'scorers' has no {unknown[0]!r}.")

    @staticmethod
    def _computes(fingerprint: Fingerprint) -> bool:
        return "scorers" in fingerprint

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> list[Response]:
        if labelled and not table.rows:
            raise InputError(f"{table.name} has no rows.")
        rows = read_responses(table, self._template.variables if self.live else ())
        for row in rows:
            if labelled and row.claims is None and row.response != "":
                raise InputError(
                    f"{row.place}: it has no claims with labels. `llmconf label --help` says how to get them."
                )
            if cause := None if row.from_record else self._mismatch(row):
                raise InputError(f"{row.place}: {cause}")
        return rows

    def records(self, table: Table, answer_format: str | None) -> list[Row]:
        rows = self.read(table, labelled=False)
        self.complete(rows, self.fingerprint["scorers"], run=JOB)
        count_unscored(rows, self.fingerprint["scorers"])
        return [as_record(row.to_row(), self.fingerprint) for row in rows]

    def complete(self, rows: Sequence[Response], names: Sequence[str], run: Run) -> None:
        """Give every row claims, and every claim these scores or a failure."""
        if not self.live:
            return
        self._generate([row for row in rows if row.response is None and row.claims is None], run)
        self._decompose([row for row in rows if row.claims is None], run)
        # A failure with no score is the decomposer's. One scorer's must not stop another, which may be used alone.
        pairs = [(row, claim) for row in rows for claim in row.claims or () if claim.scores or not claim.failure]
        scoring = ClaimScores(self.fingerprint, self.backend, self.nli, self._prompt, self._functions, run)
        for name in names:
            if not (waiting := [(row, claim) for row, claim in pairs if name not in claim.scores]):
                continue
            self._retrieve(waiting)
            for (_, claim), score in zip(waiting, scoring.by(name, waiting), strict=True):
                if isinstance(score, Failure):
                    claim.scores[name], claim.failure = None, score.reason
                else:
                    claim.scores[name] = score

    def rewrite(self, rows: Sequence[Response], kept: Sequence[Sequence[str]], run: Run) -> list[str | None]:
        """Fluent text from the kept claims. None where there are none, or where the model fails."""
        if not self.fingerprint["model"]:
            raise InputError("This calibration has no model that could rewrite an answer.")
        prompt, asked = Template(shipped.template("claims_rewrite").strip()), []
        for row, claims in zip(rows, kept, strict=True):
            if claims:
                turn = Message(
                    "user", prompt.render({"question": row.text, "claims": claims}, row.place, with_cue=True)
                )
                asked.append(
                    (row, Sample(Chat((turn,)), 0, max_tokens=64 + len("".join(claims)) // 2, temperature=0.0))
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
        settings, remedy = self.fingerprint, "The guarantee needs the same inputs in calibration and use."
        if settings["generator"] != SUPPLIED and (row.response is not None or row.claims is not None):
            return f"it has a response or claims, and the calibration is for responses that the model writes. {remedy}"
        if settings["decomposer"] == SUPPLIED and row.claims is None and row.response != "":
            return f"it has no claims, and the calibration was made on supplied claims. {remedy}"
        if settings["generator"] == SUPPLIED and row.response is None and row.claims is None:
            return f"it has no response, and the calibration was made on supplied responses. {remedy}"
        if (
            settings["decomposer"] != SUPPLIED
            and row.claims is not None
            and not (settings["decomposer"] == "sentences" and is_split_by_sentence(row))
        ):
            return f"it has claims of its own, and the calibration's decomposer is {settings['decomposer']}. {remedy}"
        if (
            settings["evidence"] == SUPPLIED
            and row.response != ""
            and (row.claims is None or (row.claims and all(claim.evidence is None for claim in row.claims)))
        ):
            return f"its claims have no evidence, and the calibration was made on supplied evidence. {remedy}"
        for name, present in (("question", bool(row.text or row.history)), ("context", bool(row.context))):
            if settings["inputs"].get(name) == ("never" if present else "always"):
                return f"it has {'a' if present else 'no'} {name}, unlike every calibration row. {remedy}"
        return None

    @cached_property
    def _template(self) -> Template:
        return Template(self.fingerprint["template"])

    def _prompt(self, row: Response) -> Chat:
        asked = Message("user", self._template.render(row.prompt_values(), row.place))
        return Chat(merged([Message("system", self.fingerprint["system"] or ""), *row.history, asked]))

    def _generate(self, rows: Sequence[Response], run: Run) -> None:
        if not rows:
            return
        settings = [self.fingerprint[name] for name in ("sample_seed", "max_tokens", "temperature")]
        asked = [(row, Sample(self._prompt(row), 0, *settings)) for row in rows]
        for row, reply in zip(rows, generate_for(self.backend(), asked, run.named("Answering")), strict=True):
            row.response, row.failure = without_thinking(reply.text).strip(), reply.failure

    def _decompose(self, rows: Sequence[Response], run: Run) -> None:
        if rows and self.fingerprint["decomposer"] == "atomic":
            split_into_atoms(self.backend(), self.fingerprint["prompts"]["atoms"], rows, run)
        for row in rows:
            if row.claims is None:
                row.claims = sentence_claims(row.response or "")

    def _retrieve(self, pairs: Sequence[tuple[Response, responses.Claim]]) -> None:
        source = self.fingerprint["evidence"] or ""
        for row, claim in pairs if plugins.is_callable(source) else ():
            if not claim.scores:  # once, before the first scorer, and in place of any evidence that came with it
                claim.evidence = passages(
                    plugins.run("retriever", source, self._retriever, row.place, claim.text, row.text)
                )


def as_list(scorers: Any) -> list[Any]:
    return [] if scorers is None else [scorers] if isinstance(scorers, str) or callable(scorers) else list(scorers)


def is_split_by_sentence(row: Response) -> bool:
    return [claim.text for claim in row.claims or ()] == [claim.text for claim in sentence_claims(row.response or "")]


def why_unscored(claim: responses.Claim, names: Sequence[str]) -> str | None:
    for name in names:
        if claim.scores.get(name) is None:
            return claim.failure or "unscored"
    return None


def count_unscored(rows: Sequence[Response], names: Sequence[str], tell: bool = True) -> dict[str, int]:
    """How many rows have a claim that could not be scored, or no response, by the first reason."""
    reasons = [
        list(filter(None, [row.failure, *(why_unscored(claim, names) for claim in row.claims or ())])) for row in rows
    ]
    counts = Counter(own[0] for own in reasons if own)
    if counts and tell:
        warn(
            f"{sum(map(len, reasons)):,} claims or responses could not be scored, in {counts.total():,} rows "
            f"({', '.join(counts)}). They are dropped, alike in calibration and use."
        )
    return dict(counts)
