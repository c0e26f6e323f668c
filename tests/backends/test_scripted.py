import pytest

from llmconf import BackendError, MultipleChoice, Router
from llmconf.backends import Failure, ScriptedBackend

CITIES = ["Lima", "Quito", "La Paz"]


def test_an_application_can_be_tested_without_a_model():
    model = ScriptedBackend({
        "Question: Practice": {"Lima": 0.7, "Quito": 0.3},
        "Peru": "Lima",
        "Andes": {"Lima": 0.4, "Quito": 0.4, "La Paz": 0.2},
        "secret": Failure("refusal"),
        "outage": BackendError("down"),
    })  # fmt: skip
    rows = [{"question": f"Practice {n}", "choices": CITIES, "answer": CITIES[n % 2]} for n in range(20)]
    router = Router(MultipleChoice(model).calibrate(rows), escalate=lambda decision: decision.reason)
    decisions = [router.route(question, CITIES) for question in ("Peru?", "Andes?", "A secret?", "An outage?")]
    assert [decision.answer for decision in decisions] == ["Lima", "ambiguous", "refusal", "backend_error"]
    assert decisions[1].prediction.probs == pytest.approx([0.4, 0.4, 0.2])
