# ruff: noqa: RUF001
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf.text.json_values import json_in
from llmconf.text.votes import label_in, shares_in

OPTIONS = ("Quito", "Lima", "A big city", "Bogotá")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<think>maybe A</think> C", "C"),
        ("so A, perhaps</think>\n\nC", "C"),
        ("<think>The answer is A", None),
        ("Answer: B", "B"),
        ("**B**", "B"),
        ("**Answer:** (B)", "B"),
        ("b", "B"),
        ("A", "A"),
        ("A. Quito", "A"),
        ("(D) Bogotá", "D"),
        ("B\n\nLima is the capital.", "B"),
        ("A is correct", "A"),
        ("A is not correct", None),
        ("A good choice is C", "C"),
        ("A good question!", None),
        ("The answer is A good one", None),
        ("The correct answer is option D.", "D"),
        ("I first thought the answer is A, but the final answer is B.", "B"),
        ("It has to be **C. A big city**.", "C"),
        (r"\boxed{D}", "D"),
        ('{"answer": "B"}', "B"),
        ("lima.", "B"),
        ("A big city", "C"),
        ("A or B", None),
        ("Answer: A, C", None),
        ("A. Quito\nB. Lima", None),
        ("E", None),
        ("I cannot help with that.", None),
        ("", None),
    ],
)
def test_a_vote(reply, expected):
    assert label_in(reply, "ABCD", OPTIONS) == (expected and "ABCD".index(expected))


def vote(reply, options=("red", "green", "blue", "grey"), **more):
    found = label_in(reply.replace("⏎", "\n"), "ABCD"[: len(options)], options, **more)
    return None if found is None else "ABCD"[found]


SAMPLE = list(map(json.loads, (Path(__file__).parent / "votes.jsonl").read_text(encoding="utf-8").splitlines()))
VOTES_FOR_B = r"""
B)
b.
[B]
`B`
Option B
B - green
B: green
B (green)
B) green, because grass is
B. Grass has that colour.
B, since it is not red
B is correct.
So B.
Answer - B
The answer is B because A is a warm colour.
B⏎⏎Explanation: A is red, and C is blue.
B is the right answer because A is wrong.
Green.
The answer is green.
Answer: (b)
Answer: option b.
Answer:⏎B
**Answer**⏎B
#### B
The answer is B, not A.
The answer is B (not C).
The answer is not A. It is B.
The answer isn't A; the answer is B.
A is wrong, so the answer is B.
Since A is wrong, the answer is B.
Not A. I choose B.
I'd go with B.
I think the answer is B
Grass has that colour.⏎⏎B
Grass has that colour.⏎⏎**B. green**
A. red is wrong.⏎B is correct.
The answer is B. It is not a warm colour.
The answer is B. If grass were red, the answer would be A.
The answer is B. Many think the answer is C.
The answer is B. The second best answer is C.
The answer is B. This answer is correct.
The answer is A. No wait, the answer is B.
$\boxed{\textbf{(B)}\ \text{green}}$
```json⏎{"reason": "the answer is A? no", "answer": "B"}⏎```
La respuesta correcta es B.
Die Antwort ist B.
Réponse : B
Ответ: B
정답은 B입니다
我选B
答案：B，不是A
[THINK]The answer is A[/THINK]B
<|channel|>analysis<|message|>Answer: A<|end|><|start|>assistant<|channel|>final<|message|>B
""".strip().splitlines()
NO_VOTES = r"""
A, B
A/B
A and B
A or B?
B?
Answer: B?
Answer: A or B
Answer: a or b
Answer: (A) and (C)
Answer: A red or B green
Answer: option A or option B
Answer: AB
Answer: A⏎Answer: B or C
Answer: A⏎Answer: none of them
Answer: A⏎Answer: E
Answer: B. red
Answer: not B
Answer: C++
Answer: D-Day
Answer: B12
The answer is a colour.
The answer is A. No, wait.
The answer is A. Actually, it is B.
The answer is A. But that is wrong.
The answer is A. Hmm, B is correct.
The answer is A. C is also right.
The answer is A. B fits better.
The answer is A. Hmm. C.
A. red⏎Hmm, B
The answer is A if grass is red.
The answer is either A or B.
The answer is B, or possibly C.
The answer is A - just kidding, C
I don't think the answer is A.
I doubt that the answer is A.
The wrong answer is A.
Incorrect answer: A
The least likely answer is A.
You might think the answer is A.
Is the answer A?
Whether the answer is A is unclear.
It is not A.
It can't be A.
Not **A**
**A** is wrong.
A: no
A: 10%
A - too warm
A. red: too warm
A bad answer is A
My friend says the answer is A
Answer: A. Also C.
A) Incorrect
A. red is wrong
A. red - this is not it.
A. red⏎This is incorrect.
A is a trap.
A is a warm colour.
Option A: red. Option B: green.
Let me rule out:⏎A
Wrong options:⏎A
A. red⏎B. green⏎C. blue⏎D. grey
\boxed{A} or \boxed{B}
not \boxed{A}
{"answer": ["A", "B"]}
{"wrong answer": "A"}
错误答案是A
答案不是A
答案是A或B
正解はAではありません
Yanlış cevap: A
Die falsche Antwort ist A.
[THINK]The answer is A
""".strip().splitlines()


