import numpy as np
import pytest

from llmconf import Escalation, InputError, LlmconfWarning, MultipleChoice, Regression, compare, read_rows
from tests.support import classified, rated, recorded_rows, run, strict_json, write_lines

RNG = np.random.default_rng


def results(verdicts, **columns):
    return [
        {"id": f"r{at}", "correct": verdict, **{name: values[at] for name, values in columns.items()}}
        for at, verdict in enumerate(verdicts)
    ]


OLD = results([at % 2 == 0 for at in range(400)])
NEW = results([at % 2 == 0 or at < 30 for at in range(400)])  # mends 15 rows, which only pairing can see


def test_a_small_gain_is_seen_because_the_rows_are_paired():
    found = compare(OLD, NEW[::-1])
    quality = found.differences["quality"]
    assert (found.verdict, found.status, found.headline) == ("better", "pass", "Better in quality")
    assert (quality.before, quality.after, quality.value) == pytest.approx((0.5, 0.5375, 0.0375))
    assert compare(NEW, OLD).verdict == compare(OLD, NEW, lower_is_better=True).verdict == "worse"


def test_rows_are_paired_by_question_or_position_where_they_have_no_id():
    def without_ids(rows, name):
        return [{name: row["id"], "correct": row["correct"]} for row in rows]

    expected = compare(OLD, NEW)
    assert compare(without_ids(OLD, "question"), without_ids(NEW, "question")[::-1]) == expected
    assert compare(without_ids(OLD, "note"), without_ids(NEW, "note")) == expected


def test_it_says_how_many_rows_would_tell_and_a_margin_lets_an_equal_system_pass():
    mixed = [row | {"correct": not row["correct"]} if at < 40 or at in (41, 43) else row for at, row in enumerate(OLD)]
    found = compare(OLD, mixed)
    assert found.status == "cannot_tell" and found.differences["quality"].rows_needed > 10_000
    assert compare(OLD, OLD).differences["quality"].rows_needed is None and not compare(OLD, OLD).passed
    assert [compare(OLD, mixed, margin=margin).status for margin in (0.01, 0.05)] == ["cannot_tell", "pass"]
    assert [compare(NEW, OLD, margin=margin).status for margin in (0.04, 0.1)] == ["fail", "pass"]


def test_a_judge_that_favours_the_new_system_is_corrected():
    rng = RNG(0)
    truth = rng.random(3000) < 0.7
    labels = [bool(each) if at < 300 else None for at, each in enumerate(truth)]
    old, new = (results(labels, gpt=(truth | (rng.random(3000) < slip)).tolist()) for slip in (0, 0.3))
    assert compare(old, new, truth="gpt").verdict == "better"
    assert compare(old, new, judges="gpt").verdict == "cannot_tell"


def test_a_judge_sees_a_gain_that_the_labels_alone_do_not():
    rng = RNG(1)
    systems = []
    for rate in (0.7, 0.78):
        truth = (rng.random(3000) < rate).tolist()
        systems.append(results([each if at < 100 else None for at, each in enumerate(truth)], gpt=truth))
    assert (compare(*systems).verdict, compare(*systems, judges="gpt").verdict) == ("cannot_tell", "better")


def test_label_draws_the_same_rows_of_both_systems_by_their_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drawn = []
    for name in ("old", "new"):
        write_lines(tmp_path / "rows.jsonl", [{"id": at, "question": f"{name} {at}", "gpt": 1} for at in range(50)])
        run(f"label rows.jsonl --truth human --unit id --budget 5 -o {name}.jsonl", typed="y\n" * 5)
        drawn.append([row["id"] for row in read_rows(f"{name}.jsonl") if row.get("label_key")])
    assert drawn[0] == drawn[1]
    assert compare("old.jsonl", "new.jsonl", truth="human", judges="gpt").differences["quality"].labelled == 5


def test_predictions_are_compared_in_set_size_and_automation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    qa = MultipleChoice().calibrate(recorded_rows(*classified(RNG(0), 300)))
    qa.save("qa.json")
    write_lines(tmp_path / "new.jsonl", new := recorded_rows(*classified(RNG(1), 300)))
    run("predict qa.json new.jsonl -o before.csv")
    run("predict qa.json new.jsonl --alpha 0.02 -o after.jsonl")
    found = strict_json(run("compare before.csv after.jsonl --json").stdout)
    assert {name: each["verdict"] for name, each in found["differences"].items()} == dict.fromkeys(
        ["automation", "size"], "worse"
    )
    assert found["differences"]["size"]["after"] == pytest.approx(qa.at(0.02).evaluate(new).mean_size)
    alone = compare("before.csv", "after.jsonl", measures="size").differences["size"]
    assert alone.lower > found["differences"]["size"]["lower"]  # two measures share alpha
    assert "--data" in run("compare qa.json qa.json", exit_code=1).stderr
    assert "Cannot tell" in run("compare qa.json qa.json --data new.jsonl --check", exit_code=7).stdout


