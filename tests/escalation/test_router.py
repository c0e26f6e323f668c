import asyncio

import pytest

from llmconf import Escalation, InputError, MultipleChoice, Pipeline, Reply, Router
from tests.support import Adder, sums

QA = MultipleChoice().calibrate([{"probs": [0.3, 0.7], "answer": "AB"[n % 2]} for n in range(20)])
CHOICES = ["w", "x", "y", "z"]


@pytest.mark.parametrize(
    ("probs", "answer", "reason"),
    [
        ([0.1, 0.9, 0, 0], "x", None),
        ([0.5, 0.5, 0, 0], ("Why?", ["w", "x"]), "ambiguous"),
        ([0.25] * 4, ("Why?", []), "empty_set"),
    ],
)
def test_only_a_singleton_is_answered(probs, answer, reason):
    router = Router(QA, escalate=lambda decision: (decision.input["question"], decision.candidates))
    decision = router.route("Why?", CHOICES, probs=probs)
    assert (decision.answer, decision.reason, decision.escalate) == (answer, reason, reason is not None)


def test_a_failed_model_escalates_with_every_option():
    model = Adder()
    router = Router(MultipleChoice(model).calibrate(sums(20)), escalate=lambda decision: "ticket")
    model.fail_at = len(model.seen)
    decision = router.route("Why?", CHOICES)
    assert (decision.answer, decision.reason, decision.candidates) == ("ticket", "backend_error", CHOICES)


def test_a_handler_that_raises_never_becomes_an_answer():
    with pytest.raises(ZeroDivisionError):
        Router(QA, escalate=lambda decision: 1 / 0).route(probs=[0.5, 0.5])


def test_an_async_handler_is_awaited():
    async def ask(decision):
        return "asked"

    assert asyncio.run(Router(QA, ask).aroute(probs=[0.5, 0.5])).answer == "asked"


def test_an_uncalibrated_task_is_refused():
    with pytest.raises(InputError, match="calibrate"):
        Router(MultipleChoice(), print)


def test_route_many_takes_bare_texts_as_route_does_and_refuses_what_is_no_list_of_rows():
    model = Pipeline(lambda row: Reply("a", confidence=len(row["question"]) / 100), version="1")
    gate = Escalation(model).calibrate([{"question": "?" * at, "answer": "a"} for at in range(5, 60)])
    router = Router(gate, lambda decision: None)
    texts = ["?" * 40, "?", ""]
    assert router.route_many([*texts, {"question": "?"}]) == list(map(router.route, [*texts, "?"]))
    for no_rows in ("one text", {"question": "one row"}):
        with pytest.raises(InputError, match="a list of texts or of dicts"):
            router.route_many(no_rows)
