"""From unlabelled traffic to a gate: `calibrate_from`, its rounds, and the marked rows."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import llmconf
from llmconf import Escalation, Extraction, InputError, LlmconfWarning, MultipleChoice, Pipeline, Reply, Sampling
from llmconf.data.outputs import write_rows
from llmconf.errors import FingerprintError
from tests.support import Adder, claimed, classified, rated, recorded_rows, run, sampled, sums, write_lines

ALPHA = 0.2


class Person:
    """Knows the truth of traffic from which it was removed, and may have to leave."""

    def __init__(self, rows, truth="correct", leaves_after=None, error=KeyboardInterrupt):
        self.truths = [row[truth] for row in rows]
        self.traffic = [{"id": at} | {k: v for k, v in row.items() if k != truth} for at, row in enumerate(rows)]
        self.asked = []
        self.leaves_after = leaves_after
        self.error = error

    def __call__(self, row):
        if len(self.asked) == self.leaves_after:
            self.leaves_after = None
            raise self.error
        self.asked.append(row["id"])
        return self.truths[row["id"]]


def person(rows=900, **options):
    return Person(rated(np.random.default_rng(0), rows), **options)


def gate_of(ask, budget=200, **options):
    return Escalation().calibrate_from(ask.traffic, ask, budget, ALPHA, **options)


def test_it_labels_the_pool_from_the_top_within_the_budget(tmp_path):
    ask = person()
    gate = gate_of(ask)
    assert gate.certified and gate.labels_used == len(ask.asked) == len(set(ask.asked)) <= 200
    by_mark = {mark: [row for row in gate.labelled if row["drawn"] == mark] for mark in ("chosen", "top", "pool")}
    assert {row["id"] for row in by_mark["chosen"] + by_mark["top"]} == set(ask.asked)
    assert min(row["confidence"] for row in by_mark["top"]) > max(row["confidence"] for row in by_mark["pool"])
    assert f"The {len(by_mark['top'])} most confident of them were labelled" in gate.guarantee
    assert not list((tmp_path / "cache/labels").iterdir())
    gate.save(tmp_path / "gate.json")
    loaded = llmconf.load(tmp_path / "gate.json")
    assert (loaded.guarantee, loaded.labels_used, loaded.to_dict()) == (gate.guarantee, len(ask.asked), gate.to_dict())


def test_a_whole_pool_gives_the_gate_of_all_its_labels_from_fewer():
    rows = rated(np.random.default_rng(0), 800)
    ask = Person(rows)
    assert gate_of(ask, 800).threshold == Escalation().calibrate(rows, ALPHA).threshold
    assert len(ask.asked) < 700


def test_labels_in_the_traffic_are_never_looked_at():
    honest = person()
    flattering = [row | {"correct": True} for row in honest.traffic]
    gate = Escalation().calibrate_from(flattering, person(), 200, ALPHA)
    assert gate.calibration_id == gate_of(honest).calibration_id
    assert not any("correct" in row for row in gate.labelled if row["drawn"] in ("pool", "spare"))


@pytest.mark.parametrize("name", ["labelled.jsonl", "labelled.csv", "labelled.xlsx", "labelled.parquet"])
def test_the_marked_rows_give_the_same_gate_in_any_format_and_order(tmp_path, name):
    gate = gate_of(person(), seed=3)
    rows = list(gate.labelled)
    random.Random(0).shuffle(rows)
    write_rows(tmp_path / name, rows)
    run(f"calibrate escalation {tmp_path / name} --alpha {ALPHA} -o {tmp_path / 'gate.json'}")
    assert llmconf.load(tmp_path / "gate.json").calibration_id == gate.calibration_id


@pytest.mark.parametrize(("after", "error"), [(7, ConnectionError), (60, KeyboardInterrupt)])
def test_no_label_is_lost_when_the_asking_breaks_off(after, error):
    ask = person(leaves_after=after, error=error)
    with pytest.raises(error) as raised:
        gate_of(ask)
    count, path = re.match(r"The (\d+) labels so far are in (\S+)\. ", raised.value.__notes__[0]).groups()
    resumed = gate_of(ask, labels=path)
    unbroken = person()
    assert (int(count), resumed.calibration_id) == (after, gate_of(unbroken).calibration_id)
    assert ask.asked == unbroken.asked


def test_each_label_is_on_disk_before_the_next_is_asked_for(tmp_path):
    ask = person()
    path = tmp_path / "labels.jsonl"
    copies = {}

    def copying(row):
        if len(ask.asked) in (5, 50):
            copies[len(ask.asked)] = [json.loads(line) for line in path.read_text().splitlines()]
        return ask(row)

    Escalation().calibrate_from(ask.traffic, copying, 200, ALPHA, labels=path)
    for count, rows in copies.items():
        kept = Escalation().labelling(ask.traffic, 200, ALPHA, earlier=rows).answers
        assert sorted(kept.values()) == sorted(ask.truths[at] for at in ask.asked[:count])


def test_a_larger_budget_continues_the_same_walk(tmp_path):
    ask = person()
    path = tmp_path / "labels.jsonl"
    first = gate_of(ask, 100, pool=600, labels=path)
    second = gate_of(ask, 600, labels=path)
    assert second.threshold < first.threshold and second.n == first.n == 600
    assert second.threshold == gate_of(person(), 600, pool=600).threshold
    assert len(ask.asked) == len(set(ask.asked))


def test_rounds_can_be_replayed_undone_and_skipped():
    ask = person()
    marked = None
    purposes = []
    while asked := (labelling := Escalation().labelling(ask.traffic, 200, ALPHA, earlier=marked)).next_round():
        purposes.append(asked.purpose)
        key, row = asked.rows[0]
        labelling.record(key, not ask.truths[row["id"]])
        labelling.forget(key)
        for key, row in asked.rows:
            labelling.record(key, ask(row))
        marked = json.loads(json.dumps(labelling.marked_rows()))
    assert purposes == ["train", "certify"]
    gate = labelling.calibration()
    assert gate.threshold == gate_of(person()).threshold
    keys = {mark: [row["drawn_with"]["key"] for row in marked if row["drawn"] == mark] for mark in ("chosen", "top")}
    with pytest.raises(InputError, match="can no longer change"):
        labelling.forget(keys["chosen"][0])
    for key in keys["top"][:40]:
        labelling.record(key, None)
    with pytest.warns(LlmconfWarning, match="wrong or skipped. More labels will hardly help"):
        assert not labelling.calibration().certified


def test_it_stops_early_for_a_hopeless_model_and_asks_nothing_of_a_hopeless_budget():
    hopeless = Person([{"confidence": at / 999, "correct": at % 2 == 0} for at in range(999)])
    with pytest.warns(LlmconfWarning, match="raise alpha"):
        assert not gate_of(hopeless, 500).certified
    assert len(hopeless.asked) < 150
    ask = person()
    with pytest.warns(LlmconfWarning, match="budget is too small"):
        assert "This gate escalates every row." in gate_of(ask, 5).guarantee
    assert not ask.asked


def test_a_recorded_answer_is_compared_with_the_one_that_is_given():
    rows = rated(np.random.default_rng(0), 900)
    ask = Person(
        [{"confidence": row["confidence"], "prediction": 40, "truth": 41 - row["correct"]} for row in rows], "truth"
    )
    assert gate_of(ask).threshold == gate_of(person()).threshold


def test_an_unreadable_answer_is_refused_at_once_and_the_others_are_kept(tmp_path):
    ask = Person(recorded_rows(*classified(np.random.default_rng(0), 900)), "answer")
    answers = iter([*ask.truths[:9], "no such option"])
    with pytest.raises(InputError, match=r"row \d+: the answer 'no such option' is none of") as raised:
        Escalation().calibrate_from(ask.traffic, lambda row: next(answers), 200, labels=tmp_path / "labels.jsonl")
    assert raised.value.__notes__[0].startswith("The 9 labels")


def test_over_a_model_with_its_own_column_names_and_drawn_column(tmp_path):
    model = Adder(text_skill=3.0)
    traffic = [{"Text": row["question"], "choices": row["choices"], "drawn": "by hand"} for row in sums(450)]

    def ask(row):
        assert row["drawn"] == "by hand"
        return str(int(row["Text"].split()[2]) + 7)

    task = Escalation(MultipleChoice(model, readouts=["text"]))
    gate = task.calibrate_from(traffic, ask, 200, 0.05, columns={"question": "text"}, seed=2)
    figures = gate.evaluate([row | {"text": row.pop("question")} for row in sums(200, start=5000)])
    assert figures.automated > 0.5 and figures.error_among_automated < 0.07
    assert task.calibrate(gate.labelled, 0.05).calibration_id == gate.calibration_id
    with pytest.raises(FingerprintError, match="'revision'"):
        Escalation(MultipleChoice(Adder(text_skill=2.0), readouts=["text"])).calibrate(gate.labelled, 0.05)


def test_over_sampling():
    rng = np.random.default_rng(0)
    gate = Escalation(Sampling()).calibrate_from(sampled(rng, 900, draws=8), lambda row: "right", 200, 0.2)
    new = [row | {"answer": "right"} for row in sampled(rng, 600, draws=8)]
    figures = gate.evaluate(new)
    assert figures.automated > 0.2 and figures.error_among_automated < 0.22


def test_long_traffic_is_drawn_from_all_over(monkeypatch):
    monkeypatch.setattr("llmconf.tasks.escalation.budget.drawing._MOST_TO_LEARN_FROM", 100)
    ask = person(4000)
    gate = gate_of(ask, 100, pool=150)
    assert np.histogram([row["id"] for row in gate.labelled], 4, (0, 4000))[0].min() > 20
    assert all(row["correct"] == ask.truths[row["id"]] for row in gate.labelled if row["drawn"] == "top")


def test_a_unit_counts_once():
    ask = person(3000)
    traffic = [row | {"user": row["id"] // 4} for row in ask.traffic]
    gate = Escalation().calibrate_from(traffic, ask, 200, ALPHA, unit="user")
    assert len({row["user"] for row in gate.labelled}) == len(gate.labelled)
    assert "one from each new user" in gate.guarantee


def sum_of(row):
    return int(row["question"].split()[0]) + 7


def guess(row):
    """A pipeline that is right as often as it says."""
    draws = random.Random(row["question"])
    confidence = draws.random() ** 0.3
    return Reply(sum_of(row) + (draws.random() > confidence), confidence=confidence)


def guess_an_object(row):
    reply = guess(row)
    return Reply({"sum": reply.value}, confidence=reply.confidence)


def call_with(value):
    return {"name": "add", "arguments": {"x": value}}


SUMS = [{"question": f"{number} plus 7"} for number in range(500)]
RECORDED = [row | {"confidence": guess(row).confidence, "prediction": guess(row).value} for row in SUMS]
PROPOSED = [row | {"confidence": guess(row).confidence, "proposed": call_with(guess(row).value)} for row in SUMS]
OBJECTS = Pipeline(guess_an_object, version="1")


@pytest.mark.parametrize(
    ("task", "traffic", "ask"),
    [
        (Pipeline(guess, version="1"), SUMS, sum_of),
        (Pipeline(guess, version="1"), SUMS, Pipeline(sum_of, version="1")),
        (Extraction(OBJECTS, max_samples=1), SUMS, lambda row: {"sum": sum_of(row)}),
        (None, PROPOSED, lambda row: call_with(sum_of(row))),
        (None, PROPOSED, lambda row: row["proposed"] == call_with(sum_of(row))),
    ],
    ids=["pipeline", "dearer pipeline", "objects", "guard, by calls", "guard, by verdicts"],
)
def test_every_kind_of_gate_gets_the_threshold_of_its_recorded_answers(task, traffic, ask):
    expected = Escalation().calibrate_from(RECORDED, sum_of, 500, 0.15)
    gate = Escalation(task).calibrate_from(traffic, ask, 500, 0.15)
    assert gate.threshold == expected.threshold < 1 and gate.labels_used < 450
    assert gate.details.whole_calls == (traffic is PROPOSED)
    assert Escalation(task).calibrate(gate.labelled, 0.15).calibration_id == gate.calibration_id


def test_labels_of_another_kind_than_the_answers_are_pointed_out():
    with pytest.raises(InputError, match=r"use Escalation\(Extraction"):
        Escalation(OBJECTS).calibrate_from(SUMS, lambda row: {"sum": sum_of(row)}, 500)
    with pytest.warns(LlmconfWarning) as warned:
        Escalation().calibrate_from(RECORDED, lambda row: f"It is {sum_of(row)}.", 500)
    assert re.search(r"written alike.* gave (\d+), and the label is 'It is \1", str(warned[0].message))


def test_recorded_answers_that_favour_a_position_narrow_the_guarantee():
    probs = np.sort(classified(np.random.default_rng(0), 400)[0])[:, ::-1]
    with pytest.warns(LlmconfWarning, match="laid out alike"):
        gate = Escalation().calibrate_from([{"probs": row} for row in probs.tolist()], lambda row: "A", 400)
    assert "100% of the right options are A" in gate.guarantee


@pytest.fixture(scope="module")
def marked_gate():
    ask = Person(recorded_rows(*classified(np.random.default_rng(0), 900)), "answer")
    return Escalation().calibrate_from(ask.traffic, ask, 200, 0.3)


def only_labelled(gate):
    return [row for row in gate.labelled if row["drawn"] == "top"]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda gate: gate.at(alpha=0.2), "serves no other level"),
        (lambda gate: gate.at(delta=0.2), "serves no other level"),
        (lambda gate: gate.for_batches(), "needs the labels of a random sample"),
        (lambda gate: gate.evaluate(only_labelled(gate)), "no random sample"),
        (lambda gate: MultipleChoice().calibrate(only_labelled(gate)), "no random sample"),
        (lambda gate: MultipleChoice().sweep(gate.labelled), "no random sample"),
        (lambda gate: Escalation().sweep(gate.labelled), "without a sweep"),
        (lambda gate: Escalation().calibrate(gate.labelled, 0.3, group_by="id"), "without --group-by"),
        (lambda gate: Escalation().calibrate(gate.labelled, 0.1), r"Give 0.3 as --alpha"),
        (lambda gate: Escalation().calibrate(only_labelled(gate), 0.3), "rests on the unlabelled"),
        (lambda gate: Escalation().calibrate(gate.labelled[:-1], 0.3), "rests on the unlabelled"),
        (lambda gate: Escalation().calibrate([*gate.labelled, {"probs": [1, 0]}], 0.3), "a file of their own"),
        (lambda gate: Escalation().calibrate([{"confidence": 1, "correct": 1, "drawn": "top"}]), "how it was drawn"),
        (lambda gate: Escalation().calibrate([row | {"probs": [1, 0, 0, 0]} for row in gate.labelled], 0.3), "changed"),
        (lambda gate: Escalation().calibrate_from(gate.labelled, print, 100), "no random sample"),
        (lambda gate: Escalation().labelling([{"probs": [1, 0]}], 9, 0.3, earlier=gate.labelled), "other traffic"),
        (lambda gate: Escalation().plan(gate.labelled), "no random sample"),
        (lambda gate: Escalation(["a", "b"], costs=[1, 2]).calibrate_from(["x"], print, 100), "a cascade has several"),
    ],
)
def test_nothing_takes_marked_rows_for_a_sample(marked_gate, misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(marked_gate)


def test_chosen_rows_never_calibrate():
    rng = np.random.default_rng(0)
    for task, rows in ((Escalation(), rated(rng, 300)), (llmconf.ClaimFilter(), claimed(rng, 300))):
        mixed = [row | {"drawn": " Chosen"} for row in rows[:100]] + [row | {"drawn": "random"} for row in rows[100:]]
        with pytest.warns(LlmconfWarning, match="100 rows were chosen to train"):
            calibrated = task.calibrate(mixed, 0.3)
        assert calibrated.provenance.row_hashes == task.calibrate(rows[100:], 0.3).provenance.row_hashes
        with pytest.raises(InputError, match="Every row was chosen"):
            task.calibrate(mixed[:100], 0.3)
        with pytest.raises(InputError, match="chosen to train"):
            calibrated.evaluate(mixed)


def test_a_column_of_the_users_own_marks_nothing():
    rows = [row | {"drawn": ["top", "bottom"][at % 2]} for at, row in enumerate(rated(np.random.default_rng(0), 300))]
    assert Escalation().calibrate(rows, 0.3).n == 300


def test_a_file_that_is_not_for_labels_is_left_alone(tmp_path):
    ask = person()
    other = write_lines(tmp_path / "other.jsonl", ask.traffic)
    before = other.read_bytes()
    with pytest.raises(InputError, match="is an input too"):
        Escalation().calibrate_from(other, ask, 200, labels=other)
    with pytest.raises(InputError, match=r"other\.jsonl"):
        gate_of(ask, labels=other)
    assert other.read_bytes() == before and not ask.asked


def test_a_marked_file_of_format_1_gives_its_gate():
    gate = Escalation().calibrate(Path(__file__).parents[1] / "formats/v2/labelled_from_the_top.jsonl", 0.3)
    assert (gate.n, gate.labels_used, gate.threshold) == (45, 39, 0.4828)
