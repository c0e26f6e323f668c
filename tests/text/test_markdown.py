"""Reading an answer as Markdown, and editing it by spans."""

import re
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmconf.text.markdown.blocks import new_parser, parse
from llmconf.text.markdown.editing import Edit, edit
from llmconf.text.markdown.inline import plain
from llmconf.text.markdown.leaning import read_claims
from llmconf.text.markdown.marking import as_html, with_marks
from llmconf.text.markdown.pieces import pieces


def split(text, language="en"):
    return [text[start:end] for start, end in pieces(text, parse(text), language)]


def without_bad(text):
    """Take out the pieces that have the word BAD."""
    spans = pieces(text, parse(text))
    return edit(text, parse(text), [Edit(*span) for span in spans if "BAD" in text[slice(*span)]]).text


def readings(text, language="en"):
    return read_claims(text, parse(text), pieces(text, parse(text), language), language)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Moss et al. [2004] measured it.", "en"),
        ("Call acme.Client(key) or `a. B()` now.", "en"),
        ("See [the U.S. terms. Now](https://example.com/a.b) first.", "en"),
        ("Refunds take 5-7 days.[1][2]", "en"),
        ("This sentence was wrapped by a program in the middle\nof a line.", "en"),
        ("Er kam am 3. Oktober an.", "de"),
        ("La Sra. Ruiz vive aquí.", "es"),
    ],
)
def test_one_sentence_is_one_piece(text, language):
    assert split(text, language) == [text]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("### 1. History\n\n```py\nx = 1. Y\n```\n\n$$\na. B\n$$\n\n---", []),
        ("**Paris is big.** Rome is old.", ["**Paris is big.**", "Rome is old."]),
        ("巴黎很大。罗马很古老。", ["巴黎很大。", "罗马很古老。"]),
        ("About 30. No more.", ["About 30.", "No more."]),
        ("| a | b |\n|-|-|\n| One. Two. | 2 |", ["| One. Two. | 2 |"]),
        ("Note:\n\n    Refunds are free of charge.", ["Note:", "Refunds are free of charge."]),
        ("Note:\n\n    print(a, b) if a else exit()", ["Note:"]),
    ],
)
def test_what_is_a_claim(text, expected):
    assert split(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1. One.\n2. BAD.\n3. Three.\n", "1. One.\n2. Three.\n"),
        ("# A\n\nBAD.\n\n## A2\n\nBAD.\n\n# B\n\nFine.", "# B\n\nFine."),
        ("| a |\n|---|\n| BAD |\n| 2 |", "| a |\n|---|\n| 2 |"),
        ("Fine.\n\n| a |\n|---|\n| BAD |", "Fine."),
        ("**BAD one. Fine two.** Fine.", "**Fine two.** Fine."),
        ("> BAD one.\n> Fine.\r\n", "> Fine.\r\n"),
        ("- BAD.\n  ```\n  code\n  ```\n- Fine.", "- Fine."),
        ("Fine.\n\nRun BAD:\n\n```\ncode\n```", "Fine."),
        ("Fine.\n\n---\n\nBAD.", "Fine."),
        ("### 1. A\n\nBAD.\n\n### 2. B\n\nFine.", "### 1. B\n\nFine."),
    ],
)
def test_what_is_left_is_well_formed(text, expected):
    assert without_bad(text) == expected


@pytest.mark.parametrize("span", [(2, 7), (0, 7)])
def test_a_span_that_leaves_out_its_markup_takes_it_along(span):
    text = "**Gone.** [1] Stays [2]."
    assert edit(text, parse(text), [Edit(*span)]).text == "Stays [2]."


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("Refunds take 5-7 days [1].", "Refunds take 5-7 days."),
        ("Refunds take 5-7 days [doc2][^a] (Passage 3)【4:0†source】.", "Refunds take 5-7 days."),
        ("**Warning:** refunds are _final_.", "Warning: refunds are final."),
        ("Moss [2004] set max_size to 2*3.", "Moss [2004] set max_size to 2*3."),
    ],
)
def test_the_words_that_a_reader_sees(marked, words):
    assert plain(marked) == words


