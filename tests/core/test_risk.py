import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import InputError, LlmconfWarning, core
from llmconf.core.risk.p_values import hoeffding_bentkus_p
from llmconf.core.risk.sequences import pareto_order

pytestmark = pytest.mark.filterwarnings("ignore:No candidate is certified")
TRUE_RISKS = np.linspace(0.02, 0.3, 57)


@pytest.mark.parametrize("pareto", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_learn_then_test_keeps_its_promise_and_is_not_idle(binary, pareto):
    rng, risks = np.random.default_rng(0), []

    def losses(n):
        return (
            rng.random((n, 1)) < TRUE_RISKS if binary else rng.beta(0.3 * TRUE_RISKS, 0.3 * (1 - TRUE_RISKS), (n, 57))
        )

    for _ in range(150):
        more = {"tuning_losses": losses(100), "costs": -TRUE_RISKS} if pareto else {}
        risks.append(TRUE_RISKS[core.learn_then_test(losses(300), 0.152, **more).chosen or 0])
    assert np.mean(np.array(risks) > 0.152) <= 0.1 + 0.05 and np.mean(risks) > 0.09


def test_hoeffding_bentkus_is_a_p_value_on_the_worst_distribution():
    totals = np.random.default_rng(0).binomial(80, 0.2, 20_000)
    assert all((hoeffding_bentkus_p(totals, 80, 0.2) <= level).mean() <= level for level in (0.01, 0.1, 0.5))


def test_conformal_risk_control_is_tight_on_a_monotone_loss():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 201)
    chosen = [core.conformal_risk_control(np.clip(grid - rng.random((50, 1)), 0, 1), 0.1).chosen for _ in range(500)]
    assert 0.075 < np.mean(grid[chosen] ** 2 / 2) <= 0.1


def test_conformal_risk_control_is_not_fooled_by_a_loss_that_goes_up_and_down():
    rng = np.random.default_rng(0)
    chosen = [core.conformal_risk_control(rng.random((50, 50)) < 0.15, 0.1).chosen for _ in range(500)]
    assert 0.15 * np.mean([each is not None for each in chosen]) <= 0.1


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_the_pareto_front(points):
    beaten = {p for p in points for q in points if q != p and q[0] <= p[0] and q[1] <= p[1]}
    assert [points[at] for at in pareto_order(*np.array(points, dtype=float).T)] == sorted(set(points) - beaten)


@pytest.mark.parametrize("control", [core.learn_then_test, core.conformal_risk_control])
def test_tiny_and_bad_input(control):
    with pytest.warns(LlmconfWarning, match="too few"):
        assert control(np.zeros((5, 3), dtype=bool), 0.1).chosen is None
    for bad in ([[np.nan]], [[1.5]], [0.5]):
        with pytest.raises(InputError, match="losses"):
            control(bad, 0.1)
