"""What is learnt from scores alone, with no label, must not come from the rows that set the threshold either."""

import numpy as np

from llmconf import ClaimFilter
from llmconf.core.risk.cascades import Cascade, TierOutcomes
from llmconf.tasks.evaluating import labelled_rows
from tests.support import claimed


def test_a_cascades_thresholds_are_confidences_of_the_tuning_rows():
    rng = np.random.default_rng(0)
    tuning, testing = (TierOutcomes(confidences, confidences < 0.5) for confidences in rng.random((2, 2, 400)))
    thresholds = np.array(Cascade(tuning, testing, [1, 2, 9], 0.1, 0.1).policy)
    finite = thresholds[np.isfinite(thresholds)]
    assert len(finite) and np.isin(finite, tuning.confidences).all()


def test_with_delta_the_scales_of_claim_scores_come_from_other_rows():
    """A hundred responses are too few to learn weights from, so ten of them give the scales."""
    rows = [row | {"question": f"Question {at}?"} for at, row in enumerate(claimed(np.random.default_rng(0), 100))]
    before = ClaimFilter().calibrate(rows, delta=0.1)
    hashes = [row.short_hash() for row in labelled_rows(before, rows, {})]

    def stretched(row):
        claims = [claim | {"scores": claim["scores"] | {"a": 9 * claim["scores"]["a"]}} for claim in row["claims"]]
        return row | {"claims": claims}

    def weights_after_stretching(part):
        changed = [stretched(row) if own in part else row for row, own in zip(rows, hashes, strict=True)]
        return ClaimFilter().calibrate(changed, delta=0.1).to_dict()["rule"]["weights"]

    setting, scaling = before.provenance.row_hashes, before.provenance.tuning_hashes
    assert (len(setting), len(scaling)) == (90, 10)
    assert weights_after_stretching(setting) == before.to_dict()["rule"]["weights"] != weights_after_stretching(scaling)
