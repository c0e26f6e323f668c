import pytest

from llmconf import BackendError, Escalation, InputError, LlmconfError, LlmconfWarning, Sampling
from llmconf.backends import SERVING, Failure, ScriptedBackend
from llmconf.data.tables import read_table
from llmconf.tasks.plugins import Plugin
from llmconf.tasks.sampling.equivalence import Equivalence
from llmconf.tasks.sampling.rows import read_open_questions


def record(text, answer="Lima", **settings):
    row = {"question": "Which?", "answer": answer, "aliases": ["City of Kings"]}
    return Sampling(ScriptedBackend({"Which": text}), max_samples=1, stop=[], **settings).score([row])[0]


@pytest.mark.parametrize(
    ("admit", "answer", "text", "expected"),
    [
        ("match", "Lima", " LIMA. ", True),
        ("match", "Lima", "the city of kings", True),
        ("match", "Lima", "Peru is large.\nThe answer is **Lima**", True),
        ("match", "Lima", "not Lima", False),
        ("match", "Lima", "", False),
        ("match", "Bogotá", "Bogota", True),
        ("match", "C", "C++", False),
        ("match", "-5", "5", False),
        ("match", "3.14", "314", False),
        ("match", "A", "The", False),
        ("match", "東京", "東京。", True),
        ("match", "काम", "कम", False),
        ("number", "1250", "3 days cost $1,250.00.", True),
        ("number", 0.5, r"so \boxed{1/2} of 8", True),
        ("number", "18", "#### 18\nsince 9 * 2", True),
        ("number", "3", "10-3", False),
        ("number", "18", "18 less 2 is 16", False),
        ("number", "18", "no idea", False),
        ("f1:0.6", "red hot pepper", "hot red chilli", True),
        ("f1:0.7", "red hot pepper", "hot red chilli", False),
        ("rouge_l:0.6", "red hot pepper", "hot red chilli", False),
        ("rouge_l:0.6", "red hot pepper", "red hot chilli", True),
        (lambda text, row: row["answer"] in text, "Lima", "not Lima", True),
    ],
)
def test_admission(admit, answer, text, expected):
    assert record(text, answer, admit=admit)["correct"] == [expected]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"admit": "f1:2"}, "admit must be"),
        ({"equivalence": "vibes"}, "equivalence must be"),
        ({"admit": "number"}, "no number to match"),
        ({"admit": lambda text, row: "no"}, "must return a boolean"),
        ({"template": "{{ question }} {{ aliases }}"}, "never sees"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        record("Lima", **settings)


def same_as(samples, equivalence):
    replies = iter(samples)
    model = ScriptedBackend(lambda prompt: next(replies))
    task = Sampling(model, max_samples=len(samples), stop=[], equivalence=equivalence)
    return task.score([{"question": "Who wrote Hamlet?"}])[0]["same_as"]


@pytest.mark.parametrize(
    ("equivalence", "samples", "expected"),
    [
        ("text", ["Lima", "", "Quito", "lima.", "The Quito"], [0, -1, 2, 0, 2]),
        ("final_answer", ["2 + 2 = 4", "The answer is 4.0", "Answer: 5", "Hm.\nAnswer: Lima", "lima"], [0, 0, 2, 3, 3]),
        (lambda first, second: first[0] == second[0], ["ab", "b", "", "ac", "b"], [0, 1, -1, 0, 1]),
    ],
)
def test_equivalence(equivalence, samples, expected):
    assert same_as(samples, equivalence) == expected


@pytest.mark.model
def test_equivalence_by_meaning():
    samples = ["Shakespeare wrote it.", "Dickens wrote it.", "It was written by Shakespeare.", "shakespeare wrote it"]
    assert same_as(samples, "nli") == [0, 1, 0, 0]


def test_a_judge_sees_the_reference_and_the_model_never_does():
    model = ScriptedBackend({"Which": {"The capital": 0.5, "A llama": 0.5}})
    judge = ScriptedBackend({"Candidate: The capital": "right", "Candidate: A llama": "wrong"}, name="judge")
    (found,) = Sampling(model, judge=judge).score([{"question": "Which?", "answer": "Lima"}])
    assert found["correct"] == [text == "The capital" for text in found["samples"]]
    assert len(judge.requests) == 2 and "Lima" in str(judge.requests) and "Lima" not in str(model.requests)
    assert found["fingerprint"]["judge"]["model"]["model"] == "judge"


def test_a_judge_that_fails_is_told_and_no_draw_is_lost():
    model, rows = ScriptedBackend({"Which": {"x": 0.5, "y": 0.5}}, cache=True), [{"question": "Which?", "answer": "x"}]
    with pytest.raises(BackendError, match="no verdict on 2 of 2"):
        Sampling(model, judge=ScriptedBackend({"Candidate": Failure("refusal")})).score(rows)
    with pytest.raises(LlmconfError, match=r"row 1: .*ZeroDivisionError"):
        Sampling(model, admit=lambda text, row: 1 / 0).score(rows)
    with pytest.warns(LlmconfWarning, match="1 of 2 answers .*count as wrong"):
        judge = ScriptedBackend({"Candidate: x": Failure("unreadable"), "Candidate: y": "right"})
        (found,) = Sampling(model, judge=judge).score(rows)
    assert found["correct"] == [text == "y" for text in found["samples"]] and len(model.requests) == 20


@pytest.mark.parametrize(
    ("settings", "samples", "expected"),
    [
        ({}, ["1/2", r"\boxed{0.5}", "Answer: .5", "x + 1", "1+x", "5 km", "5", "5 m"], [0, 0, 0, 3, 3, 5, 6, 7]),
        ({}, ["<think>Quito?</think>Lima", "Lima", "<think>Lima"], [0, 0, -1]),
        ({"admit": "number"}, ["5!", "5", "5.0", "It is 5"], [0, 1, 1, 3]),
        (
            {"admit": "number", "equivalence": "final_answer"},
            ["So 14 pens.", "#### 14", "-14", "3 or 14"],
            [0, 0, 2, 3],
        ),
        ({"equivalence": "final_answer"}, ["Apollo 11", "Soyuz 11", "x > 3", "x < 3"], [0, 1, 2, 3]),
        (
            {"equivalence": "final_answer"},
            ["Answer: St. Louis", "Answer: St. Paul", "{\n1\n}", "{\n2\n}"],
            [0, 1, 2, 3],
        ),
        ({"admit": lambda text, row: text == "Lima"}, ["Lima", "lima", "Lima"], [0, 1, 0]),
        ({"admit": "judge"}, ["A, C", "C", "c.", "5 mW", "5 MW", "(1, 2)", "1 2"], [0, 1, 1, 3, 4, 5, 6]),
    ],
)
def test_equivalence_keeps_apart_what_admission_may_tell_apart(settings, samples, expected):
    replies = iter(samples)
    task = Sampling(ScriptedBackend(lambda prompt: next(replies)), max_samples=len(samples), stop=[], **settings)
    assert task.score([{"question": "Which?"}])[0]["same_as"] == expected


def test_an_entailment_model_is_not_believed_about_signs_and_digits():
    table = read_table([{"samples": ["It is 5", "It is -5", "That is 5", "x > 5"]}])
    (question,) = read_open_questions(table, (), None, False)
    nli = ScriptedBackend({}, kinds=["likelihoods"])
    Equivalence(Plugin("equivalence", "nli:any", None), lambda: nli, str).assign([question], SERVING)
    assert question.same_as == [0, 1, 0, 3]


SPLITS = [("x > 3", "x < 3"), ("$50", "€50"), (r"\boxed{\frac{1}{2}}", r"\boxed{\frac{7}{2}}"), ("-$40", "$40")]


@pytest.mark.parametrize("equivalence", ["text", "final_answer"])
@pytest.mark.parametrize("admit", ["match", "number", "f1", "rouge_l", None])
def test_an_even_split_is_escalated(admit, equivalence):
    rows = [
        {"id": n, "answer": "7", "samples": ["7"] * 10 if n % 3 else ["8", "9"] * 5, "correct": [bool(n % 3)] * 10}
        for n in range(150)
    ]
    task = Sampling(admit=admit, equivalence=equivalence)
    gate, sets = Escalation(task).calibrate(rows, alpha=0.1), task.calibrate(rows, alpha=0.4)
    assert not gate.predict(samples=["7"] * 10).escalate
    for pair in [*SPLITS, ('{"op": "<"}', '{"op": ">"}')]:
        decision = gate.predict(samples=list(pair) * 5)
        assert decision.escalate and decision.candidates == list(pair)
        assert sets.predict(samples=list(pair) * 5).escalate


def test_no_rule_sees_recorded_thinking():
    seen, judge = [], ScriptedBackend({"Candidate": "wrong", "Lima?": "right"})
    rows = [
        {"question": "Which?", "answer": "Lima 5", "samples": ["[THINK]Lima 5, Lima?[/THINK]Quito", "<think>Lima 5"]}
    ]
    for settings in [{"admit": name} for name in ("match", "number", "f1:0.1", "rouge_l:0.1")] + [
        {"judge": judge},
        {"admit": lambda text, row: bool(seen.append(text))},
    ]:
        table = read_table(rows)
        scorer = Sampling(**settings).adapter_for(table, 0, {})
        (question,) = scorer.read(table, labelled=True)
        scorer.label([question])
        assert (question.samples, question.correct) == (["Quito", ""], [False, False])
    assert seen == ["Quito"]
