import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf.core.risk.claims import ClaimRule, Claims, Promise

RESPONSES = st.lists(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.booleans()), max_size=5), min_size=2, max_size=14
)
PROMISES = st.sampled_from([Promise(), Promise("few_false", 1), Promise("false_share")])


def arrays(responses, u):
    flat = np.array([(at, *claim) for at, own in enumerate(responses) for claim in own]).reshape(-1, 4)
    return Claims(flat[:, 1:3].astype(float), flat[:, 0].astype(int), np.array(u)), flat[:, 3].astype(bool)


def loss(promise, false):
    return sum(false) / max(len(false), 1) if promise.on_share else sum(false) > promise.max_false


@given(RESPONSES, PROMISES, st.sampled_from([None, [1.0, 0.5]]), st.sampled_from([0.1, 0.25, 0.5]), st.booleans())
def test_leaving_each_response_out_never_loses_more_than_alpha(responses, promise, weights, alpha, tied_draws):
    """The theorem itself, which holds on every finite list."""
    u, total = [0.5 if tied_draws else at / 20 for at in range(len(responses))], 0
    for at, own in enumerate(responses):
        rule = ClaimRule(*arrays(responses[:at] + responses[at + 1 :], u[:at] + u[at + 1 :]), weights, promise, alpha)
        new, false = arrays([own], [u[at]])
        total += loss(promise, false[rule.filter(new, rule.strata_of(None, 1))[1]].tolist())
    assert total <= alpha * len(responses) + 1e-9


@pytest.mark.parametrize(("promise", "kept"), [(Promise(), [3.5]), (Promise("few_false", 1), [3.5, 3, 2.5])])
def test_only_claims_strictly_above_the_threshold_are_kept(promise, kept):
    rule = ClaimRule(*arrays([[(4, 0, False), (3, 0, True), (2, 0, True)]] * 9, [0.5] * 9), [1, 0], promise, 0.1)
    new = Claims(np.array([[3.5, 0], [3, 0], [2.5, 0], [2, 0]]), np.zeros(4, int), np.array([0.5]))
    assert new.scores[rule.filter(new, np.array([0]))[1], 0].tolist() == kept


def test_a_share_that_falls_again_counts_at_its_worst():
    rises = Promise("false_share").rises(np.array([3.0, 2, 1, 0]), np.zeros(4, int), np.array([0, 1, 0, 1], bool))
    assert rises.tolist() == [0, 0.5, 0, 0]
