"""What a customer sees of a filtered answer, and the labels and files that it rests on."""

import csv
import json
from pathlib import Path

import pytest

import llmconf
from llmconf import ClaimFilter, InputError, Labelling, LlmconfWarning
from llmconf.backends import ScriptedBackend
from llmconf.tasks.claims.decomposition import sentence_claims
from tests.support import run, strict_json, write_lines
from tests.tasks.test_claims import belief

DRUGS = "Paracetamol needs no prescription. Warfarin is stronger. It needs weekly blood tests."
RICH = (
    "# Setup\r\n\r\n1. Call `acme.Client(key)` [1].\r\n   - **Paris is big.** Rome is old.\r\n\r\n"
    "```py\r\nx = 1\r\n```\r\n"
    "\r\n$$\r\nx^2\r\n$$\r\n\r\n| City | Size |\r\n|---|---|\r\n| [Bern](https://example.com) | 5 |\r\n\r\n巴黎很大。 "
)


def doubts_warfarin(claim, row):
    """Of a statement it reads the last sentence alone, so that only leaning can take a pronoun's sentence."""
    last = claim.rpartition(". ")[2]
    return None if "Dogs" in last else 0.0 if "Warfarin" in last else 0.5 if "Doubt" in last else 1.0


def labelled(text="Rome is old. Doubt is here.", **more):
    claims = [{"text": claim.text, "label": "Doubt" not in claim.text} for claim in sentence_claims(text)]
    return [{"id": at, "response": text, "claims": claims, **more} for at in range(20)]


@pytest.fixture(scope="module")
def claim_filter():
    return ClaimFilter(scorers=[doubts_warfarin]).calibrate(labelled())


def test_with_nothing_dropped_the_text_is_the_response_and_the_unchecked_parts_are_listed(claim_filter):
    result = claim_filter.predict(response=RICH)
    assert result.text == result.marked() == RICH and len(result.kept) == 5
    kinds = [part.kind for part in result.unchecked]
    assert kinds == ["heading", "citation", "code", "formula", "table_header", "link"]
    assert all(RICH[slice(*part.span)] == part.text for part in result.unchecked)
    assert "original response. Headings, table headers, code" in claim_filter.guarantee


def test_what_went_with_a_dropped_claim_is_not_listed_as_unchecked(claim_filter):
    result = claim_filter.predict(response="Rome is old [1]. Warfarin is new [2].\n\n# More\n\nWarfarin is red.")
    assert (result.text, [part.text for part in result.unchecked]) == ("Rome is old [1].", ["[1]"])


@pytest.mark.parametrize(
    ("response", "text"),
    [
        (DRUGS, "Paracetamol needs no prescription."),
        ("Rome is old. Dogs are unscored. They bark.", "Rome is old."),
        ("Take:\n\n- Tea\n\nAvoid the following, like Warfarin.\n\n- Lithium", "Take:\n\n- Tea"),
        ("Listing is safe.\n\nThe command below wipes Warfarin.\n\n```\nrm x\n```", "Listing is safe."),
        ("Rome is old.\n\nThe dose of Warfarin is\n\n$$\nx\n$$\n\nwhere $x$ is small.", "Rome is old."),
        ("- Tea\n- Warfarin\n\n```\nls\n```", "- Tea\n\n```\nls\n```"),
        ("Is tea safe? Is Warfarin fatal? Only for rats.", "Is tea safe?"),
        ("|A|B|\n|-|-|\n|Tea|1|\n|Warfarin|2|\n| |3|", "|A|B|\n|-|-|\n|Tea|1|"),
        ("Tea is hot.[^1] Warfarin is red.[^2]\n\n[^1]: See Li.\n[^2]: See Ng.", "Tea is hot.[^1]\n\n[^1]: See Li."),
        ("Rome is old. Warfarin is red.\n---\nBern is small.", "Rome is old.\n---\nBern is small."),
        ("**Answer: Warfarin**\n\n**The cure is Warfarin**\n\nRome is old.", "Rome is old."),
        ("Rome is old.\n\nThe drugs are:\n\n- Warfarin\n- Dogs", "Rome is old."),
        ("Steps:\n1. Open the box.\n2. Take Warfarin.\n3. Close the box.", "Steps:\n1. Open the box."),
        ("Warfarin is new.\n\n```\ncode\n```", ""),
    ],
)
def test_a_claim_goes_with_the_one_that_it_leans_on(claim_filter, response, text):
    assert claim_filter.predict(response=response).text == text