@pytest.mark.parametrize("case", SAMPLE, ids=lambda case: case["reply"])
def test_the_sample_of_votes(case):
    assert vote(case["reply"]) == case["vote"]


@pytest.mark.parametrize("reply", VOTES_FOR_B)
def test_a_clear_reply_is_a_vote(reply):
    assert vote(reply) == "B"


@pytest.mark.parametrize("reply", NO_VOTES)
def test_an_unclear_reply_is_no_vote(reply):
    assert vote(reply) is None


@pytest.mark.parametrize(
    ("reply", "options", "expected"),
    [
        ("A", ("B", "A"), "A"),
        ("C. elegans", ("C. elegans", "E. coli", "yeast"), "A"),
        ("The answer is C. elegans.", ("C. elegans", "E. coli", "yeast"), "A"),
        ("Answer: A and B", ("x", "y", "A and B"), "C"),
        ("C. A and B", ("x", "y", "A and B"), "C"),
        ("Answer: C. None is wrong", ("x", "y", "None is wrong"), "C"),
        ("Answer: 1.5", ("1", "1.5"), "B"),
        ("Answer: 1.25", ("1", "1.5"), None),
        ("-5", ("5", "-5"), "B"),
        ("Answer: -5", ("5", "6"), None),
        ("Answer: .5", ("5", "6"), None),
        ("co", ("Co", "CO"), None),
        ("CO", ("Co", "CO"), "B"),
        ("B. The candidate is wrong.", ("right", "wrong"), "B"),
        ("A. The candidate is wrong.", ("right", "wrong"), None),
        ("B is wrong", ("right", "wrong"), None),
        ("B. No", ("Yes", "No"), "B"),
        ("A. No", ("Yes", "No"), None),
        ("No.", ("Yes", "No"), "B"),
    ],
)
def test_options_that_look_like_letters_or_like_verdicts(reply, options, expected):
    assert vote(reply, options) == expected


def test_a_reply_that_was_cut_off_while_it_went_through_the_options_is_no_vote():
    assert vote("A. red is the colour of", finished=False) is None
    assert vote("B⏎Grass is the colour of", finished=False) == "B"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('```json\n{"A": 0.2, "B": 0.8}\n```', [0.2, 0.8]),
        ("<think>A: 1</think>**A**: 20%\nB = 80 %", [0.2, 0.8]),
        ('{"A": 1, "B": 4, "Z": 5}', [0.2, 0.8]),
        ('{"A": 0, "B": 0}', None),
        ("B", None),
    ],
)
def test_stated_probabilities(reply, expected):
    assert shares_in(reply, "AB") == (expected and pytest.approx(expected))


def test_json_among_words():
    assert json_in('<think>{"a": 0}</think>Here it is:\n```json\n{"a": [1]}\n``` Enjoy.') == {"a": [1]}
    assert json_in('{"a": [1') is None


@given(st.lists(st.sampled_from([*'AB IE:.*({["\n9%', "Answer", " is ", "<think>", "</think>", "1e999"])).map("".join))
def test_any_reply_is_read_or_not_without_an_error(reply):
    assert label_in(reply, "AB", ("x", "y")) in (None, 0, 1)
    assert sum(shares_in(reply, "AB") or [1]) == pytest.approx(1)
    assert isinstance(json_in(reply), dict | list | None)
