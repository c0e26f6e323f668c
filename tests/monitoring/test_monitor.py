import numpy as np
import pytest
from scipy.stats import beta

import llmconf
from llmconf import InputError, LlmconfWarning, MultipleChoice, ReviewQueue, Router, core
from llmconf.core.online.alarms import ShiftWatch, evidence, miss_alarm
from llmconf.data.recorded import AUDIT, SAMPLE_FIELD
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
    watches = [ShiftWatch(rng.integers(3, size=50), 0.1) for _ in range(200)]
    for watch in watches:
        watch.add(rng.integers(3, size=300))
    assert np.mean([watch.alarm[0].step is not None for watch in watches]) <= 0.1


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
    with pytest.raises(InputError, match="is a position"):
        llmconf.monitor(qa, [line | {"probs": None} for line in log], [{"id": 1, "answer": "B"}])


def test_coverage_from_counts_and_from_a_table(folder):
    assert "92.60%   7.40%  +2.60%  89.97% to 94.58%" in run("coverage --total 500 --covered 463 --target 0.9").stdout
    (folder / "folds.csv").write_text(
        'Results\n\nLabel,Total,Covered\n007,"1,200","1,100"\nb,300,250\nTotal,"1,500","1,350"\n'
    )
    table = strict_json(run("coverage folds.csv --json").stdout)
    assert (table["n"], table["coverage"], [row["label"] for row in table["rows"]]) == (1500, 0.9, ["007", "b"])
    assert "between 0 and" in run("coverage --total 5 --covered 6", 1).stderr


def grouped(rng, n, group, **columns):
    return [row | {"group": group} | columns for row in forecasts(rng, n)]


def logged(calibrated, hits, **columns):
    """A regression's log that holds its truths. A column is one value, or one for each row."""
    line = {"lower": -1, "upper": 1, "calibration_id": calibrated.calibration_id}
    columns = {name: np.broadcast_to(values, len(hits)).tolist() for name, values in columns.items()}
    return [
        line | {"y": 0 if hit else 2} | {name: values[at] for name, values in columns.items()}
        for at, hit in enumerate(hits)
    ]


def evenly(rate, n):
    return np.diff(np.floor(np.arange(n + 1) * rate)) > 0


UNEVEN = llmconf.Regression().calibrate(grouped(RNG(0), 1000, "big") + grouped(RNG(1), 9, "small"), group_by="group")


def test_an_unlucky_calibration_is_held_to_its_bound_and_not_to_alpha():
    calibrated = llmconf.Regression().calibrate(forecasts(RNG(0), 99))
    unlucky = llmconf.monitor(calibrated, logged(calibrated, evenly(0.85, 3000)))
    assert unlucky.tolerated_miss_rate == pytest.approx(beta(10, 90).ppf(0.96))
    assert (unlucky.status, unlucky.alarm, unlucky.false_alarm) == ("ok", False, 0.1)
    assert llmconf.monitor(calibrated, logged(calibrated, evenly(0.78, 3000))).status == "alarm"


def test_each_group_is_tested_against_its_own_bound():
    broken = llmconf.monitor(UNEVEN, logged(UNEVEN, evenly(0.645, 400), group="big"))
    assert broken.alarm and "are wrong in group 'big'" in repr(broken)
    big, small = broken.strata
    assert [big.tolerated_miss_rate, small.tolerated_miss_rate] == pytest.approx(
        [beta(100, 901).ppf(0.98), beta(1, 9).ppf(0.98)]
    )
    assert f"{1 - big.tolerated_miss_rate:.1%}" in repr(broken).splitlines()[-2]
    unlucky = llmconf.monitor(UNEVEN, logged(UNEVEN, evenly(0.7, 2000), group="small"))
    assert (unlucky.status, unlucky.false_alarm) == ("ok", 0.1)
    healthy = logged(UNEVEN, evenly(0.9, 3000), group="big")
    assert llmconf.monitor(UNEVEN, healthy + logged(UNEVEN, evenly(0.3, 60), group="small")).strata[1].alarm_at


def test_rows_that_do_not_give_their_group_can_raise_an_alarm_but_not_clear_it():
    result = llmconf.monitor(UNEVEN, logged(UNEVEN, evenly(0.645, 400)))
    assert (result.status, result.without_stratum) == ("inconclusive", 400) and "Add 'group'" in result.reason
    assert llmconf.monitor(UNEVEN, logged(UNEVEN, evenly(0.3, 400))).alarm


