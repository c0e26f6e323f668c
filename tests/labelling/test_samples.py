import csv
import json
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import Extraction, InputError, MultipleChoice, read_rows
from llmconf.labelling.asking import Asking, read_to_label
from llmconf.labelling.blanks import OptionBlank
from llmconf.labelling.keys import row_keys
from llmconf.labelling.samples import SamplePlan, SampleSession
from llmconf.labelling.sessions import sole_writer
from tests.labelling.sheets import fill
from tests.support import run, write_lines

INTENTS = ["card_arrival", "card_lost", "=refund", "q", *(f"topic {number}" for number in range(73))]
LABEL = "label traffic.jsonl --choices intents.txt --budget 6 -o out.jsonl"


@pytest.fixture(autouse=True)
def traffic(folder):
    Path("intents.txt").write_text("\n".join(INTENTS))
    rows = [{"question": f"=Message {number}", "prediction": "card_lost", "answer": "logged"} for number in range(40)]
    write_lines(folder / "traffic.jsonl", rows)


def answers(path="out.jsonl", column="answer"):
    return [row.get(column) for row in read_rows(path)]


def sample_of(rows, **plan):
    session = SampleSession(read_to_label(rows, {}), Asking("sampling"), SamplePlan(**plan), None)
    return [row.shown["question"] for row in session.open_rows()]


def test_the_terminal_searches_and_goes_back():
    typed = ["arriv", "", "card", ":2", "topic 5", ":u", "Topic_7", "nonsense", "top 1", "1", "q"]
    said = run(LABEL, typed="\n".join(typed)).stderr
    assert answers() == ["card_arrival", "card_lost", "topic 7", "topic 1"]
    assert "none of the options" in said and "topic 72" not in said
    assert "logged" not in said and "Prediction" not in said
    assert "4 of the 6 rows" in said and "calibrate choice out.jsonl --choices intents.txt" in said


def test_a_typed_q_stops_and_is_never_an_option():
    run(LABEL, typed="q\n")
    assert not Path("out.jsonl").exists()
    write_lines(Path("own.jsonl"), [{"question": "Which?", "choices": [f"option {n}" for n in range(20)]}])
    run("label own.jsonl -o out.jsonl", typed="Q\nq\n")
    assert not Path("out.jsonl").exists()


def test_it_goes_on_with_a_larger_budget_and_more_traffic():
    run(LABEL, typed="card_lost\n" * 6)
    first = read_rows("out.jsonl")
    write_lines(Path("traffic.jsonl"), [{"question": f"New {n}"} for n in range(99)] + read_rows("traffic.jsonl")[::-1])
    run(LABEL.replace("6", "8"), typed="card_arrival\n" * 9)
    assert read_rows("out.jsonl")[:6] == first and answers()[6:] == ["card_arrival"] * 2
    run(LABEL.replace("6", "2"))
    assert len(answers()) == 8


def test_a_skipped_row_blocks_calibration_until_it_is_labelled():
    rows = [{"question": f"Q{number}", "choices": ["yes", "no"], "probs": [0.7, 0.3]} for number in range(12)]
    write_lines(Path("own.jsonl"), rows)
    assert "You passed over 1." in run("label own.jsonl -o out.jsonl", typed="a\n:s\n" + "B\n" * 10).stderr
    with pytest.raises(InputError, match="line 2"):
        MultipleChoice().calibrate("out.jsonl")
    run("label own.jsonl -o out.jsonl", typed="yes\n")
    assert answers() == ["yes", "yes", *["no"] * 10]
    assert MultipleChoice().calibrate("out.jsonl").predict(probs=[0.7, 0.3], choices=["yes", "no"]).set == ["yes", "no"]


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.xlsx", "out.parquet"])
def test_a_workbook_with_a_drop_down_there_and_back(output):
    label = LABEL.replace("out.jsonl", output)
    run(f"{label} --export sheet.xlsx")
    book = openpyxl.load_workbook("sheet.xlsx")
    assert [cell.value for cell in book["options"]["A"]] == INTENTS and book.active["B2"].data_type == "s"
    assert str(book.active.data_validations.dataValidation[0].sqref).split()[0] == "A2"
    given = iter(["Card arrival", " card_lost ", None, '["q", "topic 3"]', None, None])
    rows = fill("sheet.xlsx", lambda row: next(given))
    assert list(rows[0]) == ["answer", "question", "label_key"]
    run(f"{label} --import sheet.xlsx --export second.xlsx")
    assert len(fill("second.xlsx", lambda row: "topic 9")) == 3
    run(f"{label} --import second.xlsx")
    assert answers(output) == ["card_arrival", "card_lost", "topic 9", ["q", "topic 3"], "topic 9", "topic 9"]


