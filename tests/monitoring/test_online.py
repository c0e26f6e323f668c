import copy
import math
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import llmconf
from llmconf import InputError, LlmconfWarning, Online, OnlineFile
from llmconf.data.tables import read_table
from tests.support import classified, recorded_rows, run, strict_json, write_lines

RNG = np.random.default_rng
T = 3000
ADVERSARIES = {
    "tripling": lambda t, issued, noise: noise * (3 if t > T / 2 else 1),
    "rising": lambda t, issued, noise: t**2,
    "falling": lambda t, issued, noise: 1 / (t + 1),
    "constant": lambda t, issued, noise: 0,
    "always just outside": lambda t, issued, noise: min(issued.upper * 1.001 + 1, 1e9) if issued.upper > 0 else 1,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def series(n, start=0, **more):
    noise = RNG(0).normal(size=start + n).tolist()
    return [
        {"time": str(date(2026, 1, 1) + timedelta(t)), "prediction": 5, "y": 5 + noise[t], **more}
        for t in range(start, start + n)
    ]


@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.parametrize("method", ["aci", "adaptive"])
@pytest.mark.parametrize("adversary", ADVERSARIES)
def test_aci_meets_its_bound_on_any_sequence_with_late_labels_in_any_order(adversary, method, delay):
    online, rng, waiting, misses = Online(method=method, step=0.02, window=200), RNG(0), [], []
    for t in range(T):
        issued = online.predict(0)
        y = ADVERSARIES[adversary](t, issued, rng.normal())
        misses.append(not issued.lower <= y <= issued.upper)
        waiting.append((issued.id, y))
        while len(waiting) > (delay if t < T - 1 else 0):
            online.update(*waiting.pop(rng.integers(len(waiting))))
    bound = (0.9 + 0.02 * (delay + 1)) / (0.02 * T)
    assert abs(np.mean(misses) - 0.1) <= bound == pytest.approx(online.status()["bound"])
    assert online.status()["coverage"] == pytest.approx(1 - np.mean(misses))


def test_a_cap_voids_the_guarantee_and_both_coverages_show():
    y = RNG(0).normal(size=10_000) * np.repeat([1, 3], 5000)
    rows = [{"prediction": 0, "y": value} for value in y]
    (capped,) = llmconf.backtest(rows, methods="aci", steps=[0.01], window=500, warm_up=0, max_width=4).runs
    assert (capped.coverage, capped.published_coverage) == pytest.approx(
        (0.9, 0.7), abs=0.0091
    ) and capped.mean_size <= 4
    assert "no guarantee" in Online(max_width=4).guarantee
    assert llmconf.backtest(rows, methods="tracker").runs[0].coverage == pytest.approx(0.9, abs=0.012)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_default_recentres_in_any_unit(unit):
    y = 5 + 3 * (np.arange(1500) % 7 == 0) + RNG(0).normal(size=1500)
    plain, scaled = (
        llmconf.backtest(
            [{"prediction": 0, "y": each * k} for each in y], methods=["adaptive", "aci"], steps=[0.005]
        ).runs
        for k in (1, unit)
    )
    assert plain[0].mean_size < 0.25 * plain[1].mean_size and scaled[0].mean_size == pytest.approx(
        unit * plain[0].mean_size, rel=1e-3
    )


def test_a_window_of_days_bounds_and_horizons():
    online = Online(method="aci", window="30d", bounds=(0, None)).warm_up(series(100)[::-1])
    assert online.status()["in_window"] == 31 and online.predict(0.5, time="2026-04-11").lower == 0
    assert online.predict(5, time="2027-01-01").upper == math.inf and online.status()["warming_up"]
    with pytest.raises(InputError, match="outside the bounds"):
        online.update("2027-01-01", -1)
    far = [row | {"horizon": 3, "y": 10 * row["y"] - 45} for row in series(300)]
    both = Online().warm_up(series(300, horizon=1) + far)
    assert np.ptp(both.predict(5, group=3)[1:3]) > 8 * np.ptp(both.predict(5, group=1)[1:3])


def test_isotonic_forecasts():
    x = RNG(0).uniform(0, 3, 800)
    rows = [{"prediction": p, "y": p**3 + noise} for p, noise in zip(x, RNG(1).normal(size=800), strict=True)]
    issued = OnlineFile.create("state.json", Online(isotonic=True).warm_up(rows)).predict(2)
    assert 4 < issued.lower < 8 < issued.upper < 12


def test_option_sets(folder):
    rng = RNG(0)
    rows = recorded_rows(*classified(rng, 1500)) + recorded_rows(classified(rng, 1500)[0], rng.integers(4, size=1500))
    write_lines(folder / "history.jsonl", rows)
    assert strict_json(run("online backtest history.jsonl --step 0.02 --json").stdout)["coverage"] == pytest.approx(
        0.9, abs=0.015
    )
    state = OnlineFile.create("state.json", Online().warm_up(rows[:1500]))
    assert [state.predict(probs=[0.98, 0.02], choices=["x", "y"], id=at).set for at in (1, 2)] == [["x"]] * 2
    assert state.update(1, "y") is False and state.update_many([{"id": 2, "answer": "A"}])["judged"] == 1


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=40), st.sampled_from(["adaptive", "aci", "tracker"]))
def test_a_state_that_is_stored_at_every_step_issues_the_same(values, method):
    kept = reloaded = Online(0.3, method=method, window=5)
    for y in values:
        reloaded = Online.from_dict(llmconf.storage.documents.as_stored(reloaded.to_dict()))
        issued = kept.predict(1)
        assert reloaded.predict(1) == issued
        reloaded = Online.from_dict(llmconf.storage.documents.as_stored(reloaded.to_dict()))
        assert reloaded.update(issued.id, y) == kept.update(issued.id, y)