def test_trivial_and_unseen_groups_neither_dilute_nor_loosen():
    labelled = grouped(RNG(0), 500, "big")
    alone = llmconf.Regression().calibrate(labelled, group_by="group")
    with pytest.warns(LlmconfWarning, match="'tiny' has 3"):
        beside = llmconf.Regression().calibrate(labelled + grouped(RNG(1), 3, "tiny"), group_by="group")
    others = logged(beside, [True] * 2000, group=["tiny", "unseen"] * 1000)
    first = llmconf.monitor(alone, logged(alone, evenly(0.8, 100), group="big"))
    second = llmconf.monitor(beside, others + logged(beside, evenly(0.8, 100), group="big"))
    assert (second.strata, second.coverage, second.without_threshold) == (first.strata, first.coverage, 2000)
    assert llmconf.monitor(beside, others).status == "inconclusive"


def test_each_class_is_tested_and_a_small_loss_in_all_of_them_adds_up():
    qa = MultipleChoice(choices=list("wxyz")).calibrate(questions(RNG(0), 2000), per_class=True)

    def result(hits, answers):
        pairs = zip(hits, answers, strict=True)
        return llmconf.monitor(qa, [{"set": list("wxyz") if hit else [], "truth": truth} for hit, truth in pairs])

    answers = ["w", "x", "z"] * 500 + ["y"] * 20
    one = result([truth != "y" for truth in answers], answers)
    assert [each.name for each in one.strata if each.alarm_at] == ["class 'y'"]
    every = result(np.repeat(evenly(0.7, 30), 4), list("wxyz") * 30)
    assert every.alarm and not any(each.alarm_at for each in every.strata)


def test_the_stated_false_alarm_chance_includes_delta_for_each_stratum():
    rows = rated(RNG(0), 1500)
    log = [{"escalate": False, "correct": True, "group": "easy"}]
    whole = llmconf.monitor(llmconf.Escalation().calibrate(rows, 0.2, 0.05), log)
    assert (whole.false_alarm, whole.tolerated_miss_rate) == (0.15, 0.2) and "at most 15.0%" in repr(whole)
    by_group = llmconf.monitor(llmconf.Escalation().calibrate(rows, 0.2, 0.05, group_by="group"), log)
    assert (by_group.false_alarm, [each.false_alarm for each in by_group.strata]) == (0.2, [0.075, 0.075])
    pac = llmconf.Regression().calibrate(forecasts(RNG(0), 200), delta=0.1)
    result = llmconf.monitor(pac, logged(pac, [True]))
    assert (result.false_alarm, result.tolerated_miss_rate) == (0.2, 0.1)


def test_silence_does_not_pass_for_health(folder):
    calibrated = llmconf.Regression().calibrate(forecasts(RNG(0), 100))
    calibrated.save("c.json")
    write_lines(folder / "log.jsonl", [{"id": at, "lower": -1, "upper": 1} for at in range(300)])
    assert run("monitor c.json log.jsonl", 5).stdout.startswith("INCONCLUSIVE: no logged prediction has a true answer")
    write_lines(folder / "truths.jsonl", [{"id": at, "y": 0} for at in range(290, 590)])
    result = strict_json(run("monitor c.json log.jsonl truths.jsonl --json", 5).stdout)
    assert (result["status"], result["alarm"], result["n"], result["unmatched"]) == ("inconclusive", False, 10, 290)
    write_lines(folder / "truths.jsonl", [{"id": at, "y": 5} for at in range(290, 590)])
    assert "290 true answers match no id" in run("monitor c.json log.jsonl truths.jsonl", 4).stdout


def test_the_truths_of_an_earlier_calibration_are_not_unmatched():
    calibrated = llmconf.Regression().calibrate(forecasts(RNG(0), 100))
    log = [{"id": at, "lower": -1, "upper": 1, "calibration_id": "old" if at < 90 else None} for at in range(100)]
    with pytest.warns(LlmconfWarning, match="1 other calibration"):
        result = llmconf.monitor(calibrated, log, [{"id": at, "y": 0} for at in range(100)])
    assert (result.status, result.n, result.unmatched) == ("ok", 10, 0)


