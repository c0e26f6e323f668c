"""Calibration: learn to weigh the evidence on some documents, and set the threshold on the others."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from llmconf.backends import JOB
from llmconf.core.risk.claims import ClaimRule
from llmconf.errors import BackendError
from llmconf.tasks.claims.fit import ClaimsMethod
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.calibrated import CalibratedExtraction, fields_as_claims
from llmconf.tasks.extraction.confidence import FIXED, FieldScorer
from llmconf.tasks.extraction.consensus import Extracted
from llmconf.tasks.extraction.loss import ExtractionLoss, GivenObject, require_the_truth
from llmconf.tasks.extraction.rows import FormRow
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading
from llmconf.tasks.splits import split, split_off_tuning
from llmconf.tasks.task import Fitted

_FEWEST_TUNING_DOCUMENTS = 15  # fewer than other tasks need, since each has many fields to learn from
_LEAST_SHARE_WITH_A_USUAL_KEY = 0.01  # a key that few rows have is data, such as a name, and stays out of the file


def fit(
    adapter: Extractor, forms: Sequence[FormRow], method: ClaimsMethod, reading: Reading
) -> Fitted[CalibratedExtraction]:
    for form in forms:
        if form.offered is not None:
            require_the_truth(form.label, form.place)  # before a model is called
    parts = split(forms, adapter.examples, method)
    # The held-out rows are drawn in the same job, and keep their draws for the evaluation.
    of_kept = adapter.extract([*parts.kept, *parts.held_out], JOB)[: len(parts.kept)]
    if all(each.failure for each in of_kept):
        reasons = ", ".join(dict.fromkeys(str(each.failure) for each in of_kept))
        advice = adapter.advice_on_failures(parts.kept, of_kept)
        raise BackendError(f"No row got an object that fits ({reasons}). {advice}".strip())
    failed = adapter.count_failed_rows(parts.kept, of_kept)

    loss = ExtractionLoss(adapter, method.promised)

    def labelled(rows: Sequence[FormRow]) -> tuple[list[Extracted], list[bool]]:
        extracted = adapter.extract(rows, JOB)  # which the rows have kept
        return extracted, [wrong for row, own in zip(rows, extracted, strict=True) for wrong in _labels(loss, row, own)]

    tuning: Sequence[FormRow] = []
    rows = parts.kept
    if method.tune:
        tuning, rows = split_off_tuning(rows, method.strata_of(rows), method.needed, fewest=_FEWEST_TUNING_DOCUMENTS)
    tuned_on, wrong = labelled(tuning)
    scorer = FieldScorer.learn([field for each in tuned_on for field in each.fields], wrong) or FIXED

    extracted, wrong = labelled(rows)
    claims = fields_as_claims(rows, extracted, scorer, method.seed)
    false = np.array(wrong, dtype=np.bool_)
    rule = ClaimRule(claims, false, [1.0], method.promised, method.alpha, method.delta, method.groups_of(rows))
    calibrated = CalibratedExtraction(
        adapter=adapter,
        rule=rule.checked(),
        scorer=scorer,
        usual_keys=_usual_keys(adapter, parts.kept),
        seed=method.seed,
        provenance=Provenance.of(method, reading, parts, failed, rows, tuning),
    )
    return Fitted(calibrated, parts.held_out)


def _labels(loss: ExtractionLoss, row: FormRow, extracted: Extracted) -> list[bool]:
    """Whether each field is wrong, judged on the value that a user would get."""
    paths = [field.path for field in extracted.fields]
    wrong = loss.wrong(row.label, GivenObject(extracted.value, set(paths), (), extracted.tree), row.place)
    return [path in wrong for path in paths]


def _usual_keys(adapter: Extractor, rows: Sequence[FormRow]) -> dict[str, list[str]]:
    if adapter.spec.calls:  # each tool has its own
        return {}
    counts = Counter[tuple[str, str]]()
    for row in rows:
        nodes = adapter.true_tree(row.label.truth, row.tree).walk()
        objects = (node for node in nodes if node.kind == "object" and node.shape.open)
        counts.update(dict.fromkeys(((node.pattern, str(key)) for node in objects for key in node.children), 1))
    usual: dict[str, list[str]] = {}
    for (pattern, key), count in counts.items():
        if count > max(1, _LEAST_SHARE_WITH_A_USUAL_KEY * len(rows)):
            usual.setdefault(pattern, []).append(key)
    return usual