def test_the_daily_job(folder):
    write_lines(folder / "history.jsonl", series(200))
    write_lines(folder / "today.jsonl", series(5, 200))
    run("online init state.json history.jsonl")
    server = OnlineFile("state.json")
    assert server.status()["n"] == 0 and "would be lost" in run("online init state.json", 1).stderr
    issued = run("online predict state.json today.jsonl").stdout
    assert run("online predict state.json today.jsonl").stdout == issued
    assert "5 judged" in run("online update state.json today.jsonl").stderr
    after = (folder / "state.json").read_bytes()
    for again in ("update state.json today.jsonl", "predict state.json today.jsonl", "update state.json history.jsonl"):
        assert "Warning" not in run(f"online {again}").stderr and (folder / "state.json").read_bytes() == after
    pairs = zip(map(strict_json, issued.splitlines()), series(5, 200), strict=True)
    assert server.status()["coverage"] == np.mean([each["lower"] <= row["y"] <= each["upper"] for each, row in pairs])
    status = strict_json(run("online status state.json --json").stdout)
    assert status["raw_quantile"] > 1 and status["age_seconds"] < 600 and status["warming_up"] is False
    with pytest.warns(LlmconfWarning, match="1 outcomes match nothing"):
        server.update_many(series(1, 300))


@pytest.fixture
def waiting():
    state = OnlineFile.create("state.json", Online().warm_up(series(50)))
    state.predict_many(series(16, 50))
    return state


def test_a_bad_row_or_a_corrupt_state_loses_nothing(folder, waiting):
    good = (folder / "state.json").read_bytes()
    with pytest.raises(InputError, match="row 2: y must be"):
        waiting.update_many([*series(1, 50), series(1, 51)[0] | {"y": "n/a"}])
    for damaged in (good[:500], good.replace(b'"level": 0.', b'"level": 1.'), b""):
        (folder / "state.json").write_bytes(damaged)
        with pytest.raises(InputError, match=r"Copy state\.json\.backup over it"):
            waiting.update_many(series(16, 50))
    (folder / "state.json.backup").replace("state.json")
    assert waiting.update_many(series(16, 50))["judged"] == 16


def test_an_id_that_is_used_again_for_another_forecast_is_refused(waiting):
    waiting.update(waiting.predict(5, id="shop").id, 5)
    for rows in ([{"id": "shop", "prediction": 6}], [{"id": "new", "prediction": 5}, {"id": "new", "prediction": 6}]):
        with pytest.raises(InputError, match="belongs to another forecast"):
            waiting.predict_many(rows)
    assert waiting.status()["pending"] == 16


def test_updates_at_once_all_count(waiting):
    with ThreadPoolExecutor(8) as pool:
        counts = list(
            pool.map(lambda at: OnlineFile("state.json").update_many(series(2, 50 + at))["judged"], range(15))
        )
    assert sum(counts) == waiting.status()["n"] == 16