def test_a_looser_calibration_is_not_called_better():
    qa = MultipleChoice().calibrate(recorded_rows(*classified(RNG(0), 300)))
    found = compare(qa, qa.at(0.25), iter(recorded_rows(*classified(RNG(1), 300))))
    assert found.headline == "Worse in coverage, though better in automation and size"


def test_gates_on_their_own_recorded_scores():
    def sharper(rows):
        return [row | {"confidence": (row["confidence"] + 0.6 * row["correct"]) / 1.6} for row in rows]

    labelled, new = rated(RNG(0), 600), [row | {"id": at} for at, row in enumerate(rated(RNG(1), 400))]
    old_gate, new_gate = Escalation().calibrate(labelled, 0.2), Escalation().calibrate(sharper(labelled), 0.2)
    found = compare(old_gate, new_gate, new, sharper(new)[::-1])
    assert (found.status, found.headline) == ("pass", "Better in automation")
    assert found.differences["automation"].before == pytest.approx(old_gate.evaluate(new).automated)
    reckless = compare(old_gate, old_gate, new, [row | {"confidence": 1.0} for row in new], measures="automation")
    assert reckless.verdict == "better" and reckless.status == "fail" and "breaks its promise" in reckless.headline
    with pytest.warns(LlmconfWarning, match="no fair test"):
        assert compare(old_gate, new_gate, labelled, sharper(labelled)).status == "cannot_tell"


def test_intervals_are_compared_in_width():
    def forecasts(seed, noise):
        return [{"prediction": 0, "y": y} for y in RNG(seed).normal(0, noise, 100)]

    wide, narrow = (Regression().calibrate(forecasts(0, noise)) for noise in (3, 1))
    assert compare(wide, narrow, forecasts(1, 1)).headline == "Better in size"


@pytest.mark.parametrize(
    ("after", "settings", "message"),
    [
        (NEW[:-1], {}, "row 400: the other system has no row with this id"),
        ([{"correct": True}] * 3, {}, "400 rows and the other 3"),
        ([row | {"correct": row["correct"] or None} for row in OLD], {}, "row 2: it has no correct"),
        (NEW, {"measures": "size"}, "cannot be compared in size, only in quality"),
        (NEW, {"truth": "human"}, "no column 'human'"),
        (NEW, {"margin": -1}, "margin must be"),
        (NEW, {"data": OLD}, "for two calibrations"),
        ([row | {"drawn": "chosen"} for row in NEW], {}, "no random sample"),
    ],
)
def test_what_cannot_be_compared_is_refused(after, settings, message):
    with pytest.raises(InputError, match=message):
        compare(OLD, after, **settings)


def test_ids_that_only_count_the_rows_do_not_pair_other_questions():
    questions = [f"Why {at}?" for at in range(9)]
    with pytest.raises(InputError, match="same id and different questions"):
        compare(results([True] * 9, question=questions), results([True] * 9, question=questions[::-1]))


def test_the_command_is_a_check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "old.jsonl", OLD)
    write_lines(tmp_path / "new.jsonl", NEW)
    run("compare old.jsonl new.jsonl --check")
    run("compare new.jsonl old.jsonl")
    run("compare old.jsonl old.jsonl --check", exit_code=7)
    run("compare new.jsonl old.jsonl --check --markdown result.md", exit_code=6)
    assert "| quality | 53.8% | 50.0% | -3.8 points |" in (tmp_path / "result.md").read_text("utf-8")
    assert "is an input too" in run("compare old.jsonl new.jsonl --markdown new.jsonl", exit_code=1).stderr
    assert "is for calibrations" in run("compare old.jsonl new.jsonl --no-cache", exit_code=2).stderr


def test_runs_of_one_input_count_once():
    """One of 20 inputs is answered better, which running each of them 20 times does not make surer."""
    before, after = ([{"id": at % 20, "correct": at % 20 > worst} for at in range(400)] for worst in (9, 8))
    found, once = (compare(before[:rows], after[:rows]).differences["quality"] for rows in (400, 20))
    assert found.verdict == "cannot_tell"
    assert (found.lower, found.upper) == pytest.approx((once.lower, once.upper))