def test_a_bad_sheet_names_each_fault_and_changes_nothing():
    run(f"{LABEL} --export sheet.xlsx")
    given = iter(["card_lost", "arrival", "lost it", None, None, None])
    fill("sheet.xlsx", lambda row: next(given))
    said = run(f"{LABEL} --import sheet.xlsx", 1).stderr
    assert "Did you mean 'card_arrival'?" in said and "'lost it'" in said
    assert "no row to label" in run(f"{LABEL} --import sheet.xlsx --seed 1", 1).stderr
    assert "may hold labels" in run(f"{LABEL} --export sheet.xlsx", 1).stderr
    assert not Path("out.jsonl").exists()


def test_labels_are_never_written_over():
    run(LABEL, typed="card_lost\n")
    before = Path("out.jsonl").read_bytes()
    assert "would be lost" in run(f"{LABEL} --seed 3", 1).stderr
    assert "other options" in run("label traffic.jsonl --truth human -o out.jsonl", 1).stderr
    assert "is no sample" in run("label out.jsonl --task sampling -o traffic.jsonl", 1).stderr
    with sole_writer("out.jsonl"):
        assert "Another `llmconf label`" in run(LABEL, 1).stderr
    assert Path("out.jsonl").read_bytes() == before


def test_each_row_is_as_likely_to_be_drawn():
    rows = [{"question": "often"}] * 30 + [{"question": f"rare {number}"} for number in range(10)]
    firsts = Counter(sample_of(rows, budget=1, seed=seed)[0] for seed in range(400))
    assert 270 <= firsts["often"] <= 330 and len(firsts) == 11


@given(st.lists(st.sampled_from("abc"), max_size=8), st.randoms())
def test_keys_differ_and_do_not_depend_on_the_order(texts, random):
    rows = [{"question": text} for text in texts]
    keys = row_keys(rows, 0)
    assert len(set(keys)) == len(rows) and set(row_keys(random.sample(rows, len(rows)), 0)) == set(keys)


@given(st.lists(st.text(min_size=1).map(lambda text: " ".join(text.split())).filter(bool), min_size=1, unique=True))
def test_an_option_is_read_as_itself(options):
    blank = OptionBlank("answer", "", tuple(options), lettered=True)
    assert [blank.read(option) for option in options if option.isprintable()] == list(filter(str.isprintable, options))


def test_repeats_are_asked_once_and_each_counts():
    write_lines(Path("same.jsonl"), [{"question": "Hello", "id": number} for number in range(5)])
    run("label same.jsonl -o out.jsonl", typed="Hi\n")
    assert answers() == ["Hi"] * 5


def test_episodes_are_drawn_whole_and_a_unit_once():
    steps = [{"question": f"{run}.{step}", "episode": run, "step": step} for run in range(9) for step in range(3)]
    assert sorted(Counter(text[0] for text in sample_of(steps, budget=4)).values()) == [3, 3]
    chats = [{"question": f"{user}.{n}", "user": user} for user in range(5) for n in range(20 * user + 1)]
    assert sorted(text[0] for text in sample_of(chats, unit="user")) == list("01234")


def test_the_logged_reply_of_a_conversation_is_not_shown():
    turns = [{"role": "user", "content": "Where is it?"}, {"role": "assistant", "content": "card_lost"}]
    write_lines(Path("chats.jsonl"), [{"messages": turns}])
    said = run("label chats.jsonl --choices intents.txt -o out.jsonl", typed="card_arrival\n").stderr
    assert "user: Where is it?" in said and "card_lost" not in said
    assert answers() == ["card_arrival"] and answers(column="messages") == [turns[:1]]


def test_a_recorded_confidence_is_judged_blind_where_there_is_a_list():
    rows = [{"question": f"Q{number}", "prediction": "Card lost", "confidence": 0.9} for number in range(2)]
    write_lines(Path("rated.jsonl"), rows)
    said = run("label rated.jsonl --choices intents.txt -o out.jsonl", typed="card_lost\ntopic 1\n").stderr
    assert "Card lost" not in said and "0.9" not in said and answers(column="correct") == [True, False]
    said = run("label rated.jsonl -o verdicts.jsonl", typed="no\nyes\n").stderr
    assert "Prediction: Card lost" in said and answers("verdicts.jsonl", "correct") == [False, True]


