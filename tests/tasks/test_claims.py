import re

import numpy as np
import pytest

import llmconf
from llmconf import ClaimFilter, FingerprintError, InputError, Labelling, LlmconfWarning
from llmconf.backends import Failure, Likelihoods, ScriptedBackend
from llmconf.backends.requests import text_of
from llmconf.backends.specs import NLI_MODEL, entailment_model
from llmconf.data.tables import read_table
from tests.support import SMOL, claimed, run, strict_json, write_lines

TEXT = "Cats purr. Cats bark.\n\nCats nap."


def belief(prompt):
    """Knows that nothing barks, and cannot speak of dogs."""
    last = prompt.rpartition("Claim: ")[2]
    if "Sentence: " in prompt:
        sentence = prompt.rpartition("Sentence: ")[2].partition("\n")[0]
        return "Sure!" if "nap" in sentence else f"- {sentence}\n- Also: {sentence}"
    if "Claim: " not in prompt:
        return "Fluent, and cats fly." if "Facts:" in prompt else TEXT
    if "Dogs" in last:
        return Failure("refusal")
    yes = 0.05 if "bark!" in last else 0.1 if "bark" in last else 0.9
    return f'{{"A": {yes}, "B": {1 - yes}}}' if "JSON" in prompt else {"Yes": yes, "No": 1 - yes}


def labelled(n=30, **more):
    claims = [{"text": text, "label": "bark" not in text} for text in re.split(r"(?<=\.)\s+", TEXT)]
    return [{"question": f"About cats, {at}?", "response": TEXT, "claims": claims, **more} for at in range(n)]


def lacks_bark(claim, row):
    return "bark" not in claim


def kept_by(calibrated, **row):
    return [kept for kept in calibrated.predict(**row).kept if "bark" not in kept]


def test_from_labelled_sentences_to_a_filtered_text(tmp_path):
    model = ScriptedBackend(belief)
    ClaimFilter(model).calibrate(labelled(), alpha=0.04).save(tmp_path / "f.json")
    loaded = llmconf.load(tmp_path / "f.json", model)
    assert (loaded.fingerprint["decomposer"], loaded.scorers) == ("sentences", ["p_true", "verbalised"])
    assert "Cats" not in (tmp_path / "f.json").read_text()
    typed = "  Cats purr.\r\nCats bark! Dogs sit.\r\n\r\nCats nap."
    result = loaded.predict("About cats?", response=typed)
    assert (result.text, result.dropped) == ("  Cats purr.\r\n\r\nCats nap.", ["Cats bark!", "Dogs sit."])
    assert (result.unscored, result.retention, result.claims[2].failure) == (1, 0.5, "refusal")
    assert [typed[slice(*claim.span)] for claim in result.claims] == [claim.text for claim in result.claims]
    assert result.unguaranteed_rewrite is None
    rewritten = loaded.rewriting().predict("About cats?", response=typed)
    assert (rewritten.text, rewritten.unguaranteed_rewrite) == (result.text, "Fluent, and cats fly.")


def test_a_response_without_claims_is_empty_and_counts():
    calibrated = ClaimFilter(scorers=[lacks_bark]).calibrate([*labelled(), {"question": "Hm?", "response": ""}])
    result = calibrated.predict("Hm?", response="")
    assert (calibrated.n, result.text, result.escalate, result.reason) == (31, "", True, "empty_set")
    figures = calibrated.evaluate([{"question": "New?", "response": "---", "claims": []}])
    assert (figures.coverage, figures.retention, figures.empty_rate) == (1, 0, 1)


def test_an_unscored_claim_is_dropped_and_counted_in_calibration_too():
    rows = [row | {"claims": [*row["claims"], {"text": "Dogs fly.", "label": False}]} for row in labelled()]
    with pytest.warns(LlmconfWarning, match="30 claims or responses could not be scored"):
        calibrated = ClaimFilter(ScriptedBackend(belief), scorers="p_true").calibrate(rows)
    assert calibrated.provenance.failed_rows == {"refusal": 30}
    assert kept_by(calibrated, question="Q?", claims=["Dogs fly.", "Cats purr."]) == ["Cats purr."]