def test_a_batch_selection_is_refused():
    selection = llmconf.Escalation().calibrate(rated(RNG(0), 400), 0.2).for_batches()
    with pytest.raises(InputError, match="batch selection"):
        llmconf.monitor(selection, [{"escalate": False, "correct": True}])


def test_a_unit_counts_by_a_random_row_that_stays_as_the_log_grows():
    labelled = [row | {"user": at} for at, row in enumerate(forecasts(RNG(0), 500))]
    calibrated = llmconf.Regression().calibrate(labelled, unit="user")
    steps = np.arange(4000)
    log = logged(calibrated, steps % 10 > 0, user=steps // 10)  # only first rows miss
    result = llmconf.monitor(calibrated, log)
    assert (result.n, result.status) == (400, "ok") and result.coverage == pytest.approx(0.9, abs=0.05)
    earlier = llmconf.monitor(calibrated, log[:2000])
    later = llmconf.monitor(calibrated, log[:2000] + logged(calibrated, [True] * 200, user=1000 + steps[:200]))
    assert later.coverage == pytest.approx((earlier.coverage + 1) / 2)
    with pytest.raises(InputError, match="has no 'user'"):
        llmconf.monitor(calibrated, logged(calibrated, [True]))


def test_a_gates_row_is_drawn_among_the_escalated_ones_too():
    labelled = [row | {"user": at} for at, row in enumerate(rated(RNG(0), 400))]
    gate = llmconf.Escalation().calibrate(labelled, 0.2, unit="user")
    easy = [{"escalate": False, "correct": True, "user": f"easy {at}"} for at in range(200)]
    hard = [{"escalate": at % 10 > 0, "correct": False, "user": f"hard {at // 10}"} for at in range(2000)]
    result = llmconf.monitor(gate, hard[:1000] + easy + hard[1000:])
    assert 205 < result.n < 240
    with pytest.raises(InputError, match="No escalated row has a 'user'"):
        llmconf.monitor(gate, [*easy, {"escalate": True}])


def test_an_episode_is_judged_whole():
    steps = [{"episode": at // 4, "step": at % 4} for at in range(400)]
    qa = MultipleChoice().calibrate([row | step for row, step in zip(questions(RNG(0), 400), steps, strict=True)])
    log = [step | {"set": ["x"], "truth": "w" if at % 40 == 3 else "x"} for at, step in enumerate(steps)]
    result = llmconf.monitor(qa, log)
    assert (result.n, result.coverage) == (100, 0.9)
    with pytest.raises(InputError, match="lacks step 1"):
        llmconf.monitor(qa, log[:5] + log[6:])
    with pytest.raises(InputError, match="audited alone"):
        llmconf.monitor(qa, [log[0] | {SAMPLE_FIELD: AUDIT}])
    assert llmconf.monitor(qa, [*log[:5], steps[5] | {"error": "timeout"}, *log[6:]]).n == 100
    unfinished = [line | {"truth": None} if at > 40 and at % 4 == 3 else line for at, line in enumerate(log)]
    result = llmconf.monitor(qa, unfinished)
    assert (result.n, result.status) == (10, "inconclusive")


@pytest.mark.parametrize("options", [{}, {"choices": ["one", "two", "three"]}])
def test_any_of_several_right_options_is_a_hit(options):
    qa = MultipleChoice().calibrate(questions(RNG(0), 50))
    log = [{"set": [member], "truth": ["one", "two"]} | options for member in ("one", "two", "two", "three")]
    assert llmconf.monitor(qa, log).coverage == 0.75


def test_a_threshold_for_each_position_is_monitored_by_position():
    drawn = classified(RNG(0), 3000)
    skewed = [row for at, row in enumerate(recorded_rows(*drawn)) if row["answer"] == 0 or at % 3 == 0]
    qa, new = MultipleChoice().calibrate(skewed), recorded_rows(*classified(RNG(1), 400))
    log = [
        each.to_dict() | {"truth": "ABCD"[row["answer"]]} for each, row in zip(qa.predict_many(new), new, strict=True)
    ]
    result = llmconf.monitor(qa, log)
    assert [each.n for each in result.strata] == np.bincount([row["answer"] for row in new]).tolist()
    assert result.status == "ok"