def test_supplied_claims_lean_only_if_they_have_places():
    supplied = [row | {"claims": row["claims"][1:]} for row in labelled()]
    claim_filter = ClaimFilter(scorers=[doubts_warfarin]).calibrate(supplied)
    claims = ["Warfarin is stronger.", "It needs weekly blood tests."]
    assert claim_filter.predict(claims=claims).text == claims[1]
    response = f"{DRUGS} Rome is old."
    claims.append("Rome is old.")
    without_spans = claim_filter.predict(response=response, claims=claims)
    assert without_spans.text == "It needs weekly blood tests. Rome is old."
    assert without_spans.marked() == response.replace(claims[0], f"<mark>{claims[0]}</mark>")
    assert claim_filter.predict(response=DRUGS, claims=claims[1:2]).claims[0].span == (57, 85)
    spans = [{"text": each, "span": [response.index(each), response.index(each) + len(each)]} for each in claims]
    placed = claim_filter.predict(response=response, claims=spans)
    assert placed.text == "Paracetamol needs no prescription. Rome is old."
    assert [part[:2] for part in placed.unchecked] == [("text", "Paracetamol needs no prescription.")]
    assert "no claim states" in claim_filter.guarantee


def test_claims_without_spans_gain_none_in_their_records(tmp_path):
    rows = [{"response": DRUGS, "claims": ["Warfarin is stronger."]}]
    ClaimFilter(scorers=[doubts_warfarin]).score(rows, tmp_path / "scores.jsonl")
    assert "span" not in strict_json((tmp_path / "scores.jsonl").read_text())["claims"][0]


def test_claims_alone_are_refused_where_the_threshold_rests_on_leaning(tmp_path):
    claims = [{"text": "Rome is old.", "score": 1, "label": True}, {"text": "It is new.", "score": 3, "label": False}]
    response = "Rome is old. It is new."
    without_spans = ClaimFilter().calibrate([{"response": response, "claims": claims}] * 20)
    assert without_spans.predict(claims=[{"text": "It is big.", "score": 4}]).text == "It is big."

    placed = [claim | {"span": span} for claim, span in zip(claims, ([0, 12], [13, 23]), strict=True)]
    ClaimFilter().calibrate([{"response": response, "claims": placed}] * 20).save(tmp_path / "f.json")
    claim_filter = llmconf.load(tmp_path / "f.json")
    assert claim_filter.predict(response=response, claims=claims).claims[1].leans_on == (0,)
    for other in (None, "Rome is old. Rome is new."):
        with pytest.raises(InputError, match="Give the response too"):
            claim_filter.predict(response=other, claims=claims)


def test_a_span_that_misses_its_claim_does_not_cut_other_words():
    claim_filter = ClaimFilter(scorers=[doubts_warfarin]).calibrate([row | {"response": None} for row in labelled()])
    in_bytes = [{"text": "Zürich ist schön.", "span": [0, 19]}, {"text": "Warfarin too.", "span": [20, 33]}]
    result = claim_filter.predict(response="Zürich ist schön. Warfarin too. Ok", claims=in_bytes)
    assert result.text == "Zürich ist schön. Ok"


def test_scorers_see_no_markup_and_see_what_a_claim_refers_to():
    seen = []
    claim_filter = ClaimFilter(scorers=[lambda claim, row: seen.append(claim) or 1]).calibrate(labelled())
    seen.clear()
    claim_filter.predict(response="**Warning:** refunds are final [1]. They take a week.")
    assert seen == ["Warning: refunds are final.", "Warning: refunds are final. They take a week."]


