import random
import re

import numpy as np
import pytest

import llmconf
from llmconf import FingerprintError, InputError, LlmconfWarning, Router, Sampling, UnreachableLevelError
from llmconf.backends import Failure, ScriptedBackend
from llmconf.data.tables import read_table
from tests.servers.fake import FakeServer, completion, prompt_of, said
from tests.support import SMOL, sampled


def beliefs(prompt):
    """Sure of some questions, split on others, and never right on one in ten."""
    number = int(re.findall(r"Question: (\d+)", prompt)[-1])
    skill = 0 if number % 10 == 0 else random.Random(number).uniform(0.2, 1)
    return {f"right {number}": skill or 1e-12, **{f"wrong {n}": (1 - skill) / 4 for n in range(3)}, "": (1 - skill) / 4}


def questions(count, start=0):
    return [{"question": f"{number}?", "answer": f"Right {number}"} for number in range(start, start + count)]


@pytest.mark.parametrize("method", [{}, {"prefer": "few_draws"}, {"method": "clm"}, {"abstain": True}])
def test_live_prediction_draws_only_what_the_replay_takes(method, tmp_path):
    model = ScriptedBackend(beliefs)
    task, new = Sampling(model, max_samples=12), questions(60, 1000)
    task.score(questions(150), tmp_path / "scores.jsonl")
    Sampling().calibrate(tmp_path / "scores.jsonl", 0.3, **method).save(tmp_path / "qa.json")
    qa = llmconf.load(tmp_path / "qa.json", model)
    assert qa.to_dict() == task.calibrate(questions(150), 0.3, **method).to_dict()
    model.requests.clear()
    live = qa.predict_many(new)
    assert len(model.requests) == sum(each.draws for each in live) < 0.9 * 12 * 60
    assert live == qa.predict_many(task.score(new))
    assert qa.evaluate(new).to_dict() == qa.evaluate(task.score(new)).to_dict()


def test_preferences_trade_draws_for_size():
    rng = np.random.default_rng(0)
    labelled, new = sampled(rng, 500), sampled(rng, 500)
    small, few = (
        Sampling().calibrate(labelled, 0.2, prefer=each).evaluate(new) for each in ("small_sets", "few_draws")
    )
    assert small.mean_size < few.mean_size and few.mean_draws < small.mean_draws / 2


@pytest.mark.parametrize("method", [{}, {"method": "clm"}])
def test_a_level_out_of_reach_names_the_best_one_and_that_one_works(method):
    records = Sampling(ScriptedBackend(beliefs)).score(questions(200))
    with pytest.raises(UnreachableLevelError, match=r"best level in reach is alpha 0\.1.*--abstain") as refusal:
        Sampling().calibrate(records, 0.05, **method)
    assert (
        Sampling().calibrate(records, refusal.value.best_alpha, **method).predict(**records[1]).reason
        != "too_few_labels"
    )


def test_abstaining_reaches_a_level_that_is_otherwise_out_of_reach():
    task = Sampling(ScriptedBackend(beliefs))
    qa = task.calibrate(questions(600), 0.05, abstain=True)
    figures = qa.evaluate(questions(400, 1000))
    assert figures.coverage >= 0.95 and 0.1 <= figures.abstention_rate < 0.6 and "it does not abstain" in qa.guarantee
    assert Router(qa, lambda decision: decision.reason).route("2000?").answer == "abstained"


def test_the_loss_is_taken_on_the_text_that_the_user_gets():
    row = {"samples": ["Polish", "polish", "polish"], "correct": [False, True, True]}
    with pytest.raises(UnreachableLevelError):
        Sampling().calibrate([row] * 30)


def test_empty_and_failed_draws_are_ordinary():
    def flaky(prompt):
        return Failure("refusal") if "Question: 7?" in prompt else beliefs(prompt)

    with pytest.warns(LlmconfWarning, match="20 draws failed, in 1 rows"):
        qa = Sampling(ScriptedBackend(flaky)).calibrate(questions(50), 0.3)
    refused = qa.predict("7?")
    assert (qa.n, qa.provenance.failed_rows, refused.set, refused.reason) == (50, {"refusal": 1}, [], "refusal")
    assert not any("" in each.set for each in qa.at(0.15).predict_many(questions(30, 100)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": ["x"], "correct": [True]}, "row 2: it has 1 samples, and 3 are needed.*lower --max-samples"),
        ({"correct": [True]}, "row 2: it has 3 samples and 1 entries in correct"),
        ({"correct": [True, None, False]}, "row 2: correct holds None"),
        ({"correct": None}, "row 2: it has no `correct`"),
        ({"logprobs": [0.5, -1, -1]}, "row 2: logprobs holds 0.5"),
        ({"logprobs": [float("nan"), -1, -1]}, "row 2: logprobs holds nan"),
        ({"samples": "x; y; z"}, "row 2: samples must be a list"),
    ],
)
def test_ragged_and_bad_records(change, message):
    row = {"samples": ["x", "y", "z"], "correct": ["TRUE", 0, "no"]}
    with pytest.raises(InputError, match=message):
        Sampling().calibrate([row, row | change])


def test_recorded_samples_without_verdicts_are_admitted_by_the_answer():
    rows = [{"samples": ["lima", "Quito", "extra"], "answer": "Lima"}] * 20
    qa = Sampling(max_samples=2).calibrate(rows, prefer="few_draws")
    assert (qa.fingerprint["admit"], qa.predict(samples=["Cusco"]).set) == ("match", ["Cusco"])


