"""How a pipeline is called: what it sees, its failures, threads and loops, and the cache."""

import asyncio
import contextvars
import json
import logging
import threading
import time

import pytest
from pydantic import BaseModel

import llmconf
from llmconf import BackendError, ClaimFilter, InputError, LlmconfWarning, MultipleChoice, Pipeline, Reply, Sampling
from llmconf.backends import CallLimitError, DryRun
from llmconf.backends.event_loops import in_thread
from llmconf.labelling.sheets import KEY
from tests.pipelines.support import Guesser, number_in, questions

LABELS = {
    "aliases": ["SECRET"],
    "reference": "SECRET",
    "correct_small": "SECRET",
    KEY: "SECRET",
    "labelled_by": "SECRET",
    "drawn": "random",
    "drawn_with": "SECRET",
    "review_sample": "audit",
    "answer_format": "text",
}


def samples_of(function, rows, draws=1, **settings):
    return [record["samples"] for record in Sampling(Pipeline(function, **settings), max_samples=draws).score(rows)]


def seen_by(make_task, rows, **reading):
    seen = []
    make_task(Pipeline(lambda row: seen.append(dict(row)) or "yes", concurrency=1)).score(rows, **reading)
    return seen[0]


@pytest.mark.parametrize(
    ("make_task", "added"),
    [
        (Sampling, {}),
        (lambda model: MultipleChoice(model, choices=["yes", "SECRET"]), {"choices": ["yes", "SECRET"]}),
        (lambda model: ClaimFilter(model, scorers=[lambda *claim: 1.0]), {}),
    ],
)
def test_it_gets_every_column_but_the_labels(make_task, added):
    asked = {"id": 7, "question": "Why?", "customer": {"tier": 2}}
    assert seen_by(make_task, [asked | LABELS | {"answer": "SECRET"}]) == asked | added


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"question": "Why?", "Gold": "SECRET"}, {"answer": "Gold"}),
        ({"question": "Why?", "answers": {"text": ["SECRET"]}}, {"answer": "answers.text.0"}),
        ({"messages": [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "SECRET"}]}, None),
        (
            {"messages": [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "SECRET"}]},
            {"answer": "messages.1.content"},
        ),
    ],
)
def test_a_label_is_hidden_wherever_the_data_keeps_it(row, columns):
    seen = seen_by(Sampling, [row], columns=columns)
    assert seen["question"] == "Why?" and "SECRET" not in json.dumps(seen)


def test_inputs_narrow_the_row_and_cannot_name_a_label():
    rows = questions(1, solution="SECRET", topic="sums")
    assert samples_of(sorted, rows, inputs=["Topic"]) == [['["topic"]']]
    with pytest.raises(InputError, match="never sees a label"):
        samples_of(sorted, rows, inputs=["answer"])
    with pytest.raises(InputError, match="'topics'"):
        samples_of(sorted, rows, inputs=["topics"])


def test_a_copy_of_the_answer_under_another_name_is_pointed_out():
    rows = [row | {"gold": row["answer"]} for row in questions(20)]
    with pytest.warns(LlmconfWarning, match="'gold' holds the answer"):
        samples_of(len, rows)
    assert samples_of(len, rows, inputs=["question"]) == [["1"]] * 20


def test_a_column_is_found_as_the_data_spells_it_and_changes_stay_in_the_call():
    def answer(row):
        row["tags"].append("changed")
        return [row["Order No"], row.get("Order No"), "Order No" in row, len(row["tags"])]

    assert samples_of(answer, [{"Order No": 5, "tags": []}], draws=2) == [["[5, 5, true, 1]"] * 2]


class Invoice(BaseModel):
    total: float
    currency: str