def test_predict_adds_the_marked_response(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    claims = [{"text": "Rome is old.", "score": 1, "label": True}, {"text": "A < B.", "score": 0, "label": False}]
    ClaimFilter().calibrate([{"claims": claims}] * 20).save(tmp_path / "f.json")
    claims[1]["score"] = -1
    write_lines(tmp_path / "new.jsonl", [{"response": "Rome is old. A < B.", "claims": claims}])
    line = strict_json(run("predict f.json new.jsonl --marked html").stdout)
    assert line["marked"] == "<p>Rome is old. <mark>A &lt; B.</mark></p>\n"


def test_marked(claim_filter):
    result = claim_filter.predict(response="Rome is **old**. Warfarin <script>x</script> is new. It is red.")
    assert (
        result.marked(marks=("~~", "~~")) == "Rome is **old**. ~~Warfarin <script>x</script> is new.~~ ~~It is red.~~"
    )
    page = "<p>Rome is <strong>old</strong>. <mark>Warfarin &lt;script&gt;x&lt;/script&gt; is new.</mark> <mark>It is"
    assert result.marked("html").startswith(page) and result._repr_html_() == result.marked("html")
    with pytest.raises(InputError, match="markdown, html"):
        result.marked("pdf")


def test_a_dropped_claim_without_a_place_is_marked_at_the_end():
    claim_filter = ClaimFilter(scorers=[doubts_warfarin]).calibrate([row | {"response": None} for row in labelled()])
    result = claim_filter.predict(response="Both are old.", claims=["Rome is old.", "Warfarin is old."])
    assert result.marked() == "Both are old.\n\nDoubtful: <mark>Warfarin is old.</mark>"


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
def test_a_sentence_stays_as_written_unless_one_of_its_atoms_is_dropped():
    def model(prompt):
        sentence = prompt.rpartition("Sentence: ")[2].partition("\n")[0]
        return "".join(f"- {part.strip('*.')}.\n" for part in sentence.split(" and "))

    task = ClaimFilter(ScriptedBackend(model), decomposer="atomic", scorers=[doubts_warfarin])
    labelling = Labelling(task.score([{"id": at, "response": "Rome is old and Doubt is here."} for at in range(20)]))
    for item in labelling.open_items():
        labelling.decide(item.key, "Doubt" not in item.claim.text)
    result = task.calibrate(labelling.rows).predict(
        response="**A is and B is.** Warfarin is and C is.\n\n| a |\n|-|\n| D and E |"
    )
    assert result.text == "**A is and B is.** C is.\n\n| a |\n|-|\n| D and E |"


def test_a_calibration_of_the_first_release_splits_as_then_and_nothing_leans():
    loaded = llmconf.load(Path(__file__).parents[1] / "formats/v1/claims.json", ScriptedBackend(belief))
    result = loaded.predict("Cats?", response="# Cats\n\n1. Cats bark!\n2. They purr.")
    assert (result.kept, result.text) == (["# Cats", "2. They purr."], "# Cats\n\n1. They purr.")
    assert "unchecked" not in result.to_dict() and "unchecked" not in loaded.guarantee
    assert loaded.calibration_id == "1013de3fd1a63f2e"


def test_the_language_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "Er kam am 3. Oktober an. Der Zug fuhr {} Stunden."
    labelling = Labelling(
        [{"response": text.format(at), "context": text.format(2)} for at in range(20)], language="de-AT"
    )
    for item in labelling.open_items():
        labelling.decide(item.key, "Zug" not in item.claim.text or " 2 " in item.claim.text)
    labelling.save("labelled.jsonl")
    run("calibrate claims labelled.jsonl --scorers grounding --language de -o f.json")
    write_lines(tmp_path / "new.jsonl", [{"response": text.format(99), "context": text.format(2)}])
    result = strict_json(run("predict f.json new.jsonl").stdout)
    assert result["text"] == result["claims"][0]["text"] == "Er kam am 3. Oktober an."
    assert "such as en, de" in run("calibrate claims labelled.jsonl --language German -o g.json", 1).stderr


def test_a_sheet_has_each_response_once(tmp_path):
    response = " ".join(f"Fact {at} is that it is so." for at in range(300))
    Labelling([{"question": "Why? " * 100, "response": response, "context": response}]).to_sheet(tmp_path / "s.csv")
    assert (tmp_path / "s.csv").stat().st_size < 10 * len(response)


OLD = [{"id": at, "response": f"# Part {at}\n\n1. Rome is old.\n2. Doubt is here."} for at in range(20)]


def labelled_the_old_way():
    """A labelling with the claims, and so the keys, that llmconf 0.1 made."""
    return Labelling([row | {"claims": [line for line in row["response"].splitlines() if line]} for row in OLD])


def test_a_sheet_of_the_first_release_opens_whole_and_calibrates(tmp_path):
    with (tmp_path / "sheet.csv").open("w", newline="") as file:
        verdicts = [("Doubt" not in item.claim.text, item.key) for item in labelled_the_old_way().open_items()]
        csv.writer(file).writerows([("verdict", "key"), *verdicts])
    labelling = Labelling(OLD).from_sheet(tmp_path / "sheet.csv")
    assert labelling.counts == {"true": 40, "false": 20, "unknown": 0, "open": 0}
    with pytest.warns(LlmconfWarning, match="as llmconf 0.1 found them"):
        claim_filter = ClaimFilter(scorers=[doubts_warfarin]).calibrate(json.loads(json.dumps(labelling.rows)))
    assert claim_filter.predict(response="# A\n\n1. Warfarin is.\n2. Rome is.").text == "# A\n\n1. Rome is."


def test_labels_of_the_first_release_are_resumed(tmp_path):
    old = labelled_the_old_way()
    old.decide(old.open_items()[0].key, False)
    old.save(tmp_path / "out.jsonl")
    assert Labelling(OLD).resume(tmp_path / "out.jsonl").counts == {"true": 0, "false": 1, "unknown": 0, "open": 59}


def test_a_claim_over_two_lines_keeps_its_key(tmp_path):
    rows = [{"response": "This sentence was wrapped by a program in the middle\r\nof a line."}]
    labelling = Labelling(rows)
    labelling.decide(labelling.open_items()[0].key, True)
    labelling.save(tmp_path / "out.jsonl")
    assert Labelling(rows).resume(tmp_path / "out.jsonl").counts["true"] == 1
