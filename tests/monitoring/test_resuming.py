"""The monitor on a log that grows, is torn or is replaced, and on a queue and outcomes that are corrected."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llmconf
from llmconf import InputError, LlmconfWarning, MultipleChoice, ReviewQueue, Router
from llmconf.core.online import alarms
from llmconf.monitoring import Monitor, judging, logs, tallies
from llmconf.routing import UnknownIdError
from tests.monitoring.test_monitor import forecasts, questions
from tests.support import rated, run, strict_json, write_lines

RNG = np.random.default_rng
GATE = llmconf.Escalation().calibrate(rated(RNG(0), 400), 0.2)
INTERVALS = llmconf.Regression().calibrate(forecasts(RNG(0), 100))
SURE = {"confidence": 0.999, "prediction": "refund"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def lines_read(monkeypatch):
    places = []
    entry_in = logs.entry_in
    monkeypatch.setattr(logs, "entry_in", lambda line, place, task: places.append(place) or entry_in(line, place, task))
    return places


def append(path, rows):
    with Path(path).open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def intervals(start, stop, centre=0.0):
    return [{"id": at, "lower": centre + at % 7 - 9, "upper": centre + 9} for at in range(start, stop)]


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_going_on_reads_only_new_lines_and_ends_as_one_look_does(lines_read, monkeypatch, ending):
    truths = Path(f"truths.{ending}")
    truths.write_text("id,y\n" * (ending == "csv"))
    for start in range(0, 600, 150):
        append("log.jsonl", intervals(start, start + 150, centre=5 * (start > 200)))
        with truths.open("a") as file:  # some come before their predictions
            for at in range(start + 20, start + 170):
                y = 99 * (at > 300 and at % 2)
                file.write(f"{at},{y}\n" if ending == "csv" else f'{{"id": {at}, "y": {y}}}\n')
        lines_read.clear()
        resumed = llmconf.monitor(INTERVALS, "log.jsonl", truths)
        assert len(lines_read) == 150
    monkeypatch.setenv("LLMCONF_CACHE_DIR", "fresh")
    assert resumed.to_dict() == llmconf.monitor(INTERVALS, "log.jsonl", truths).to_dict()
    assert (resumed.n, resumed.unmatched) == (580, 20) and resumed.alarm and "higher" in resumed.drift


def test_a_log_or_truths_that_were_rewritten_are_read_anew():
    log, truths = intervals(0, 300), [{"id": at, "y": 0} for at in range(300)]
    for lines, rows, coverage in [
        (log, truths, 1),
        ([log[0] | {"lower": 10.0}, *log[1:]], truths, 299 / 300),  # as long as before
        (log, truths, 1),
        (log, [{"id": 0, "y": 9.5}, *truths[1:]], 299 / 300),
        (log[:100], truths[:100], 1),
    ]:
        write_lines(Path("log.jsonl"), lines)
        write_lines(Path("truths.jsonl"), rows)
        assert llmconf.monitor(INTERVALS, "log.jsonl", "truths.jsonl").coverage == pytest.approx(coverage)


def test_a_running_monitor_sees_edits_that_keep_the_length():
    log, truths = intervals(0, 300), [{"id": at, "y": 0.0} for at in range(300)]
    append("log.jsonl", log)
    append("truths.jsonl", truths[:-1])
    watch = Monitor(INTERVALS, "log.jsonl", "truths.jsonl")
    assert [watch.status().coverage for _ in range(2)] == [1, 1]
    write_lines(Path("truths.jsonl"), [{"id": 0, "y": 9.5}, *truths[1:]])
    assert watch.status().coverage == pytest.approx(299 / 300)
    Path("edited.jsonl").write_text(Path("log.jsonl").read_text().replace('"lower": -8.0', '"lower":  8.0', 1))
    Path("edited.jsonl").replace("log.jsonl")
    assert watch.status().coverage == pytest.approx(298 / 300)


@pytest.mark.parametrize("copied_bytes", [0, 1000])
def test_a_log_that_was_read_in_the_middle_of_its_copying_counts_whole_afterwards(copied_bytes):
    queue = ReviewQueue("queue.sqlite", audit=1)
    Router(GATE, queue, log="original.jsonl").route_many([SURE] * 10)
    queue.resolve_many(dict.fromkeys(range(1, 9), "refund"))
    whole = Path("original.jsonl").read_bytes()
    for content, decisions in ((whole[:copied_bytes], 8), (whole, 10)):
        Path("log.jsonl").write_bytes(content)
        result = llmconf.monitor(GATE, "log.jsonl", queue)
        assert (result.n, result.decisions) == (8, decisions)
    assert result.torn_lines == 0


def test_outcomes_that_are_letters_or_numbers_are_judged_as_in_calibration():
    pairs = [("A", "B"), ("A", "A"), (2, 3), (2, 2), ("12", 7), (3, "none"), ("refund", "7")]
    router, watch = Router(GATE, print, log="log.jsonl"), Monitor(GATE, "log.jsonl")
    for name, (prediction, truth) in enumerate(pairs):
        router.route(id=name, confidence=0.999, prediction=prediction)
        watch.add_outcome(name, {"truth": truth})
    assert watch.status().coverage == pytest.approx(2 / 7)
    router.route(id="bare", confidence=0.999)
    with pytest.raises(InputError, match="no prediction was logged"):
        watch.add_outcome("bare", {"truth": "refund"})


def test_an_unreadable_verdict_is_refused_for_an_escalated_row_too():
    Router(GATE, lambda decision: None, log="log.jsonl").route(id=1, confidence=0.01)
    with pytest.raises(InputError, match="maybe"):
        Monitor(GATE, "log.jsonl").add_outcome(1, {"correct": "maybe"})


def test_a_damaged_or_unwritable_state_only_costs_time(folder, monkeypatch):
    append("log.jsonl", [line | {"y": 0} for line in intervals(0, 20)])
    assert llmconf.monitor(INTERVALS, "log.jsonl").n == 20
    (state,) = folder.glob("cache/monitor/*.sqlite")
    state.write_text("no database, and long enough to be sure of it " * 9)
    assert llmconf.monitor(INTERVALS, "log.jsonl").n == 20
    monkeypatch.setenv("LLMCONF_CACHE_DIR", "log.jsonl")
    assert llmconf.monitor(INTERVALS, "log.jsonl").n == 20


def test_memory_does_not_grow_with_the_log(monkeypatch):
    monkeypatch.setattr(judging, "PART_ROWS", 50)
    monkeypatch.setattr(tallies, "_ROWS_AT_A_TIME", 50)
    peaks = []
    for rows in (10, 300, 1500):
        append(f"{rows}.jsonl", [line | {"y": 0, "note": "x" * 3000} for line in intervals(0, rows)])
        tracemalloc.start()
        assert llmconf.monitor(INTERVALS, f"{rows}.jsonl").n == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_retries_and_torn_lines_of_a_version_1_log_are_counted_once_and_left_out():
    gate = llmconf.load(Path(__file__).parents[1] / "formats/v1/escalation.json")
    answered, escalated = (Path(__file__).parents[1] / "formats/v1/router_log.jsonl").read_text().splitlines(True)
    Path("log.jsonl").write_text(escalated[:40] + answered + answered + escalated + escalated[:9])
    Router(gate, lambda decision: None, log="log.jsonl").route(id=3, **SURE | {"confidence": 1.0})
    result = llmconf.monitor(gate, "log.jsonl", [{"id": name, "correct": True} for name in (1, 3)])
    assert (result.decisions, result.n, result.torn_lines) == (3, 2, 2) and "cut off" in repr(result)
    append("log.jsonl", [json.loads(answered) | {"format_version": 99}])
    with pytest.raises(InputError, match="Upgrade llmconf"):
        llmconf.monitor(gate, "log.jsonl")


def test_a_queues_audits_count_follow_corrections_and_outlive_the_log():
    queue = ReviewQueue("queue.sqlite", audit=1)
    watch = Monitor(GATE, "log.jsonl", queue)
    assert watch.status().status == "inconclusive"
    Router(GATE, queue, log="log.jsonl").route_many([SURE] * 30 + [{"confidence": 0.01}] * 10)
    queue.resolve_many(dict.fromkeys(range(1, 21), "refund"))
    assert (watch.status().coverage, watch.status().automated) == (1, 0.75)
    queue.correct(3, "cancel")
    result = watch.status()
    assert result.coverage == 0.95 and result.timeline[-1].lower < result.timeline[-1].error < result.timeline[-1].upper
    queue.reopen(20)
    assert watch.status().n == 19
    queue.resolve_many(dict.fromkeys(range(20, 31), "no"))
    Path("log.jsonl").rename("old.jsonl")
    assert watch.status().alarm and watch.status().alarm_at.startswith("queue.sqlite, item")
    GATE.save("gate.json")
    for files in ("old.jsonl queue.sqlite", "queue.sqlite"):
        assert strict_json(run(f"monitor gate.json {files} --json", 4).stdout)["n"] == 30
    assert Monitor(GATE.at(0.3), "old.jsonl", queue).status().decisions == 0


def test_an_outcome_is_checked_kept_in_the_log_and_corrected_by_a_later_one():
    qa = MultipleChoice().calibrate(questions(RNG(0), 50))
    router = Router(qa, lambda decision: None, log="log.jsonl")
    names = [router.route(choices=list("wxyz"), probs=[1, 0, 0, 0]).input["id"] for _ in range(2)]
    watch = Monitor(qa, "log.jsonl")
    with pytest.raises(UnknownIdError):
        watch.add_outcome("other", {"answer": "w"})
    for unreadable in ({"answer": "nonsense"}, {"gold": "w"}, {"answer": "w", "audited": "perhaps"}):
        with pytest.raises(InputError):
            watch.add_outcome(names[0], unreadable)
    for name in names:
        watch.add_outcome(name, {"answer": "x"})
    assert watch.status().coverage == 0
    watch.add_outcome(names[0], {"truth": "w"})
    assert watch.status().coverage == llmconf.monitor(qa, llmconf.read_rows("log.jsonl")).coverage == 0.5


def test_outcomes_that_were_not_drawn_at_random_do_not_count_for_a_gate():
    Router(GATE, print, log="log.jsonl").route_many([SURE | {"id": at} for at in range(3)])
    watch = Monitor(GATE, "log.jsonl")
    watch.add_outcome(0, {"answer": "cancel"})
    watch.add_outcome(1, {"answer": "refund", "audited": True})
    with pytest.warns(LlmconfWarning, match="1 checked answers are left out"):
        assert watch.status().coverage == 1


def test_later_answers_are_read_as_the_earlier_ones_were():
    qa = MultipleChoice().calibrate(questions(RNG(0), 50))
    line = {"set": ["x"], "choices": list("wxyz")}
    append("log.jsonl", [line | {"truth": number} for number in (1, 2, 3, 4)])
    assert llmconf.monitor(qa, "log.jsonl").coverage == 0.25
    append("log.jsonl", [line | {"truth": 2}])  # alone, it could count from 0
    assert llmconf.monitor(qa, "log.jsonl").coverage == 0.4


@settings(max_examples=15)
@given(st.lists(st.integers(0, 1500), max_size=4))
def test_a_watch_does_not_depend_on_how_its_values_are_divided(cuts):
    values = RNG(0).normal(size=1500).round(1) + (np.arange(1500) > 1100)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(alarms, "_POOL_HALF", 256)
        whole, divided = alarms.ShiftWatch(values[:50] * 0, 0.1), alarms.ShiftWatch(values[:50] * 0, 0.1)
        whole.add(values)
        for part in np.split(values, sorted(cuts)):
            divided = alarms.ShiftWatch.from_dict(json.loads(json.dumps(divided.to_dict())), divided.pool)
            divided.add(part)
    assert divided.alarm[0] == pytest.approx(whole.alarm[0]) and whole.alarm[0].step and len(whole.pool) < 512


def test_thinning_the_pool_keeps_false_warnings_rare(monkeypatch):
    monkeypatch.setattr(alarms, "_BLOCK_ROWS", 32)
    monkeypatch.setattr(alarms, "_POOL_HALF", 32)
    rng = RNG(0)
    watches = [alarms.ShiftWatch(rng.normal(size=50), 0.1) for _ in range(100)]
    for watch in watches:
        watch.add(rng.normal(size=600))
    assert np.mean([watch.alarm[0].step is not None for watch in watches]) <= 0.1


def test_ids_that_differ_only_in_how_they_are_typed_stay_apart():
    line = json.dumps(intervals(0, 1)[0] | {"id": "ID"})
    Path("log.jsonl").write_text("".join(line.replace('"ID"', name) + "\n" for name in ("1.5", "1.50")))
    Path("truths.jsonl").write_text('{"id": 1.50, "y": 0}\n')
    assert llmconf.monitor(INTERVALS, "log.jsonl", "truths.jsonl").n == 1
