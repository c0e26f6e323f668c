"""Checking claims against their evidence: by words, by a checker, and with only the scorers that earn their cost."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import llmconf
from llmconf import ClaimFilter, InputError, Labelling, Pipeline
from llmconf.backends import ScriptedBackend
from llmconf.backends.requests import text_of
from llmconf.backends.specs import NLI_MODEL, entailment_model
from llmconf.tasks.evaluating import labelled_rows
from tests.support import claimed, write_lines

GOODS = ["tea", "rice", "salt", "wool", "iron", "glass", "paper", "honey"]
TWO_CLASSES = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"


def shops(seed, n):
    """A false claim has a price that its context lacks."""
    rng = np.random.default_rng(seed)
    rows = []
    for at in range(n):
        facts = [f"{good.title()} costs {rng.integers(10, 99)} euros." for good in rng.permutation(GOODS)[:4]]
        true = (rng.random(3) > 0.25).tolist()
        texts = [fact if ok else fact.replace(" euros", "0 euros") for fact, ok in zip(facts, true, strict=False)]
        claims = [{"text": text, "label": ok} for text, ok in zip(texts, true, strict=True)]
        rows.append(
            {
                "question": f"Shop {seed}-{at}?",
                "context": " ".join(facts),
                "response": " ".join(texts),
                "claims": claims,
            }
        )
    return rows


def grounding_of(response, context):
    (record,) = ClaimFilter(scorers=["grounding"]).score([{"response": response, "context": context}])
    return record["claims"][0]["scores"]["grounding"]


@pytest.mark.parametrize(
    ("context", "true", "false"),
    [
        ("Refunds take 5 days. Shipping is free.", "A refund takes five days.", "A refund takes 30 days."),
        ("Pets are not allowed in the hotel.", "Pets are not allowed.", "Pets are allowed."),
        ('{"name": "Bo", "OutdoorSeating": true, "WiFi": false}', "Bo has outdoor seating.", "Bo has WiFi."),
        ("退款需要五天。运费由卖家承担。", "运费由卖家承担。", "保险由银行提供。"),
        ("Возврат занимает пять дней.", "Возврат занимает пять дней.", "Доставка стоит сто рублей."),
        ("การคืนเงินใช้เวลาห้าวัน", "การคืนเงินใช้เวลาห้าวัน", "ค่าจัดส่งฟรีทุกรายการ"),
        ("वापसी में पाँच दिन लगते हैं।", "वापसी में पाँच दिन लगते हैं।", "डिलीवरी मुफ़्त होती है।"),
        ("يستغرق الاسترداد خمسة أيام.", "يستغرق الاسترداد خمسة أيام.", "الشحن مجاني دائما."),
    ],
)
def test_grounding_tells_a_supported_claim_from_another_in_any_script(context, true, false):
    assert grounding_of(true, context) > grounding_of(false, context) + 0.05


def test_marks_do_not_change_a_score():
    context = "Refunds take 5-7 days. Warning: refunds are final."
    assert grounding_of("Refunds take 5-7 days [1].", context) == grounding_of("Refunds take 5-7 days.", context) > 0.9
    assert grounding_of("**Warning:** refunds are final.", context) == grounding_of(
        "Warning: refunds are final.", context
    )


@pytest.mark.parametrize(("n", "tuning"), [(40, 0), (160, 48)])
def test_grounding_with_fixed_and_with_learnt_weights(n, tuning, tmp_path):
    task = ClaimFilter(scorers=["grounding"])
    claim_filter = task.calibrate(shops(0, n))
    new = shops(1, 60)
    claim_filter.save(tmp_path / "f.json")
    predictions = claim_filter.predict_many(new)
    assert predictions == llmconf.load(tmp_path / "f.json").predict_many(task.score(new))
    assert predictions[:5] == [claim_filter.predict_row(row | {"id": at}) for at, row in enumerate(new[:5])]
    assert (len(claim_filter.provenance.tuning_hashes), bool(claim_filter.grounding.terms)) == (tuning, bool(tuning))
    figures = claim_filter.evaluate(new)
    assert figures.coverage > 0.75 and figures.retention > 0.7 and "all kept claims are true" in claim_filter.method
    assert all(claim.text[:9] in claim.passage for each in predictions for claim in each.claims)
    assert "euro" not in (tmp_path / "f.json").read_text()


def test_the_weights_of_grounding_come_from_the_tuning_rows_alone():
    rows = shops(0, 160)
    before = ClaimFilter(scorers=["grounding"]).calibrate(rows)
    hashes = [row.short_hash() for row in labelled_rows(before, rows, {})]

    def weights_after_flipping(part):
        flipped = [row | {"claims": [claim | {"label": not claim["label"]} for claim in row["claims"]]} for row in rows]
        mixed = [other if own in part else row for row, other, own in zip(rows, flipped, hashes, strict=True)]
        return ClaimFilter(scorers=["grounding"]).calibrate(mixed).grounding

    assert weights_after_flipping(before.provenance.row_hashes) == before.grounding
    assert weights_after_flipping(before.provenance.tuning_hashes) != before.grounding


@pytest.mark.parametrize("helps", [False, True])
def test_a_dear_scorer_is_paid_for_again_only_if_it_helps(helps):
    rng = np.random.default_rng(0)
    rows = shops(0, 160)
    for claim in (claim for row in rows for claim in row["claims"]):
        claim["label"] = claim["label"] and rng.random() > 0.2  # false in a way that words cannot show
    labels = {(row["question"], claim["text"]): claim["label"] for row in rows for claim in row["claims"]}
    calls = []

    def expert(claim, row):
        calls.append(claim)
        return rng.normal() + 4 * helps * labels.get((row["question"], claim), 0)

    claim_filter = ClaimFilter(scorers=["grounding", expert]).calibrate(rows)
    claim_filter.predict_many(shops(1, 10))
    assert claim_filter.scorers == ["grounding", "callable:expert"][: 1 + helps]
    assert len(calls) == 3 * (170 if helps else 48)


def test_entailment_reads_one_short_text_for_a_claim_however_long_the_context():
    nli = ScriptedBackend(lambda premise: {"Tea costs 5 euros.": 0.9}, kinds=["likelihoods"])
    filler = "The committee met again and talked about the budget. " * 200
    row = {"response": "**Tea** costs 5 euros [1].", "context": f"{filler}The price of tea is 5 euros. {filler}"}
    ClaimFilter(scorers=["entailment"], nli=nli, cache=False).score([row])
    (request,) = nli.requests
    assert (text_of(request.context), request.continuations) == (
        "The price of tea is 5 euros.",
        ("Tea costs 5 euros.",),
    )


def test_the_product_needs_probabilities():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="about 150 responses"):
        ClaimFilter().calibrate(claimed(rng, 50), rule="product")
    rows = claimed(rng, 200)
    assert ClaimFilter(scorers=["a"]).calibrate(rows, rule="product").rule.product
    assert not ClaimFilter().calibrate(rows, rule="threshold").rule.product
    assert not ClaimFilter().calibrate(rows, promise="false_share").rule.product


@pytest.mark.parametrize(("scorers", "can"), [(["a", "b"], False), (["a"], True)])
def test_which_calibrations_can_be_given_a_delta_afterwards(scorers, can):
    rows = claimed(np.random.default_rng(0), 100)
    assert ClaimFilter(scorers=scorers).calibrate(rows, delta=0.1).at(delta=0.2).delta == 0.2
    without = ClaimFilter(scorers=scorers).calibrate(rows)
    if can:
        assert without.at(delta=0.2).delta == 0.2
    else:
        with pytest.raises(InputError, match="calibrate again"):
            without.at(delta=0.2)


def test_the_passages_that_a_pipeline_returns_are_its_evidence(monkeypatch):
    monkeypatch.setattr("llmconf.tasks.claims.task.has_local_extra", lambda: False)
    rows = {row["question"]: row for row in shops(0, 31)}
    calls = []

    def answer(row):
        calls.append(row)
        return {name: rows[row["question"]][name] for name in ("response", "context")}

    *questions, new = rows
    task = ClaimFilter(Pipeline(answer, version="1"))
    labelling = Labelling(task.score([{"question": question} for question in questions]))
    for key, _, claim in labelling.open_items():
        labelling.decide(key, len(claim.text.split()[2]) == 2)
    claim_filter = task.calibrate(labelling.rows)
    assert claim_filter.predict(new).claims[0].passage in rows[new]["context"]
    assert (claim_filter.scorers, len(calls)) == (["grounding"], 31)


def test_grounding_loads_no_torch(tmp_path):
    write_lines(tmp_path / "rows.jsonl", shops(0, 20))
    program = (
        "import llmconf, sys; path = sys.argv[1];"
        "llmconf.ClaimFilter(scorers=['grounding']).calibrate(path).predict_many(path)[0].marked();"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "rows.jsonl"], check=True)


def tells_true_from_false(checker):
    response = "The bridge opened in 1932 [1]. The bridge is closed."
    rows = [{"response": response, "context": "The bridge, still in use, was opened in 1932."}]
    (record,) = ClaimFilter(scorers=["entailment"], nli=checker, cache=False).score(rows)
    true, false = (claim["scores"]["entailment"] for claim in record["claims"])
    return true > 0.8 and false < 0.2


@pytest.mark.model
def test_a_checker_with_two_classes():
    assert tells_true_from_false(TWO_CLASSES)


@pytest.mark.model
@pytest.mark.parametrize(("name", "classes"), [(TWO_CLASSES, 2), (NLI_MODEL, 3)])
def test_a_checker_whose_classes_have_no_names(name, classes, tmp_path):
    """Support is the first class of one model, and the second of the other."""
    from huggingface_hub import snapshot_download

    for file in Path(snapshot_download(name, allow_patterns=["*.json", "*.model", "model.safetensors"])).glob("*.*"):
        (tmp_path / file.name).symlink_to(file)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").unlink()
    labels = {"id2label": {at: f"LABEL_{at}" for at in range(classes)}, "label2id": None}
    (tmp_path / "config.json").write_text(json.dumps(config | labels))
    assert tells_true_from_false(str(tmp_path))


@pytest.mark.model
def test_a_classifier_that_is_no_checker_is_refused(tmp_path):
    from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

    tokenizer = AutoTokenizer.from_pretrained(TWO_CLASSES)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertForSequenceClassification(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no NLI model or fact checker"):
        entailment_model(str(tmp_path), cache=False).loglikelihoods(["It is."], [["It is."]])


def test_a_score_that_a_record_lacks_is_added_without_changing_the_record():
    task = ClaimFilter(scorers=["grounding"])
    (record,) = task.score(shops(1, 1))
    record["claims"][0]["scores"].clear()
    assert task.calibrate(shops(0, 20)).predict_row(record).claims[0].confidence is not None
    assert record["claims"][0]["scores"] == {}