def test_an_unknown_label_counts_as_false():
    rows = [{"id": at, "claims": [{"score": 2, "label": None}, {"score": 1, "label": "yes"}]} for at in range(30)]
    with pytest.warns(LlmconfWarning, match="30 of 60 claims have no label"):
        assert ClaimFilter().calibrate(rows).predict(claims=[{"score": 1.9}, {"score": 2.1}]).kept == [1]


def test_generating_splitting_judging_and_calibrating():
    model = ScriptedBackend(belief)
    task = ClaimFilter(model, decomposer="atomic", scorers=["p_true", "consistency"], resamples=2)
    with pytest.warns(LlmconfWarning, match="unreadable"):
        records = task.score([{"question": f"Cats, {at}?", "reference": "SECRET"} for at in range(25)])
        assert not any("SECRET" in text_of(request.context) for request in model.requests)
        calibrated = ClaimFilter(model).calibrate(Labelling(records).by_judge(model).rows)
    assert "from the judge scripted, whose own mistakes" in calibrated.guarantee
    result = calibrated.predict("Cats?")
    assert result.response == TEXT and result.kept[:2] == ["Cats purr.", "Also: Cats purr."]
    assert [claim.span for claim in result.claims[:2]] == [(0, 10)] * 2 and result.claims[-1].failure == "unreadable"
    with pytest.raises(InputError, match="responses that the model writes"):
        calibrated.predict("Cats?", response=TEXT)


SUPPLIED = [row | {"claims": row["claims"][:2]} for row in labelled()]
WITH_EVIDENCE = [row | {"claims": [claim | {"evidence": ["x"]} for claim in row["claims"]]} for row in labelled()]


@pytest.mark.parametrize(
    ("rows", "new", "message"),
    [
        (SUPPLIED, {"response": TEXT}, "supplied claims"),
        (WITH_EVIDENCE, {"response": TEXT}, "supplied evidence"),
        (labelled(), {}, "no response"),
        (labelled(), {"response": TEXT, "claims": ["Cats exist."]}, "claims of its own"),
        (labelled(), {"response": TEXT, "context": "Cats."}, "has a context"),
        (labelled(context="Cats."), {"response": TEXT}, "has no context"),
        (labelled(), {"claims": [{"scores": {"x": 1}}]}, "without a fingerprint"),
        (claimed(np.random.default_rng(0), 30), {"response": TEXT}, "claims with scores"),
    ],
)
def test_use_must_see_the_inputs_of_calibration(rows, new, message):
    calibrated = ClaimFilter(scorers=[lacks_bark] if "question" in rows[0] else None).calibrate(rows)
    with pytest.raises(InputError, match=message):
        calibrated.predict("Q?", **new)


def test_functions_see_no_label_and_are_passed_again(tmp_path):
    seen = []

    def search(claim, question):
        return [f"on {claim}"]

    def found(claim, row):
        seen.append(row)
        return None if "Dogs" in claim else float("bark" not in row["evidence"][0])

    ClaimFilter(scorers=[found], retriever=search).calibrate(labelled(reference="SECRET")).save(tmp_path / "f.json")
    assert set(seen[0]) == {"question", "context", "response", "evidence"} and "SECRET" not in str(seen)
    loaded = llmconf.load(tmp_path / "f.json", scorers=[found], retriever=search)
    assert kept_by(loaded, question="Q?", response="Dogs sit. Cats nap.") == ["Cats nap."]
    with pytest.raises(InputError, match="Pass it again"):
        llmconf.load(tmp_path / "f.json").predict("Q?", TEXT)
    with pytest.raises(FingerprintError, match="evidence"):
        llmconf.load(tmp_path / "f.json", retriever=lacks_bark)


