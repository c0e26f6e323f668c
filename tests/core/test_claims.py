import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf.core.risk.claims import ClaimRule, Claims, Leaning, Promise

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


@st.composite
def linked_responses(draw):
    """Each claim is a score, whether it is false, the earlier claims that it needs, and whether it is a lead-in."""
    responses = []
    for _ in range(draw(st.integers(2, 10))):
        needs = [
            draw(st.sets(st.integers(0, at - 1), max_size=2)) if at else set() for at in range(draw(st.integers(0, 5)))
        ]
        leads = [any(at in own for own in needs) and draw(st.booleans()) for at in range(len(needs))]
        responses.append(
            [(draw(st.integers(-2, 3)), draw(st.booleans()), *links) for links in zip(needs, leads, strict=True)]
        )
    return responses


def linked_arrays(responses, u):
    scores, owners, false, links, lead_ins = [], [], [], [], []
    for owner, own in enumerate(responses):
        first = len(scores)
        for at, (score, is_false, needs, leads) in enumerate(own, first):
            scores.append(score)
            owners.append(owner)
            false.append(is_false)
            links += [(at, first + needed) for needed in needs]
            lead_ins += [at] * leads
    leaning = Leaning(*np.array(links, int).reshape(-1, 2).T, np.array(lead_ins, int))
    claims = Claims(np.array(scores, float).reshape(-1, 1), np.array(owners, int), np.array(u), leaning)
    return claims, np.array(false, bool)


@given(linked_responses(), PROMISES, st.sampled_from(["scales", "threshold", "product"]), st.sampled_from([0.25, 0.5]))
def test_the_theorem_holds_where_claims_go_together(responses, promise, way, alpha):
    u, total = [at % 3 / 3 for at in range(len(responses))], 0
    for at, own in enumerate(responses):
        others = linked_arrays(responses[:at] + responses[at + 1 :], u[:at] + u[at + 1 :])
        weights, intercept = (None, None) if way == "scales" else ([1.0], 0.5)
        rule = ClaimRule(*others, weights, promise, alpha, intercept=intercept, product=way == "product")
        rule = ClaimRule.from_dict(rule.to_dict())
        new, false = linked_arrays([own], [u[at]])
        keep = rule.filter(new, rule.strata_of(None, 1))[1]
        kept = set(np.flatnonzero(keep))
        assert all(own[claim][2] <= kept for claim in kept)
        assert all(any(claim in own[other][2] for other in kept) for claim in kept if own[claim][3])
        total += loss(promise, false[keep].tolist())
    assert total <= alpha * len(responses) + 1e-9


def test_calibration_replays_what_goes_with_a_dropped_claim():
    """The false claim scores 3, but is never kept without the one that scores 1. So 2 is safe to keep."""
    responses = [[(1, False, set(), False), (3, True, {0}, False)]] * 9
    rule = ClaimRule(*linked_arrays(responses, [0.5] * 9), [1.0], Promise(), 0.1)
    new, _ = linked_arrays([[(2, False, set(), False), (1, False, set(), False)]], [0.5])
    assert rule.filter(new, np.array([0]))[1].tolist() == [True, False]


def test_the_product_keeps_a_doubtful_claim_alone_but_not_after_others():
    three = [(1, False, set(), False)] * 2 + [(1, True, set(), False)]
    rule = ClaimRule(*linked_arrays([three] * 9, [0.5] * 9), [1.0], Promise(), 0.1, intercept=0.0, product=True)
    new, _ = linked_arrays([three[:1], three + three], [0.5, 0.5])
    chances, kept = rule.filter(new, np.array([0, 0]))
    assert kept.tolist() == [True, True, True, False, False, False, False]
    assert chances == pytest.approx(1 / (1 + np.exp(-1)))


@pytest.mark.parametrize(("promise", "kept"), [(Promise(), [3.5]), (Promise("few_false", 1), [3.5, 3, 2.5])])
def test_only_claims_strictly_above_the_threshold_are_kept(promise, kept):
    rule = ClaimRule(*arrays([[(4, 0, False), (3, 0, True), (2, 0, True)]] * 9, [0.5] * 9), [1, 0], promise, 0.1)
    new = Claims(np.array([[3.5, 0], [3, 0], [2.5, 0], [2, 0]]), np.zeros(4, int), np.array([0.5]))
    assert new.scores[rule.filter(new, np.array([0]))[1], 0].tolist() == kept


def test_a_share_that_falls_again_counts_at_its_worst():
    rises = Promise("false_share").rises(np.array([3.0, 2, 1, 0]), np.zeros(4, int), np.array([0, 1, 0, 1], bool))
    assert rises.tolist() == [0, 0.5, 0, 0]
