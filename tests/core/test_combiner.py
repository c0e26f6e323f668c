import numpy as np
import pytest

from llmconf.core.sets.combiner import Combiner

ROWS, OPTIONS = 3000, 4
EVERY = np.ones((ROWS, OPTIONS), dtype=bool)


def simulate(offsets=0.0):
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(size=(3, ROWS, OPTIONS))
    truths = (2 * first + 0.5 * second + offsets + rng.gumbel(size=first.shape)).argmax(axis=1)
    named = {"noise": noise, "first": first, "copy": first + 0.01 * noise, "second": second}
    return {name: {"logprob": values} for name, values in named.items()}, truths


def test_selection_keeps_what_helps_and_recovers_its_weights():
    features, truths = simulate()
    combiner = Combiner.select(features, EVERY, truths, positions_allowed=True)
    assert {source: own["logprob"] for source, own in combiner.weights.items()} == pytest.approx(
        {"first": 2, "second": 0.5}, abs=0.12
    )
    assert not combiner.offsets


@pytest.mark.parametrize("allowed", [False, True])
def test_positions_are_learnt_only_where_allowed(allowed):
    features, truths = simulate(np.array([0, 0, 0, 2.0]))
    combiner = Combiner.select(features, EVERY, truths, positions_allowed=allowed)
    assert (combiner.offsets[3] - combiner.offsets[0] if allowed else 2) == pytest.approx(2, abs=0.2)
    assert bool(combiner.offsets) == allowed


def test_padding_changes_no_probability():
    values = np.random.default_rng(0).normal(size=(50, 12))
    combiner = Combiner({"a": {"logprob": 1.3}}, offsets=(0.1, -0.2, 0.3), slopes=(0.2, 0.0, -0.1))
    present = np.broadcast_to(np.arange(12) < 5, values.shape)
    padded = combiner.probabilities({"a": {"logprob": values}}, present)
    assert (padded[:, :5] == combiner.probabilities({"a": {"logprob": values[:, :5]}}, present[:, :5])).all()
    assert not padded[:, 5:].any()
