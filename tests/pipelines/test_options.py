"""Which columns are options, and which option a reply names."""

import pytest

from llmconf import BackendError, Escalation, MultipleChoice, Pipeline, Reply
from llmconf.backends.requests import Output
from llmconf.tasks.choice.pipeline import shares_of

RATINGS = ["1", "2", "3"]


@pytest.mark.parametrize(
    ("value", "options", "shares"),
    [
        (True, ["no", "yes"], [0, 1]),
        (False, ["Pass", "Fail"], [0, 1]),
        ({"verdict": True, "reason": "It is polite."}, ["pass", "fail"], [1, 0]),
        (2.0, RATINGS, [0, 1, 0]),
        ({"score": 3}, RATINGS, [0, 0, 1]),
        ({"score": 3, "reason": "Clear."}, RATINGS, [0, 0, 1]),
        ({"score": "3", "confidence": 1.0}, RATINGS, [0, 0, 1]),
        ({"style": 1, "facts": 3}, RATINGS, None),
        (0, RATINGS, None),
        (2.5, RATINGS, None),
        (0, ["cat", "dog"], [1, 0]),
    ],
)
def test_a_judges_usual_replies_name_an_option(value, options, shares):
    assert shares_of(Output(value), options) == shares


def test_one_failed_call_does_not_hide_that_no_reply_is_readable():
    rows = [{"question": str(at), "answer": "cat"} for at in range(40)]
    model = Pipeline(lambda row: 1 / int(row["question"]) and "bird")
    with pytest.raises(BackendError, match=r"No reply .* names an option.*'bird'"):
        MultipleChoice(model, choices=["cat", "dog"], votes=1).score(rows)


def test_columns_a_and_b_are_options_only_if_the_answers_name_them():
    sums = [{"a": at, "b": 2 * at, "answer": 3 * at} for at in range(40)]
    gate = Escalation(Pipeline(lambda row: Reply(row["a"] + row["b"], 1.0))).calibrate(sums)
    assert gate.predict(a=1, b=5).answer == "6"

    quiz = [{"question": str(at), "a": "cat", "b": "dog", "answer": "B"} for at in range(80)]
    gate = Escalation(Pipeline(lambda row: Reply("dog", 0.9))).calibrate(quiz)
    assert gate.predict(question="Which barks?", a="cat", b="dog").answer == "dog"
