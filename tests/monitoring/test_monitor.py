import numpy as np
import pytest

import llmconf
from llmconf import InputError, LlmconfWarning, MultipleChoice, ReviewQueue, Router, core
from llmconf.core.alarms import evidence, miss_alarm, shift_alarm
from tests.support import claimed, classified, rated, recorded_rows, run, sampled, softmax, strict_json, write_lines

RNG = np.random.default_rng


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_evidence_is_a_martingale():
    paths = (np.arange(2**8)[:, None] >> np.arange(8)) & 1
    chances = np.where(paths, 0.3, 0.7).prod(axis=1)
    assert chances @ np.exp([evidence(1.0 * path, 0.3) for path in paths]) == pytest.approx(np.ones(8))


@pytest.mark.parametrize("n", [99, 1000])
def test_false_alarms_stay_within_a_budget_that_includes_the_calibrations_luck(n):
    rng, k, tolerated = RNG(0), core.rank(n, 0.1), 1 - core.CoverageLaw.of(n, 0.1).quantile(0.04)
    raised = [miss_alarm(1.0 * (rng.random(3000) < rate), tolerated, 0.06).step for rate in rng.beta(n + 1 - k, k, 400)]
    assert np.mean([step is not None for step in raised]) <= 0.1


def test_the_warning_from_scores_is_seldom_false_also_with_ties():
    rng = RNG(0)
    assert (
        np.mean(
            [bool(shift_alarm(rng.integers(3, size=50), rng.integers(3, size=300), 0.1)[0].step) for _ in range(200)]
        )
        <= 0.1
    )


def test_from_a_log_and_a_second_file(folder):
    rng = RNG(0)
    MultipleChoice().calibrate(recorded_rows(*classified(rng, 1000))).save("qa.json")
    probs, truths = classified(rng, 1400)
    probs[800:], truths[800:] = softmax(np.log(probs[800:]) / 3), rng.integers(4, size=600)
    write_lines(folder / "traffic.jsonl", [{"probs": row, "id": f"r{at}"} for at, row in enumerate(probs.tolist())])
    run("predict qa.json traffic.jsonl -o log.jsonl")
    lines = ["ID;Answer", *(f"r{at};{'ABCD'[truth]}" for at, truth in enumerate(truths))]
    (folder / "early.csv").write_text("\n".join(lines[:801]))
    early = strict_json(run("monitor qa.json log.jsonl early.csv --json").stdout)
    sets = [strict_json(line)["set"] for line in (folder / "log.jsonl").read_text().splitlines()]
    hits = [truth in own for truth, own in zip(truths[:800], sets, strict=False)]
    assert (early["n"], early["coverage"], early["rolling_coverage"]) == pytest.approx(
        (800, np.mean(hits), np.mean(hits[-200:]))
    )
    assert "top probability had become lower" in early["drift"] and not early["alarm"]
    (folder / "all.csv").write_text("\n".join(lines))
    assert "ALARM since all.csv, line" in run("monitor qa.json log.jsonl all.csv", 4).stdout
    assert "is from the calibration" in run("monitor qa.json log.jsonl --alpha 0.2", 1).stderr


def forecasts(rng, n):
    return [{"prediction": 0, "y": y} for y in rng.normal(size=n)]


def questions(rng, n):
    probs, truths = classified(rng, n)
    return [
        {"probs": row, "choices": list("wxyz"), "answer": "wxyz"[truth]}
        for row, truth in zip(probs.tolist(), truths, strict=True)
    ]


@pytest.mark.parametrize(
    ("task", "draw", "options"),
    [
        (MultipleChoice(), questions, {}),
        (llmconf.Sampling(), sampled, {}),
        (llmconf.ClaimFilter(), claimed, {}),
        (llmconf.ClaimFilter(), claimed, {"promise": "false_share"}),
        (llmconf.Escalation(), rated, {}),
        (llmconf.Escalation(), questions, {}),
        (llmconf.Regression(), forecasts, {"score": "signed"}),
    ],
)
def test_a_routers_log_gives_the_coverage_that_evaluate_does(task, draw, options):
    calibrated = task.calibrate(draw(RNG(0), 400), 0.2, **options)
    new = [row | {"id": at} for at, row in enumerate(draw(RNG(1), 200))]
    router = Router(calibrated, lambda decision: None, log="log.jsonl")
    for row in new:
        router.route(**row)
    for truths in (None, new):
        result = llmconf.monitor(calibrated, "log.jsonl", truths)
        assert result.coverage == pytest.approx(calibrated.evaluate(new).coverage) and not (
            result.alarm or result.drift
        )
    assert 0.2 <= result.tolerated_miss_rate < 0.29


def test_for_escalation_only_audits_count():
    gate, queue = llmconf.Escalation().calibrate(rated(RNG(0), 400), 0.2), ReviewQueue("queue.sqlite", audit=1)
    for at in range(30):
        Router(gate, queue, log="log.jsonl").route(confidence=0.99, id=at)
        queue.resolve(at + 1, "no")
    with pytest.warns(LlmconfWarning, match="20 checked answers are left out"):
        assert llmconf.monitor(gate, "log.jsonl", [{"id": at, "correct": False} for at in range(20)]).n == 0
    assert llmconf.monitor(gate, queue.audited_rows()).alarm


def test_ids_that_repeat_and_positions_without_options_are_refused():
    qa = MultipleChoice().calibrate(questions(RNG(0), 50))
    log = [each.to_dict() for each in qa.predict_many(questions(RNG(1), 5))]
    with pytest.raises(InputError, match="both have the id"):
        llmconf.monitor(qa, log * 2, [{"id": 1, "answer": "x"}])
    with pytest.raises(InputError, match="no column 'answer'"):
        llmconf.monitor(qa, log, [{"id": 1, "gold": "x"}])
    with pytest.raises(InputError, match="looks like a position"):
        llmconf.monitor(qa, log, [{"id": 1, "answer": "B"}])


def test_coverage_from_counts_and_from_a_table(folder):
    assert "92.60%   7.40%  +2.60%  89.97% to 94.58%" in run("coverage --total 500 --covered 463 --target 0.9").stdout
    (folder / "folds.csv").write_text(
        'Results\n\nLabel,Total,Covered\n007,"1,200","1,100"\nb,300,250\nTotal,"1,500","1,350"\n'
    )
    table = strict_json(run("coverage folds.csv --json").stdout)
    assert (table["n"], table["coverage"], [row["label"] for row in table["rows"]]) == (1500, 0.9, ["007", "b"])
    assert "between 0 and" in run("coverage --total 5 --covered 6", 1).stderr