def test_a_truth_column_keeps_every_row_and_hides_the_judge():
    write_lines(Path("judged.jsonl"), [{"response": f"Reply {number}", "gpt": "HIDDEN"} for number in range(20)])
    said = run("label judged.jsonl --truth Human --budget 3 -o out.jsonl", typed="yes\nfail\n4.5\n").stderr
    assert "HIDDEN" not in said and "llmconf estimate out.jsonl --truth human" in said
    assert answers(column="response") == [f"Reply {number}" for number in range(20)]
    assert Counter(answers(column="human")) == {None: 17, 1: 1, 0: 1, 4.5: 1}
    assert "Name a new column" in run("label judged.jsonl --truth gpt -o other.jsonl", 1).stderr


def test_numbers_are_read_by_the_sheets_decimal_mark():
    write_lines(Path("prices.jsonl"), [{"id": f"house {number}", "prediction": 5} for number in range(2)])
    run("label prices.jsonl --export sheet.csv")
    header, *lines = csv.reader(Path("sheet.csv").read_text(encoding="utf-8-sig").splitlines())
    filled = [header, ["1.234,5", *lines[0][1:]], ["7", *lines[1][1:]]]
    Path("sheet.csv").write_text("\r\n".join(map(";".join, filled)))
    run("label prices.jsonl --import sheet.csv -o out.jsonl")
    assert answers(column="y") == [1234.5, 7]


def test_objects_are_filled_in_by_field():
    fields = {
        "total": {"type": "number"},
        "code": {"type": "string"},
        "paid": {"type": "boolean"},
        "tags": {"type": "array"},
    }
    Path("schema.json").write_text(json.dumps({"type": "object", "properties": fields}))
    truth = {"total": 12.5, "code": "007", "paid": True}
    write_lines(Path("bills.jsonl"), [{"context": f"Bill {number}", "samples": [truth] * 2} for number in range(9)])
    label = "label bills.jsonl --schema schema.json -o out.jsonl"
    assert "must be JSON" in run(label, typed='many\n12.5\n007\ntrue\na, b\n["a"]\n').stderr
    run(f"{label} --export sheet.xlsx")
    fill("sheet.xlsx", lambda row: ("12.50", "007", True))
    run(f"{label} --import sheet.xlsx")
    assert answers() == [truth | {"tags": ["a"]}, *[truth] * 8]
    assert "doubtful" in Extraction().calibrate("out.jsonl", alpha=0.3).guarantee


def test_tool_calls():
    Path("tools.json").write_text(json.dumps([{"name": "pay"}, {"name": "ask"}]))
    both = [{"name": "pay", "arguments": {}}, {"name": "ask", "arguments": {}}]
    label = "label traffic.jsonl --task extraction --tools tools.json --budget 3 -o out.jsonl"
    run(label, typed=f'pay\n{{"sum": 3}}\nno_tool\n\npay\n[1]\npay\n{json.dumps(both)}\n')
    run(label)
    assert answers() == [{"name": "pay", "arguments": {"sum": 3}}, [], both]


@pytest.mark.parametrize(
    ("row", "options", "typed", "answer"),
    [
        ({"response_a": "One", "response_b": "Two", "probs": [0.2, 0.5, 0.3]}, "", "b", "B"),
        ({"response": "One", "probs": [0.2, 0.5, 0.3]}, "--scale 0,5,10", "7\n10", "10"),
    ],
)
def test_a_judges_labels_calibrate_by_the_printed_command(row, options, typed, answer):
    write_lines(Path("pairs.jsonl"), [row] * 9)
    said = run(f"label pairs.jsonl {options} -o out.jsonl", typed=typed).stderr
    assert answers() == [answer] * 9
    assert "90%" in run(said.partition("Next: llmconf ")[2].partition(" (")[0]).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--delta 0.05", "--delta is for a gate"),
        ("--system Hello", "--system is for a gate"),
        ("--alpha 0.1", "needs --budget"),
        ("--truth human --alpha 0.1 --budget 5", "random sample"),
        ("--task claims --show id", "--show is not for the labelling of claims"),
        ("--import-encoding cp1252", "is for --import"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(options, message):
    assert message in run(f"label traffic.jsonl -o out.jsonl {options}", 2).stderr


def test_a_budget_samples_the_responses_whose_claims_are_labelled():
    write_lines(Path("long.jsonl"), [{"response": f"Fact {number} holds. So does more."} for number in range(30)])
    run("label long.jsonl --budget 2 -o out.jsonl", typed="t\nf\n:u\nt\nf\nf\n")
    assert [[claim["label"] for claim in claims] for claims in answers(column="claims")] == [[True] * 2, [False] * 2]
    assert answers(column="response")[0] != "Fact 0 holds. So does more."
