"""`monitor` on a log of predictions must find what `evaluate` finds on the same rows."""

import numpy as np
import pytest

import llmconf
from llmconf import ClaimFilter, Escalation, InputError, LlmconfWarning, MultipleChoice, Regression, Sampling
from tests.support import claimed, classified, rated, recorded_rows, run, sampled, strict_json, write_lines

RNG = np.random.default_rng


def coloured(rng, n):
    rows = recorded_rows(*classified(rng, n))
    return [row | {"choices": rng.permutation(["red", "green", "blue", "grey"]).tolist()} for row in rows]


def two_tiers(rng, n):
    pairs = zip(rated(rng, n), rated(rng, n), strict=True)
    return [{name: {"a": a[name], "b": b[name]} for name in ("confidence", "correct")} for a, b in pairs]


def in_columns(rng, n):
    return [{f"{name}_{tier}": row[name][tier] for name in row for tier in "ab"} for row in two_tiers(rng, n)]


def answered(rng, n):
    return [{"samples": row["samples"], "answer": "Right."} for row in sampled(rng, n, 8)]


CASES = {
    "options": (MultipleChoice(), coloured, {}),
    "bare scores": (MultipleChoice(), lambda rng, n: recorded_rows(*classified(rng, n)), {"score": "aps"}),
    "verdicts": (Sampling(), lambda rng, n: sampled(rng, n, 8), {}),
    "answers": (Sampling(), answered, {}),
    "claims": (ClaimFilter(), claimed, {}),
    "share of claims": (ClaimFilter(), claimed, {"promise": "false_share"}),
    "intervals": (Regression(), lambda rng, n: [{"prediction": 0, "y": y} for y in rng.normal(size=n)], {}),
    "gate": (Escalation(), rated, {}),
    "gate over options": (Escalation(), coloured, {}),
    "gate over answers": (Escalation(Sampling()), answered, {}),
    "cascade": (Escalation(["a", "b"], costs=[1, 2]), two_tiers, {}),
    "cascade in columns": (Escalation(["a", "b"], costs=[1, 2]), in_columns, {}),
}


def log_of(calibrated, rows):
    return [prediction.to_dict() for prediction in calibrated.predict_many(rows)]


def numbered(rows):
    return [row | {"id": at} for at, row in enumerate(rows)]


@pytest.mark.parametrize(("task", "rows_of", "method"), CASES.values(), ids=CASES)
def test_monitor_and_evaluate_agree(task, rows_of, method):
    calibrated, new = task.calibrate(rows_of(RNG(0), 400), 0.25, **method), numbered(rows_of(RNG(1), 200))
    coverage = calibrated.evaluate(new).coverage
    assert 0.65 < coverage < 1
    assert llmconf.monitor(calibrated, log_of(calibrated, new), new).coverage == pytest.approx(coverage)


def test_options_that_differ_in_case_alone():
    qa = MultipleChoice().calibrate([{"probs": [0.9, 0.1], "answer": "A"}] * 20)
    new = numbered([{"choices": ["polish", "Polish"], "probs": [0.95, 0.05], "answer": "Polish"}] * 30)
    assert qa.evaluate(new).coverage == llmconf.monitor(qa, log_of(qa, new), new).coverage == 0
    with pytest.warns(LlmconfWarning, match="in case alone"):
        assert llmconf.monitor(qa, log_of(qa, new), numbered([{"answer": "Polish"}] * 30)).coverage == 0


@pytest.mark.parametrize(
    ("written", "flag"),
    [
        (lambda at, row: row["answer"] + 1, "--answer-format index1"),
        (lambda at, row: "ABCD"[row["answer"]], "--answer-format letter"),
        (lambda at, row: "ABCD"[row["answer"]] + (")" if at == 7 else ""), ""),
        (lambda at, row: row["choices"][row["answer"]], ""),
    ],
)
def test_truths_that_do_not_repeat_the_options(written, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    qa, new = MultipleChoice().calibrate(coloured(RNG(0), 400)), numbered(coloured(RNG(1), 300))
    qa.save("qa.json")
    write_lines(tmp_path / "log.jsonl", log_of(qa, new))
    write_lines(tmp_path / "truths.jsonl", [{"id": at, "answer": written(at, row)} for at, row in enumerate(new)])
    found = strict_json(run(f"monitor qa.json log.jsonl truths.jsonl --json {flag}").stdout)
    assert found["coverage"] == pytest.approx(qa.evaluate(new).coverage)


def test_a_position_that_a_gates_log_cannot_place_is_refused():
    gate, new = Escalation().calibrate(coloured(RNG(0), 400), 0.2), numbered(coloured(RNG(1), 100))
    with pytest.raises(InputError, match="is a position"):
        llmconf.monitor(gate, log_of(gate, new), [{"id": row["id"], "answer": "ABCD"[row["answer"]]} for row in new])


def test_predict_logs_the_group_that_monitor_judges_by(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, new = (numbered(rated(RNG(seed), 900)) for seed in (0, 1))
    Escalation().calibrate(old, 0.25, group_by="group").save("gate.json")
    write_lines(tmp_path / "new.jsonl", new)
    write_lines(tmp_path / "truths.jsonl", [{"id": row["id"], "correct": row["correct"]} for row in new])
    run("predict gate.json new.jsonl -o log.csv")
    found = strict_json(run("monitor gate.json log.csv truths.jsonl --json").stdout)
    assert found["without_stratum"] == 0 and all(stratum["n"] > 100 for stratum in found["strata"])