def test_the_scale_of_a_scorer_does_not_matter():
    rows, new = claimed(np.random.default_rng(0), 60), claimed(np.random.default_rng(1), 60)
    results = []
    for _ in range(2):
        results.append([each.kept for each in ClaimFilter().calibrate(rows).predict_many(new)])
        for claim in (claim for row in rows + new for claim in row["claims"]):
            claim["scores"]["a"] = claim["scores"]["a"] * 1e6 + 5
    assert results[0] == results[1] and any(results[0])


@pytest.mark.parametrize(
    ("claim", "message"),
    [({"scores": {"a": float("inf")}}, "row 1: claim 1: the score 'a'"), ({"score": 1, "label": "maybe"}, "'maybe'")],
)
def test_a_bad_claim_is_named(claim, message):
    with pytest.raises(InputError, match=message):
        ClaimFilter().calibrate([{"claims": [claim]}])


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.jsonl", claimed(np.random.default_rng(0), 400))
    assert "at most 1 false claim after" in run("calibrate claims rows.jsonl --max-false 1 -o f.json").stdout
    write_lines(tmp_path / "new.jsonl", claimed(np.random.default_rng(1), 400))
    figures = strict_json(run("evaluate f.json new.jsonl --json").stdout)
    predictions = [strict_json(line) for line in run("predict f.json new.jsonl").stdout.splitlines()]
    shares = [len(each["kept"]) / len(each["kept"] + each["dropped"]) for each in predictions]
    assert (figures["retention"], figures["empty_rate"]) == pytest.approx((np.mean(shares), shares.count(0) / 400))
    assert "claims kept" in run("sweep claims rows.jsonl --promise false-share").stdout


def test_the_shipped_set_is_split_by_sentence():
    spec = ClaimFilter(scorers=["grounding"]).calibrate("country_profiles").fingerprint
    assert (spec["decomposer"], spec["splitting"]) == ("sentences", "markdown")


def test_retention_on_the_authors_data(public_data):
    rows, kept = read_table(public_data / "conformal_factuality" / "nq.jsonl").rows, []
    for at, row in enumerate(rows):
        kept.append(ClaimFilter().calibrate(rows[:at] + rows[at + 1 :]).evaluate([row]))
    assert np.mean([each.coverage for each in kept]) >= 0.9 and np.mean([each.retention for each in kept]) > 0.8


@pytest.mark.model
def test_entailment_agrees_with_transformers_and_reads_a_long_context_to_its_end():
    from transformers import pipeline

    nli, filler = (
        entailment_model(NLI_MODEL, window=128, cache=False),
        "The committee met again and talked about the budget. ",
    )
    fact, claim = "The bridge was opened in 1932.", "The bridge opened in 1932."
    premises = [fact, "Nobody came.", filler * 8 + fact, filler * 23 + fact]
    peer = pipeline("text-classification", NLI_MODEL, top_k=None, device="cpu")
    expected = [{s["label"]: s["score"] for s in peer({"text": p, "text_pair": claim})}["entailment"] for p in premises]
    assert np.exp(nli.loglikelihoods(premises, [[claim]] * 4)).ravel() == pytest.approx(expected, abs=1e-4)
    absent, last, first = np.exp(
        nli.loglikelihoods([filler * 150, filler * 150 + fact, fact + filler * 150], [[claim]] * 3)
    )
    assert absent < 0.3 and min(last, first) > 0.9
    assert nli.answer([Likelihoods(fact, (filler * 60,))]) == [Failure("too_long")]


@pytest.mark.model
@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
@pytest.mark.parametrize("served", [False, True])
def test_every_step_on_a_real_model(served, request):
    model = llmconf.backend("openai:smol", base_url=request.getfixturevalue("llama_server")) if served else SMOL
    scorers = ["p_true", "consistency", "verbalised" if served else "likelihood"]
    task = ClaimFilter(model, scorers=scorers, resamples=2, max_tokens=20)
    (record,) = task.score([{"question": "What is the capital of France?"}])
    assert "Paris" in record["response"] and list(record["claims"][0]["scores"]) == scorers
    assert 0 < record["claims"][0]["scores"]["p_true"] < 1 and record["claims"][0]["scores"][scorers[2]] is not None