@pytest.mark.parametrize(
    ("sentence", "leans"),
    [
        ("It needs weekly blood tests.", True),
        ("Patients who take it need tests.", True),
        ("Doctors, as a rule, avoid it.", True),
        ("Tests are needed because it thins the blood.", True),
        ("The side effects of its use are mild.", True),
        ("This makes bleeding likely.", True),
        ("The drug is cheap.", True),
        ("However, tests are needed.", True),
        ("Then take a rest.", True),
        ("它需要验血。", True),
        ("Aspirin is cheap because it is generic.", False),
        ("It is important to note that aspirin is cheap.", False),
        ("Aspirin is cheap.", False),
    ],
)
def test_which_sentence_leans_on_the_one_before(sentence, leans):
    assert readings(f"Warfarin is stronger. {sentence}")[1].leans_on == [0] * leans


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("To reset:\n1. Open the app.\n2. Tap Reset.\n3. Press OK.", "en", [[], [0], [0, 1], [0, 2]]),
        ("Follow these steps:\n- Open the app.\n- Tap Reset.", "en", [[], [0], [0, 1]]),
        ("Fruits:\n1. Apples are red.\n2. Plums are blue.", "en", [[], [0], [0]]),
        ("- Warfarin\n  - Costs $5.\n- Aspirin", "en", [[], [0], []]),
        ("Das Haus steht. Es ist groß. Rom liegt am Tiber.", "de", [[], [0], []]),
        (
            "Dom stoi. Jest duży.\n\nRzym jest stary.",
            "pl",
            [[], [0], []],
        ),  # with no list of cues, a paragraph is a chain
    ],
)
def test_what_leans_on_what(text, language, expected):
    assert [reading.leans_on for reading in readings(text, language)] == expected


def test_a_claim_is_read_with_what_it_refers_to():
    text = "Rome is old [1]. It is big. It is hot.\n\n## Lima\n\nIt is dry.\n\n| City | Size |\n|-|-|\n| **Bern** | 5 |"
    assert [reading.statement for reading in readings(text)] == [
        "Rome is old.",
        "Rome is old. It is big.",
        "Rome is old. It is hot.",
        "Lima: It is dry.",
        "City: Bern; Size: 5.",
    ]


# Each @ becomes a word that the text has nowhere else.
SENTENCES = st.sampled_from(
    ["@ @.", "@ **@** @!", "**@. @ @.**", "*@ @.* [1]", "@ `@. @` @.", "@ [@](u.v).", "@很大。", "@ @:"]
)
PROSE = st.lists(SENTENCES, min_size=1, max_size=3).flatmap(
    lambda some: st.sampled_from([" ", "\n"]).map(lambda gap: gap.join(some))
)
LEAVES = PROSE | st.sampled_from(
    ["# @", "## @", "---", "```\n@. @\n```", "$$\n@\n$$", "| @ | @ |\n|-|-|\n| @ | @ |\n| @ | @ |"]
)


def as_list(items, numbered):
    markers = [f"{at}. " if numbered else "- " for at in range(1, len(items) + 1)]
    return "\n".join(
        marker + item.replace("\n", "\n" + " " * len(marker)) for marker, item in zip(markers, items, strict=True)
    )


def containers(blocks):
    items = st.tuples(PROSE, st.lists(blocks, max_size=1)).map(lambda item: "\n\n".join([item[0], *item[1]]))
    quotes = blocks.map(lambda block: "> " + block.replace("\n", "\n> "))
    return st.builds(as_list, st.lists(items, min_size=1, max_size=3), st.booleans()) | quotes


@st.composite
def answers(draw):
    """Give a text, its pieces, and some of them to drop."""
    blocks = draw(st.lists(st.recursive(LEAVES, containers, max_leaves=3), min_size=1, max_size=4))
    numbers = count()
    text = re.sub("@", lambda _: f"W{next(numbers)}x", "\n\n".join(blocks))
    text = text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    spans = pieces(text, parse(text))
    return text, spans, [span for span in spans if draw(st.booleans())]


def words(text, spans=None):
    parts = [text] if spans is None else [text[slice(*span)] for span in spans]
    return re.findall(r"W\d+x", " ".join(parts))


@settings(max_examples=150)
@given(answers())
def test_an_edit_gains_no_word_and_keeps_exactly_the_other_claims(answer):
    text, spans, dropped = answer
    left = edit(text, parse(text), [Edit(*span) for span in dropped]).text
    assert dropped or left == text
    remaining = iter(re.findall(r"[^\W\d]\w*", text.replace("很大", " ")))
    assert all(word in remaining for word in re.findall(r"[^\W\d]\w*", left.replace("很大", " ")))
    assert not set(words(text, dropped)) & set(words(left))
    # Parsed again, the claims are still claims, no code has become prose, and no markup is left over.
    assert words(left, pieces(left, parse(left))) == words(text, [span for span in spans if span not in dropped])
    assert new_parser().render(left).count("*") <= new_parser().render(text).count("*")


@settings(max_examples=60)
@given(answers())
def test_marks_go_around_the_doubtful_words_and_change_nothing_else(answer):
    text, _, doubtful = answer
    assert re.sub("</?mark>", "", with_marks(text, parse(text), doubtful)) == text
    page = as_html(text, parse(text), doubtful)
    assert words(" ".join(re.findall("<mark>(.*?)</mark>", page, re.DOTALL))) == words(text, doubtful)
    assert re.sub("</?mark>", "", page) == as_html(text, parse(text), [])