def test_functions_are_stored_by_name_and_passed_again(tmp_path):
    def same_start(first, second):
        return first[:5] == second[:5]

    model = ScriptedBackend(beliefs)
    qa = Sampling(model, equivalence=same_start).calibrate(questions(40), 0.3)
    qa.save(path := tmp_path / "qa.json")
    with pytest.raises(InputError, match=r"same_start.*equivalence="):
        llmconf.load(path, model).predict("10?")
    with pytest.raises(FingerprintError, match="'equivalence'"):
        llmconf.load(path, model, equivalence=lambda first, second: True)
    with pytest.raises(FingerprintError, match="'admit'"):
        llmconf.load(path, model, admit="f1")
    assert llmconf.load(path, model, equivalence=same_start).predict("10?") == qa.predict("10?")


@pytest.mark.parametrize("setting", [{"temperature": 0.5}, {"max_samples": 3}, {"admit": "f1"}, {"stop": ["."]}])
def test_other_settings_are_another_fingerprint(setting):
    records = Sampling(ScriptedBackend(beliefs)).score(questions(3))
    with pytest.raises(FingerprintError, match=f"'{next(iter(setting))}'"):
        Sampling(**setting).calibrate(records)


def long_answers(rng, count):
    """Draws repeat true sentences more than false ones, but have a favourite falsehood."""
    facts = ["Cats purr softly.", "Dogs bark loudly.", "Cows eat grass."]
    errors = ["Fish climb trees.", "Ants write books.", "Bees sell cars.", "Owls bake bread."]
    rows = []
    for number in range(count):
        chances = np.array([0.7, 0.6, 0.5, rng.beta(1, 3), 0.1, 0.1, 0.1])
        samples = [" ".join(np.array(facts + errors)[rng.random(7) < chances]) for _ in range(8)]
        rows.append({"question": f"Animals {rng.random()} {number}?", "answer": " ".join(facts), "samples": samples})
    return rows, set(facts)


@pytest.mark.parametrize(
    "score", [None, lambda sentence, question: random.Random(sentence + question).random() + (sentence < "E")]
)
def test_selected_sentences_keep_their_promise(score, tmp_path):
    rng, wrong, kept = np.random.default_rng(0), [], []
    for _ in range(6):
        (labelled, facts), (new, _) = long_answers(rng, 100), long_answers(rng, 100)
        qa = Sampling(admit="rouge_l:0.5").calibrate(labelled, 0.1, sentence_alpha=0.2, sentence_score=score)
        predictions = qa.predict_many(new)
        assert all(any(sentence in text for text in each.set) for each in predictions for sentence in each.sentences)
        wrong += [not facts.issuperset(each.sentences) for each in predictions]
        kept += [len(each.sentences) for each in predictions]
    assert np.mean(wrong) <= 0.2 + 0.04 and np.mean(kept) > 0.4
    assert qa.evaluate(new).sentence_coverage == pytest.approx(1 - np.mean(wrong[-100:]))
    qa.save(tmp_path / "qa.json")
    assert llmconf.load(tmp_path / "qa.json", sentence_score=score).predict_many(new) == predictions


def test_an_api_without_likelihoods_and_a_dry_run():
    def reply(body):
        chances = (
            beliefs(prompt_of(body)) if "?\nAnswer:" in prompt_of(body) and "2 + 2" not in prompt_of(body) else {"x": 1}
        )
        return completion(said(random.Random(body["seed"]).choices(list(chances), list(chances.values()))[0]))

    with FakeServer(reply) as server:
        with pytest.raises(llmconf.backends.DryRun) as dry_run:
            Sampling("openai:any", base_url=server.url, max_samples=8, dry_run=True).calibrate(questions(40))
        assert (dry_run.value.estimate.calls, server.bodies) == (320, [])
        qa = Sampling("openai:any", base_url=server.url, max_samples=8).calibrate(questions(40), 0.3)
        before = len(server.bodies)
        assert sum(each.draws for each in qa.predict_many(questions(20, 100))) == len(server.bodies) - before < 160


@pytest.mark.model
def test_a_real_model_covers_new_questions(tmp_path):
    rows = [
        row for row in read_table("short_facts").rows if row["group"] in ("continents", "US states", "element symbols")
    ]
    task = Sampling(SMOL, few_shot=rows[:5], max_samples=12, max_tokens=8)
    task.calibrate(rows[5:175], 0.45).save(tmp_path / "qa.json")
    figures = llmconf.load(tmp_path / "qa.json").evaluate(rows[175:])
    assert figures.coverage == pytest.approx(0.55, abs=0.14) and figures.mean_draws < 12


@pytest.mark.model
def test_a_real_server_draws_and_judges(llama_server):
    rows = [row for row in read_table("short_facts").rows if row["group"] == "continents"]
    task = Sampling("openai:smol", base_url=llama_server, few_shot=rows[:2], max_samples=4, max_tokens=6)
    qa = task.calibrate(rows[2:20], 0.8, prefer="few_draws")
    assert 1 <= qa.predict(rows[20]["question"]).draws <= 4
    (judged,) = Sampling("openai:smol", base_url=llama_server, max_samples=2, admit="judge").score(rows[:1])
    assert len(judged["correct"]) == 2 and judged["fingerprint"]["judge"]["scoring"] == {"way": "logprobs"}