@pytest.mark.parametrize(
    ("returned", "sample"),
    [
        ("<think>Rome?</think> Paris ", "Paris"),
        (42, "42"),
        (None, ""),
        (Invoice(total=1.5, currency="€"), '{"currency": "€", "total": 1.5}'),
        (Reply({"total": 1.5, "currency": "€"}, confidence=float("nan")), '{"currency": "€", "total": 1.5}'),
    ],
)
def test_a_reply_reads_the_same_from_the_function_and_from_the_cache(returned, sample):
    model = Pipeline(lambda row: returned, "v1")
    first, second = (Sampling(model, max_samples=1).score(questions(1)) for _ in range(2))
    assert first == second and first[0]["samples"] == [sample] and model.usage.calls == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pipeline("app.answer"), "takes a function"),
        (lambda: Pipeline(lambda question, context: ""), "one argument"),
        (lambda: Pipeline(lambda row: (yield "piece")), "in pieces"),
        (lambda: Pipeline(len, inputs="question"), "list of columns"),
        (lambda: Pipeline(len, timeout="5"), "timeout"),
        (lambda: Reply("Paris", confidence="high"), "must be a number"),
        (lambda: Sampling(len).score(questions(1)), r"wrap it: llmconf\.Pipeline"),
        (lambda: Sampling(Pipeline(len), temperature=0.5).score(questions(1)), "its own prompting"),
        (lambda: Sampling(Pipeline(len), admit="judge").score(questions(1)), "cannot judge"),
        (lambda: Pipeline(len).sample(["Hello"]), "takes no prompt"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_an_exception_is_a_failed_row_in_calibration_and_in_use(caplog):
    def answer(row):
        return f"is {number_in(row)}" if number_in(row) % 10 else 1 / 0

    with pytest.warns(LlmconfWarning, match="in 10 rows"):
        sets = Sampling(Pipeline(answer), max_samples=2).calibrate(questions(100), alpha=0.2)
    assert (sets.n, sets.provenance.failed_rows) == (100, {"pipeline_error": 10})
    failed = sets.predict("Number 200?")
    assert (failed.set, failed.escalate, failed.reason) == ([], True, "pipeline_error")
    (logged,) = caplog.messages
    assert "ZeroDivisionError" in logged and __file__ in logged


def test_a_job_in_which_every_row_fails_ends_with_the_cause():
    with pytest.raises(BackendError, match=r"every row.*KeyError.*'answer'.*keys: question") as raised:
        Sampling(Pipeline(lambda row: row["answer"]), max_samples=2).calibrate(questions(30))
    assert isinstance(raised.value.__cause__, KeyError)


def late(row):
    threading.Event().wait(60 if number_in(row) else 0)
    return "in time"


async def late_async(row):
    await asyncio.sleep(60 if number_in(row) else 0)
    return "in time"


@pytest.mark.parametrize("function", [late, late_async])
def test_a_late_call_fails(function, caplog):
    with pytest.warns(LlmconfWarning, match="1 draws failed"):
        assert samples_of(function, questions(2), timeout=1.2) == [["in time"], [""]]
    assert "more than 1.2 seconds" in caplog.text


@pytest.mark.parametrize("is_async", [False, True])
def test_as_many_calls_run_at_once_as_allowed_and_no_more(is_async):
    together, together_async = threading.Barrier(4, timeout=60), asyncio.Barrier(4)
    running, counts = [], []
    trace = contextvars.ContextVar("trace")

    def answer(row):
        running.append(1)
        counts.append(len(running))
        together.wait()
        time.sleep(0.01)
        running.pop()
        return trace.get()

    async def answer_async(row):
        running.append(1)
        counts.append(len(running))
        await together_async.wait()
        await asyncio.sleep(0.01)
        running.pop()
        return trace.get()

    trace.set("traced")
    function = answer_async if is_async else answer
    assert samples_of(function, questions(12), concurrency=4, timeout=90) == [["traced"]] * 12
    assert max(counts) == 4


def test_an_async_pipeline_keeps_to_one_event_loop(tmp_path):
    loops = []

    async def answer(row):
        loops.append(asyncio.get_running_loop())
        return f"is {number_in(row)}"

    async def notebook():
        sets = Sampling(Pipeline(answer), max_samples=1).calibrate(questions(20))
        sets.save(tmp_path / "sets.json")
        return await in_thread(sets.predict, "Number 50?")

    async def server():
        await in_thread(llmconf.load(tmp_path / "sets.json", Pipeline(answer)).predict, "Number 50?")
        return asyncio.get_running_loop()

    assert asyncio.run(notebook()).draws == 1 and len(set(loops)) == 1
    assert asyncio.run(server()) is loops[-1]


def test_a_job_resumes_after_its_limit_and_repeats_get_calls_of_their_own():
    guesser, rows = Guesser(), questions(5) * 2
    with pytest.raises(DryRun) as dry_run:
        samples_of(guesser, rows, draws=3, dry_run=True)
    with pytest.raises(CallLimitError, match="Run it again"):
        samples_of(guesser, rows, draws=3, max_calls=12)
    assert (dry_run.value.estimate.calls, len(guesser.rows)) == (30, 12)
    assert samples_of(guesser, rows, draws=3) == samples_of(guesser, rows, draws=3)
    assert len(guesser.rows) == 30


def test_a_limit_says_when_failed_calls_would_use_it_up_again():
    with pytest.raises(CallLimitError, match="the 3 that failed"):
        samples_of(lambda row: 1 // (number_in(row) % 2), questions(20), max_calls=6)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_interrupt_loses_no_finished_call(concurrency):
    calls = []

    async def answer(row):
        calls.append(row["question"])
        if row["question"] == "Number 9?" and calls.count("Number 9?") == 1:
            raise KeyboardInterrupt
        return "fine"

    with pytest.raises(KeyboardInterrupt):
        samples_of(answer, questions(20), concurrency=concurrency)
    assert samples_of(answer, questions(20)) == [["fine"]] * 20 and len(calls) == 21


def test_live_requests_are_not_cached_and_reuse_without_a_version_is_announced(caplog):
    guesser = Guesser()
    sets = Sampling(Pipeline(guesser), max_samples=1).calibrate(questions(40), alpha=0.4)
    sets.predict("Number 1?")
    assert len(guesser.rows) == 41 and not caplog.messages
    Sampling(Pipeline(guesser), max_samples=1).calibrate(questions(40), alpha=0.4)
    assert [(level, text[:25]) for _, level, text in caplog.record_tuples] == [
        (logging.WARNING, "Reusing 40 cached replies")
    ]