def test_a_kill_during_an_update_leaves_the_old_state_and_no_lock(folder, waiting):
    write_lines(folder / "today.jsonl", series(16, 50))
    code = (
        "import os, llmconf; os.fsync = lambda f: os.kill(os.getpid(), 9); "
        "llmconf.OnlineFile('state.json').update_many('today.jsonl')"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert waiting.status()["pending"] == 16 and waiting.update_many("today.jsonl")["judged"] == 16


def test_french_prices_around_a_naive_forecast(public_data):
    rows = [
        row for row in read_table(public_data / "france_spot_prices/prices.parquet").rows[-17_520:] if row["hour"] == 9
    ]
    columns = {"time": "date", "y": "spot", "prediction": "lag_24_9"}
    default, plain = llmconf.backtest(
        rows, methods=["adaptive", "aci"], steps=[0.005], warm_up=365, columns=columns
    ).runs
    assert default.interval_score < 0.8 * plain.interval_score and not default.infinite


def days_of(online, outcomes_of, days, size, order=1):
    """Issue a day's forecasts, then judge them together. Gives each day's intervals, and whether each one missed."""
    for day in range(days):
        issued = [online.predict(0.0) for _ in range(size(day))]
        pairs = list(zip(issued, outcomes_of(day, issued), strict=True))
        for each, y in pairs[::order]:
            online.update(each.id, y)
        yield issued, [not each.lower <= y <= each.upper for each, y in pairs]


@pytest.mark.parametrize("method", ["adaptive", "aci", "tracker"])
def test_a_thousand_outcomes_judged_together_do_not_swing_the_rule(method):
    rng = RNG(0)
    _, *days = days_of(Online(method=method), lambda *_: rng.normal(size=1000).tolist(), 12, lambda _: 1000)
    assert all(2.6 < issued[0].upper - issued[0].lower < 4.2 for issued, _ in days)
    assert np.mean([misses for _, misses in days]) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("sizes", [[60], [1] * 30 + [60], [5] * 60 + [60] * 95], ids=["even", "bursts", "growing"])
@pytest.mark.parametrize("adversary", ["always", "in bursts", "never"])
def test_the_bound_holds_for_the_step_that_is_used(adversary, sizes, order):
    def outcomes(day, issued):
        escapes = adversary == "always" or (adversary == "in bursts" and len(issued) > 1)
        return [each.upper + 1 if escapes and 0 <= each.upper < math.inf else 0.0 for each in issued]

    online = Online(method="aci", step=0.05, window=50)
    days = round(6000 / np.mean(sizes))
    played = days_of(online, outcomes, days, lambda day: sizes[day % len(sizes)], order)
    misses = [missed for _, day in played for missed in day]
    status = online.status()
    assert abs(np.mean(misses) - 0.1) <= status["bound"] < 0.05
    assert 0.05 * 20 / 60 <= status["step"] <= 0.05 * 20 / 30


def test_forecasts_that_are_never_judged_or_one_late_outcome_leave_the_step_whole():
    sparse, straggling = Online(), Online()
    late = straggling.predict(0)
    for at, y in enumerate(RNG(0).normal(size=500)):
        issued = sparse.predict(0)
        if at % 10 == 0:
            sparse.update(issued.id, y)
        straggling.update(straggling.predict(0).id, y)
    straggling.update(late.id, 0)
    assert sparse.status()["step"] == straggling.status()["step"] == 0.005


@pytest.mark.parametrize("method", ["adaptive", "aci", "tracker"])
def test_a_backtest_judges_the_rows_of_one_time_together_as_the_daily_job_does(method):
    y = RNG(0).normal(size=(6, 200))
    days = [[{"id": f"{d}-{at}", "time": d, "prediction": 0, "y": y[d, at]} for at in range(200)] for d in range(6)]
    online, issued = Online(method=method), []
    for rows in days:
        issued += online.predict_many(rows)
        online.update_many(rows)
    found = llmconf.backtest([row for rows in days for row in rows], methods=method, warm_up=200).runs[0]
    assert found.mean_size == pytest.approx(np.mean([each.upper - each.lower for each in issued[200:]]))
    assert (found.infinite, found.last_step) == (0, online.status()["step"])


def test_an_argument_that_would_be_ignored_is_refused():
    for call in (
        lambda: Online().predict(1.0, probs=[0.5, 0.5]),
        lambda: Online().predict(1.0, choices=["a", "b"]),
        lambda: Online(max_width=2).predict(probs=[0.5, 0.5]),
        lambda: llmconf.backtest(series(50), widow=30),
    ):
        with pytest.raises(InputError, match=r"not both|go with probs|for intervals|widow"):
            call()


@pytest.mark.parametrize("method", ["aci", "tracker"])
def test_a_set_that_holds_any_right_option_is_a_hit_in_whatever_order_they_are_listed(method):
    probs, truths = classified(RNG(0), 600)
    pairs = [[int(row.argmin()), int(truth)] for row, truth in zip(probs, truths, strict=True)]

    def result(answers):
        rows = [{"probs": row, "answer": answer} for row, answer in zip(probs.tolist(), answers, strict=True)]
        return llmconf.backtest(rows, methods=method, answer_format="index0").to_dict()

    assert result(pairs) == result([pair[::-1] for pair in pairs]) == result(truths.tolist())


@pytest.fixture
def sure_of_x():
    online = Online().warm_up(recorded_rows(*classified(RNG(0), 300)))
    issued = [online.predict(probs=[0.98, 0.01, 0.01], choices=["x", "y", "z"], id=at) for at in (1, 2)]
    assert [each.set for each in issued] == [["x"], ["x"]]
    return online


@pytest.mark.parametrize(
    ("hit", "miss"), [(["z", "x"], ["y", "z"]), ("C, A", "B, C"), ('["C", "A"]', "C"), ([1, 0, 1], [0, 1, 1])]
)
def test_outcomes_may_list_several_right_options(sure_of_x, hit, miss):
    sure_of_x.update_many([{"id": 1, "answer": hit}, {"id": 2, "answer": miss}])
    assert sure_of_x.status()["coverage"] == 0.5


def test_one_outcome_may_list_several_right_options(sure_of_x):
    for unclear in ([], [0, 1, 0]):
        with pytest.raises(InputError, match="each right option once"):
            sure_of_x.update(1, unclear)
    assert sure_of_x.update(1, ["z", "x"]) is True
    assert sure_of_x.update(2, np.array([1, 2])) is False


def test_an_outcome_is_read_by_the_format_that_its_row_states(sure_of_x):
    sure_of_x.update_many([{"id": 1, "answer": 1, "answer_format": "index1"}])
    assert sure_of_x.status()["coverage"] == 1


@pytest.mark.parametrize("command", ["backtest", "init new.json", "predict state.json", "update state.json"])
def test_the_bad_rows_of_a_series_are_reported_together(folder, command):
    run("online init state.json --by shop")
    (folder / "rows.csv").write_text("id,shop,horizon,prediction,y\n1,,1,5,5\n2,a,0,5,5\n3,a,1,x,x\n4,a,1,5,5\n")
    by = "" if "state" in command else "--by shop"
    message = run(f"online {command} rows.csv {by}", 1).stderr
    assert "3 rows cannot be used" in message
    assert all(cause in message for cause in ("line 2: there is no value", "line 3: horizon", "line 4: "))


def test_outcomes_out_of_bounds_and_reused_ids_are_reported_together_and_change_nothing():
    online = Online(bounds=(0, 10))
    rows = [{"id": at, "prediction": 5, "y": y} for at, y in enumerate([5, 11, 12])]
    online.predict_many(rows)
    before = online.to_dict()
    clashing = [{"id": "new", "prediction": 5}, {"id": 1, "prediction": 5, "time": 3}, {"prediction": 5}]
    for call, given_rows in ((online.warm_up, rows), (online.update_many, rows), (online.predict_many, clashing)):
        with pytest.raises(InputError, match="2 rows cannot be used") as caught:
            call(given_rows)
        assert "--by" not in str(caught.value)
        assert online.to_dict() == before


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_states_and_results_copy_and_pickle(duplicate, waiting):
    online = Online().warm_up(series(50))
    issued = online.predict(5)
    twin = duplicate(online)
    assert twin.update(issued.id, 5) is online.update(issued.id, 5) is True
    assert twin.predict(5) == online.predict(5)
    for result in (issued, Online().predict(probs=[0.5, 0.5]), online.status(), llmconf.backtest(series(50))):
        assert duplicate(result) == result
    assert duplicate(waiting).status()["pending"] == 16


def test_settings_that_would_be_lost_are_refused():
    with pytest.raises(InputError, match="needs a history"):
        OnlineFile.create("state.json", Online(isotonic=True))
    with pytest.raises(InputError, match="is for rows with probs"):
        llmconf.backtest(series(50), answer_format="letter")
