"""Reviews that can be corrected, in Python, the terminal and a sheet, and the next calibration from them."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import llmconf
from llmconf import Escalation, InputError, MultipleChoice, ReviewQueue, Router
from llmconf.monitoring import recalibrate
from llmconf.routing import AlreadyReviewedError, UnknownIdError
from tests.monitoring.test_monitor import forecasts, questions
from tests.support import Adder, claimed, rated, run, sampled, strict_json, sums

RNG = np.random.default_rng
GATE = Escalation().calibrate(rated(RNG(0), 400), 0.2)
INTENTS = ["card_arrival", "card_lost", "=refund", *(f"topic_{at}" for at in range(74))]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def filled(rows=3, audit=0, choices=INTENTS, path="queue.sqlite"):
    queue = ReviewQueue(path, audit)
    asked = {"confidence": 0.01, "prediction": "card_lost", "model_intent": "card_lost"}
    Router(GATE, queue, choices=choices).route_many([asked | {"question": f"=Card {at}?"} for at in range(rows)])
    return queue


def test_a_review_is_corrected_and_withdrawn_and_keeps_its_history():
    queue = filled(audit=1)
    with pytest.raises(InputError, match="no review to change"):
        queue.correct(1, "card_lost")
    assert queue.resolve(1, "Card Lost", "ada").correct
    with pytest.raises(AlreadyReviewedError, match="by ada"):
        queue.resolve(1, "card_arrival", "bo")
    run("review queue.sqlite --correct 1 card_arrival --reviewer bo")
    assert [(row["answer"], row["correct"]) for row in queue.audited_rows()] == [("card_arrival", False)]
    assert [item.id for item in queue.reviewed_items("bo")] == [1] and queue.reviewed_items("ada") == []
    run("review queue.sqlite --reopen 1")
    assert queue.audited_rows() == [] and queue.counts() == {"open_escalations": 0, "open_audits": 3, "closed": 0}
    history = strict_json(run("review queue.sqlite --history 1 --json").stdout)["history"]
    assert [(step["reviewer"], step["answer"]) for step in history] == [
        ("ada", "card_lost"),
        ("bo", "card_arrival"),
        ("person", None),
    ]
    assert "(withdrawn)" in run("review queue.sqlite --history 1").stdout
    for unknown in (0, 4, 2**70):
        with pytest.raises(UnknownIdError):
            queue.get(unknown)


@pytest.mark.parametrize(
    ("choices", "reply", "right_answer", "correct"),
    [
        ((), "yes", "card_lost", True),
        ((), "no", None, False),
        ((), "stolen", "stolen", False),
        ((), {"answer": "no"}, "no", False),
        (("yes", "no"), "yes", "yes", False),
        (("yes", "no"), {"correct": True}, "card_lost", True),
        (INTENTS, ["card_lost", "topic_1"], ["card_lost", "topic_1"], True),
    ],
)
def test_a_recorded_prediction_gets_a_verdict_or_the_right_answer(choices, reply, right_answer, correct):
    queue = filled(1, audit=1, choices=choices)
    item = queue.resolve(1, reply)
    assert (item.right_answer, item.correct, queue.audited_rows()[0]["correct"]) == (right_answer, correct, correct)


def test_the_terminal_searches_a_long_list_goes_back_and_never_takes_q_for_an_option():
    queue = filled(4)
    told = run("review queue.sqlite", typed="Q\narriv\n\n:s\n:u\n:u\ncard\n2\ntopic 7\nq\n").stderr
    assert "topic_50" not in told and "Likely: card_lost" in told
    assert [queue.get(number).answer for number in (1, 2, 3)] == ["card_lost", "topic_7", None]
    assert [review.answer for review in queue.history(1)] == ["card_arrival", None, "card_lost"]
    assert queue.take().id == 3 and "none of the options" in run("review queue.sqlite --resolve 3 q", 1).stderr


def test_an_audit_shows_nothing_of_the_models_choice():
    filled(1, audit=1)
    run("review queue.sqlite --to-sheet open.csv")
    shown = run("review queue.sqlite", typed="yes\n").stderr + run("review queue.sqlite --list").stdout
    assert "Card 0?" in shown and "1 open audits" in shown
    assert "card_lost" not in shown.partition("is none of")[0] + Path("open.csv").read_text()


def test_audits_can_be_reviewed_ahead_of_a_backlog_and_their_export_calibrates():
    filled(2)
    queue = ReviewQueue("queue.sqlite", audit=1)
    Router(GATE, queue).route_many([{"confidence": 0.99, "prediction": "up", "choices": ["up", "down"]}] * 25)
    assert [item.id for item in queue.open_items(limit=2, only_audits=True)] == [3, 4]
    run("review queue.sqlite --audits", typed="a\n" * 25)
    assert queue.counts() == {"open_escalations": 2, "open_audits": 0, "closed": 25}
    run("review queue.sqlite --export audits.csv")
    assert Escalation().calibrate("audits.csv", 0.2).predict(confidence=1.0, prediction="up").answer == "up"


def test_named_reviewers_keep_their_item_and_pages_follow_each_other():
    queue = filled(5)
    assert [queue.take(reviewer=name).id for name in ("ada", "bo", "ada")] == [1, 2, 1]
    queue.resolve(1, "card_lost", "ada")
    assert queue.take(reviewer="ada").id == 3
    assert [item.id for item in queue.open_items(after=2, limit=2)] == [3, 4]


def test_a_workbook_goes_out_with_drop_downs_and_comes_back_whole_or_not_at_all():
    queue = filled(4)
    run("review queue.sqlite --to-sheet open.xlsx")
    book = openpyxl.load_workbook("open.xlsx")
    sheet = book.active
    assert sheet.data_validations.count == 1 and sheet["B2"].data_type == "s"
    sheet["A2"], sheet["A3"], sheet["A5"] = "card arrival", "nonsense", "topic_3"
    book.save("open.xlsx")
    assert "row 3" in run("review queue.sqlite --from-sheet open.xlsx", 1).stderr and not queue.counts()["closed"]
    sheet["A3"] = "card_lost"
    book.save("open.xlsx")
    queue.resolve(4, "topic_9")
    assert "[4] have another review" in run("review queue.sqlite --from-sheet open.xlsx --reviewer ada").stderr
    assert [queue.get(number).answer for number in range(1, 5)] == ["card_arrival", "card_lost", None, "topic_9"]
    assert "Recorded 0 reviews" in run("review queue.sqlite --from-sheet open.xlsx").stderr
    filled(4, path="other.sqlite")
    assert "another queue" in run("review other.sqlite --from-sheet open.xlsx", 1).stderr
    assert "exists" in run("review queue.sqlite --to-sheet open.xlsx", 1).stderr


def test_one_csv_sheet_holds_the_items_of_several_tasks():
    queue = filled(1, audit=1)
    Router(llmconf.Regression().calibrate(forecasts(RNG(0), 30)), queue).route(0.5, town="Ely")
    claims = [{"text": text, "scores": {"a": 1, "b": 1}} for text in ("One.", "Two.")]
    Router(llmconf.ClaimFilter().calibrate(claimed(RNG(0), 50)), queue).route_many([{"claims": claims}] * 2)
    run("review queue.sqlite --to-sheet open.csv")
    with Path("open.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *lines = csv.reader(file)
    with Path("open.csv").open("w", encoding="utf-8", newline="") as file:
        typed = [[cell, *line[1:]] for cell, line in zip(["'=refund", "4.5", "1, 2", "none"], lines, strict=True)]
        csv.writer(file, delimiter=";").writerows([header, *reversed(typed)])
    run("review queue.sqlite --from-sheet open.csv")
    assert [queue.get(number).answer for number in range(1, 5)] == ["=refund", 4.5, [1, 2], []]


def audited(calibrated, rows, truth, path="queue.sqlite"):
    queue = ReviewQueue(path, audit=1)
    Router(calibrated, queue).route_many([{name: row[name] for name in row if name != truth} for row in rows])
    queue.resolve_many({number: row[truth] for number, row in enumerate(rows, 1)})
    return queue


@pytest.mark.parametrize(
    ("task", "draw", "truth", "options"),
    [
        (Escalation(), rated, "correct", {"group_by": "group", "delta": 0.6}),
        (Escalation(), rated, "correct", {"bound": "final"}),
        (MultipleChoice(), questions, "answer", {"score": "aps"}),
        (MultipleChoice(choices=list("wxyz")), questions, "answer", {"per_class": True}),
        (llmconf.Regression(), forecasts, "y", {"score": "signed", "lower_share": 0.25}),
    ],
)
def test_the_next_calibration_is_the_one_that_the_same_settings_make_of_the_audits(task, draw, truth, options):
    present = task.calibrate(draw(RNG(0), 300), 0.3, **options)
    rows = draw(RNG(1), 200)
    result = recalibrate(present, audited(present, rows, truth), last=150)
    expected = task.calibrate(rows[-150:], 0.3, **options)
    assert (result.next.guarantee, result.next.method) == (expected.guarantee, expected.method)
    probe = draw(RNG(2), 100)
    assert result.next.evaluate(probe).figures.to_dict() == expected.evaluate(probe).figures.to_dict()
    assert result.present_on_audits.coverage == present.evaluate(rows[-150:]).coverage


def test_sampled_answers_and_claims_keep_their_method_and_promise():
    answers = [{"samples": row["samples"], "answer": "right"} for row in sampled(RNG(0), 160, draws=8)]
    present = llmconf.Sampling().calibrate(answers[:80], 0.4, prefer="few_draws")
    assert recalibrate(present, audited(present, answers[80:], "answer")).next.method == present.method
    responses = claimed(RNG(0), 120)
    for row in responses:
        row["false"] = [at for at, claim in enumerate(row["claims"], 1) if not claim["label"]]
    present = llmconf.ClaimFilter().calibrate(responses[:60], 0.3, max_false=1)
    made = recalibrate(present, audited(present, responses[60:], "false", "claims.sqlite")).next
    assert made.rule.promise == present.rule.promise and made.calibration_id != present.calibration_id


def test_a_gate_keeps_what_it_learnt_and_certifies_on_every_audit_that_a_model_can_score():
    present = Escalation(MultipleChoice(Adder(letter_skill=5, cache=False))).calibrate(sums(100), 0.4)
    rows = sums(80, 500)
    queue = audited(present, [*rows, rows[0] | {"question": ""}], "answer")
    made = recalibrate(present, queue).next
    assert made.n == 80 and made.certified and made.to_dict()["tiers"] == present.to_dict()["tiers"]


def test_the_command_shows_both_and_never_overwrites_the_present_one():
    GATE.save("gate.json")
    Router(GATE, ReviewQueue("queue.sqlite", audit=1)).route(confidence=0.9)
    assert "no reviewed audits" in run("recalibrate gate.json queue.sqlite", 1).stderr
    worse = [row | {"correct": row["correct"] and at % 8 > 0} for at, row in enumerate(rated(RNG(1), 600))]
    audited(GATE, worse, "correct", "full.sqlite")
    shown = run("recalibrate gate.json full.sqlite -o next.json").stdout
    made = llmconf.load("next.json")
    assert made.threshold > GATE.threshold and f"{made.threshold:.4g}" in shown and GATE.calibration_id in shown
    assert strict_json(run("recalibrate gate.json full.sqlite --alpha 0.3 --json").stdout)["next"]["alpha"] == 0.3
    assert "is an input" in run("recalibrate gate.json full.sqlite -o gate.json", 1).stderr


def test_the_right_answer_judges_every_tier_of_a_cascade_for_the_next_one():
    def draw(rng):
        sure = {"small": rng.beta(3, 1, 400), "large": rng.beta(9, 1, 400)}
        right = {tier: rng.random(400) < values for tier, values in sure.items()}
        return [
            {
                "confidence": {tier: sure[tier][at] for tier in sure},
                "prediction": {tier: "good" if right[tier][at] else "bad" for tier in sure},
                "correct": {tier: right[tier][at] for tier in sure},
            }
            for at in range(400)
        ]

    task = Escalation(["small", "large"], costs=[1, 5])
    present, rows = task.calibrate(draw(RNG(0)), 0.2), draw(RNG(1))
    queue = audited(present, [row | {"correct": "good"} for row in rows], "correct")
    assert recalibrate(present, queue).next.threshold == task.calibrate(rows, 0.2).threshold


@pytest.mark.parametrize("as_gate", [False, True])
def test_objects_are_corrected_in_the_terminal_and_calibrate_again(as_gate):
    rows = [{"context": f"Bill {at}", "samples": [{"total": at}] * 3, "answer": {"total": at}} for at in range(80)]
    task = llmconf.Extraction()
    present = (Escalation(task) if as_gate else task).calibrate(rows[:40], 0.3)
    queue = audited(present, rows[40:], "answer")
    queue.reopen(1)
    assert "Fields: total" in run("review queue.sqlite", typed="total=41\n").stderr
    result = recalibrate(present, queue)
    assert queue.get(1).answer == {"total": 41} and result.present_on_audits.accuracy == 39 / 40
    assert type(result.next) is type(present) and result.next.fingerprint == present.fingerprint


def audited_invoice():
    """A queue with the audit of one extracted object, whose values the document does not have."""
    found = {"zip": "99999", "total": 777.5, "vendor": "Hiddenco"}
    rows = [{"context": f"Invoice {at}", "samples": [found] * 3, "answer": found} for at in range(20)]
    queue = ReviewQueue("queue.sqlite", audit=1)
    Router(llmconf.Extraction().calibrate(rows), queue).route(context="An invoice", samples=[found] * 3)
    return queue


def test_a_sheet_hides_an_audited_object_and_takes_none_of_its_values():
    queue = audited_invoice()
    run("review queue.sqlite --to-sheet sheet.csv")
    sheet = Path("sheet.csv").read_text(encoding="utf-8-sig")
    assert "total, vendor, zip" in sheet and "Hiddenco" not in sheet and "777.5" not in sheet
    header, line = csv.reader(sheet.splitlines())

    def imported(reply, exit_code):
        with Path("sheet.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, [reply, *line[1:]]])
        return run("review queue.sqlite --from-sheet sheet.csv", exit_code).stderr

    assert "Give the fields" in imported("yes", 1)
    assert "777.5" not in imported("total=much", 1)
    imported("zip=10115; total=12.5", 0)
    assert queue.get(1).answer == {"zip": "10115", "total": 12.5}


def test_the_terminal_hides_an_audited_object():
    queue = audited_invoice()
    said = run("review queue.sqlite", typed='yes\n{"total": 3}\n').stderr
    assert "Hiddenco" not in said
    assert queue.get(1).answer == {"total": 3}
