"""Files whose fingerprint has no version of the text rules."""

import json
from pathlib import Path

import pytest

import llmconf
from llmconf import FingerprintError, MultipleChoice, Sampling
from llmconf.backends import SERVING, ScriptedBackend
from llmconf.data.tables import read_table
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.spec import ChoiceSpec
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.tasks.sampling.spec import SamplingSpec

FORMATS = Path(__file__).parents[1] / "formats"
MODEL = ScriptedBackend({"Which": {"$40": 0.5, "-$40": 0.5}})


def unversioned(fingerprint):
    return {name: value for name, value in fingerprint.items() if name != "text_rules"}


def older(records, **fields):
    return [record | fields | {"fingerprint": unversioned(record["fingerprint"])} for record in records]


def test_older_records_are_compared_again_for_calibration_and_for_evaluation():
    fresh = Sampling(MODEL, max_samples=6).score([{"question": f"Which {n}?", "answer": "$40"} for n in range(40)])
    stale = older(fresh, correct=[True] * 6, same_as=[0] * 6)
    expected = Sampling().calibrate(fresh, alpha=0.3)
    for records in (stale, stale[:20] + fresh[20:]):
        found = Sampling().calibrate(records, alpha=0.3)
        assert found.to_dict() == expected.to_dict() and found.adapter.outdated is None
        assert str(expected.evaluate([r | {"question": "New?"} for r in records])) == str(
            expected.evaluate([r | {"question": "New?"} for r in fresh])
        )


def test_older_verdicts_of_a_judge_are_kept():
    judge = ScriptedBackend({"Candidate": "wrong"})
    records = older(Sampling(MODEL, max_samples=2, judge=judge).score([{"question": "Which?", "answer": "$40"}]))
    table = read_table([records[0] | {"correct": [True, False]}])
    (question,) = Sampling().adapter_for(table, 0, {}).read(table, labelled=True)
    assert question.correct == [True, False]


@pytest.mark.parametrize(
    ("admit", "equivalence", "outdated"),
    [
        ("match", "text", True),
        ("number", "callable:same", True),
        ("f1:0.5", "text", True),
        ("recorded", "final_answer", True),
        ("recorded", "text", False),
        ("judge", "callable:same", False),
        ("callable:right", "text", False),
    ],
)
def test_a_sampling_calibration_is_outdated_where_it_rests_on_the_rules(admit, equivalence, outdated):
    stored = llmconf.load(FORMATS / "v1" / "sampling.json").fingerprint | {"admit": admit, "equivalence": equivalence}
    assert bool(Sampler(SamplingSpec.read(stored, "")).outdated) == outdated
    assert Sampler(SamplingSpec.read(stored | {"text_rules": 2}, "")).outdated is None


def test_one_that_is_not_outdated_merges_draws_as_it_did():
    stored = llmconf.load(FORMATS / "v1" / "sampling.json").fingerprint | {"admit": "recorded"}
    for fingerprint, expected in [(stored, [0, 0]), (stored | {"text_rules": 2}, [0, 1])]:
        scorer = Sampler(SamplingSpec.read(fingerprint, ""))
        questions = scorer.read(read_table([{"samples": ["Vitamin A", "Vitamin"]}]), labelled=False)
        scorer.equivalence.assign(questions, SERVING)
        assert questions[0].same_as == expected


def test_an_older_choice_calibration_keeps_its_prompts_and_is_outdated_by_votes_alone():
    stored = llmconf.load(FORMATS / "v1" / "choice.json").fingerprint
    scorer = ChoiceAdapter(ChoiceSpec.read(stored, ""))
    (question,) = scorer.read(read_table([{"question": "Which?", "choices": ["(A)x", "(B)y"]}]), labelled=False)
    assert sorted(scorer.prompts.asks(question, "letter")[0].request.options) == ["(A)x", "(B)y"]
    assert scorer.outdated is None
    by_votes = ChoiceAdapter(ChoiceSpec.read(stored | {"scoring": {"way": "votes", "votes": 3}}, ""))
    assert "read the model's replies differently" in by_votes.outdated


def test_older_choice_records_are_refused_only_where_their_prompt_has_changed():
    rows = [{"question": f"Which {n}?", "choices": ["$40", "-$40"], "answer": "A"} for n in range(21)]
    records = MultipleChoice(MODEL).score([*rows, rows[0] | {"choices": ["A) x", "B) y"]}])
    qa = MultipleChoice().calibrate(records[:20])
    assert qa.predict_many(older(records[20:21]))[0].set == qa.predict_many(records[20:21])[0].set
    with pytest.raises(FingerprintError, match="row 2 was scored by another release"):
        qa.predict_many(older(records[20:]))


def test_the_stored_sample_of_records_with_a_version():
    path = FORMATS / "v2" / "sampling_records.jsonl"
    table = read_table(path)
    questions = Sampling().adapter_for(table, 0, {}).read(table, labelled=True)
    stored = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    assert [(each.correct, each.same_as) for each in questions] == [(row["correct"], row["same_as"]) for row in stored]
