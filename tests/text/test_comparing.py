import json
import re
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from llmconf import InputError, Sampling
from llmconf.tasks.sampling.equivalence import key_for
from llmconf.tasks.sampling.text_rules import text_rule
from llmconf.text.thinking import without_thinking
from tests.text import cases

RULES = ["match", "number", "f1:0.5", "rouge_l:0.35"]


def rows_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def accepts(admit, generation, reference):
    rule = text_rule(admit, final_only=False)
    assert rule.fault_in([reference]) is None
    return rule.accepts(without_thinking(generation).strip(), [reference])


@pytest.mark.parametrize("case", rows_of(Path(__file__).parent / "answers.jsonl"), ids=lambda case: case["generation"])
def test_the_sample_of_answers(case):
    assert accepts(case["admit"], case["generation"], case["answer"]) == case["acceptable"]


@pytest.mark.parametrize(
    ("admit", "generation", "reference", "expected"),
    [
        (admit, *pair, expected)
        for admit, pairs, expected in [
            ("match", cases.MATCHING, True),
            ("match", cases.NOT_MATCHING, False),
            ("number", cases.SAME_NUMBER, True),
            ("number", cases.OTHER_NUMBER, False),
        ]
        for pair in pairs
    ],
)
def test_each_kind(admit, generation, reference, expected):
    assert accepts(admit, generation, reference) == expected


@pytest.mark.parametrize("admit", RULES[2:])
def test_overlap_sees_signs_and_operators(admit):
    for pair in [("-$40", "$40"), ("x > 3", "x < 3"), ("$50", "€50"), ("5 km", "6 km"), ('{"op": "<"}', '{"op": ">"}')]:
        assert not accepts(admit, *pair)
    assert not accepts(admit, "about -5", "5") and not accepts(admit, "O-", "O")
    assert accepts(admit, "about -5", "-5") and accepts(admit, "0.5", "1/2")


@pytest.mark.parametrize(
    ("admit", "answer"),
    [*(("number", text) for text in ["Lima", "3 or 4", "3:30", "1.2.3", "x + 1", "(2, 3)", "5 feet 3 inches"]),
     ("match", r"\boxed{}"), ("match", r"So it is \boxed{\frac{1}{2}")],
)  # fmt: skip
def test_a_reference_that_cannot_be_read_is_an_error_that_names_its_row(admit, answer):
    rows = [{"samples": ["1"], "answer": "1"}, {"samples": ["1"], "answer": answer}]
    with pytest.raises(InputError, match=r"row 2: the answer"):
        Sampling(admit=admit).calibrate(rows)


@pytest.mark.parametrize("equivalence", ["text", "final_answer"])
@pytest.mark.parametrize("admit", RULES)
def test_draws_that_are_one_answer_get_one_verdict(admit, equivalence):
    pairs = [*cases.MATCHING, *cases.NOT_MATCHING, *cases.SAME_NUMBER, *cases.OTHER_NUMBER]
    rule = text_rule(admit, final_only=equivalence == "final_answer")
    key, answers = key_for(equivalence, admit, rule), {}
    for text in {text for pair in pairs for text in pair}:
        answers.setdefault(key(text), []).append(text)
    merged = [texts for texts in answers.values() if len(texts) > 1]
    assert len(merged) > 10
    for texts in merged:
        references = {reference for generation, reference in pairs if generation in texts} | set(texts)
        for reference in references:
            assert len({rule.accepts(text, [reference]) for text in texts}) == 1, (texts, reference)


NUMBERS = ["{}", "{}.25", "0.000000{}", "1,{}00", "{}/11", r"\frac{{{}}}{{11}}", "{}e3", "{} km", r"{}\sqrt{{2}}"]
FRAMES = ["{}", "**{}**.", "Answer: {}", r"So we get $\boxed{{{}}}$.", "Work.\n#### {}", "<think>7</think>{}"]


def differ(admit, frame, first, second):
    key = key_for("text", admit, text_rule(admit, final_only=False))
    assert accepts(admit, frame.format(first), first)
    return not accepts(admit, frame.format(second), first) and key(frame.format(first)) != key(frame.format(second))


@given(st.sampled_from(RULES[:2]), st.sampled_from(FRAMES), st.sampled_from(NUMBERS), st.permutations("123456789"))
def test_another_digit_or_sign_never_matches(admit, frame, shape, digits):
    number = shape.format(digits[0])
    assert differ(admit, frame, number, shape.format(digits[1]))
    assert differ(admit, frame, number, f"-{number}") and differ(admit, frame, f"\u2212{number}", number)


@given(
    st.sampled_from(RULES[:2]), st.sampled_from(FRAMES), st.permutations("$€£¥₹"), st.integers(1, 10**30), st.booleans()
)
def test_another_currency_never_matches(admit, frame, signs, amount, after):
    first, second = (f"{amount} {sign}" if after else f"{sign}{amount}" for sign in signs[:2])
    assert differ(admit, frame, first, second)


@pytest.mark.parametrize("shape", ["x {} 3", "a{}b", "7{}3", "age {} limit", '{{"op": "{}"}}', r"\sqrt{{5}} {} 3"])
def test_another_operator_never_matches(shape):
    for first, second in combinations(["+", "-", "*", "/", "^", "<", ">", "<=", "≥", "=", "!="], 2):
        assert differ("match", "{}", shape.format(first), shape.format(second)), (first, second)


@given(st.text("ab 0129.,-+$%/:()", min_size=1, max_size=12), st.data())
def test_another_digit_in_any_text_never_matches(text, data):
    places = [found.start() for found in re.finditer(r"\d", text)]
    assume(places and not re.search(r"[ab(].*0|0.*[ab(/]", text))  # zero times anything is zero
    at = data.draw(st.sampled_from(places))
    assert not text_rule("match", final_only=False).accepts(f"{text[:at]}7{text[at + 1 :]}".strip(), [text.strip()])


PIECES = [
    *"{}[]()$*^_-/.,=:\n 10x²½",
    r"\boxed{",
    r"\frac",
    "\\",
    "Answer:",
    "####",
    "<answer>",
    "</answer>",
    "```",
    " km",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join))
def test_any_text_is_judged_without_an_error(text):
    for admit in RULES:
        assert text_rule(admit, final_only=False).accepts(text, [text, "1"]) in (True, False)


def test_worked_solutions_match_their_own_answers_and_no_others(public_data):
    rows = rows_of(public_data / "math" / "solutions.jsonl")
    assert sum(accepts("match", row["solution"], row["answer"].strip()) for row in rows) >= 0.98 * len(rows)
    for row in rows:
        other = re.sub(r"\d+", lambda digits: str(int(digits[0]) + 1), row["answer"].strip(), count=1)
        assert other == row["answer"].strip() or not accepts("match", row["solution"], other)
    for row in rows_of(public_data / "gsm8k" / "test.jsonl"):
        worked = f"{row['solution']}\n#### {row['answer']}"
        assert all(
            accepts(admit, worked, row["answer"]) and accepts(admit, row["answer"], worked) for admit in RULES[:2]
        )
