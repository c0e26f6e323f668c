import csv

import openpyxl
import pytest

from llmconf import ClaimFilter, InputError, Labelling, LlmconfWarning
from llmconf.backends import ScriptedBackend
from llmconf.data.tables import read_table
from tests.support import run, write_lines

ROWS = [
    {"question": "=1+1", "response": "=SUM(A1) is it. Two \x1b[31m is red.", "topic": 7},
    {"response": "@Third one."},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.jsonl", ROWS)
    return tmp_path


def labels(path="out.jsonl"):
    return [(claim["label"], claim.get("labelled_by")) for row in read_table(path).rows for claim in row["claims"]]


def test_a_workbook_there_and_back():
    run("label rows.jsonl --export claims.xlsx")
    book = openpyxl.load_workbook("claims.xlsx")
    assert book.active["B2"].value == "=SUM(A1) is it." and book.active["B2"].data_type == "s"
    book.active["A2"], book.active["A3"] = True, "No "
    book.save("claims.xlsx")
    assert "may hold verdicts" in run("label rows.jsonl --export claims.xlsx", 1).stderr
    assert "1 true, 1 false, 0 unknown, 1 open" in run("label rows.jsonl --import claims.xlsx -o out.jsonl").stderr
    assert labels() == [(True, "person"), (False, "person"), (None, None)]
    assert read_table("out.jsonl").rows[0]["topic"] == 7


def test_a_csv_that_was_sorted_filtered_and_saved_with_semicolons(folder):
    run("label rows.jsonl --export claims.csv")
    with (folder / "claims.csv").open(encoding="utf-8-sig", newline="") as file:
        header, first, _, third = csv.reader(file)
    assert first[1:3] == ["'=SUM(A1) is it.", "'=1+1"] and third[1] == "'@Third one."
    with (folder / "back.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, ["?", *third[1:]], ["0", *first[1:]]])
    run("label rows.jsonl --import back.csv -o out.jsonl")
    assert labels() == [(False, "person"), (None, None), (None, "person")]


@pytest.mark.parametrize(
    ("line", "message"),
    [("true,k123", "no claim of"), ("perhaps,{}", "'perhaps'"), ("1,{0}\n0,{0}", "another verdict")],
)
def test_a_bad_sheet_changes_nothing(folder, line, message):
    (folder / "bad.csv").write_text("verdict,key\n" + line.format(Labelling(ROWS).open_items()[0].key))
    assert message in run("label rows.jsonl --import bad.csv -o out.jsonl", 1).stderr
    assert not (folder / "out.jsonl").exists()


def test_the_terminal_resumes():
    assert "\x1b" not in run("label rows.jsonl -o out.jsonl", typed="t\n?\n").stderr
    assert (
        "Claim 3 of 3\nResponse: @Third one.\nClaim: @Third one."
        in run("label rows.jsonl -o out.jsonl", typed="x\nF\n").stderr
    )
    assert labels() == [(True, "person"), (None, "person"), (False, "person")]


def test_verdicts_on_other_claims_are_not_overwritten(folder):
    run("label rows.jsonl -o out.jsonl", typed="t\nq\n")
    write_lines(folder / "other.jsonl", ROWS[1:])
    assert "would be lost" in run("label other.jsonl -o out.jsonl", 1).stderr
    assert "an input too" in run("label rows.jsonl -o rows.jsonl", 1).stderr


@pytest.mark.filterwarnings("ignore:.*by votes")
def test_an_unreadable_judge_leaves_the_claim_open():
    judge = ScriptedBackend({"Claim: One": "A", "Claim: Two": "Hmm.", "Claim: Six": "B"}, kinds=["sample"])
    with pytest.warns(LlmconfWarning, match="no verdict on 1 of 3"):
        labelling = Labelling([{"response": "One is. Two is. Six is.", "reference": "One is."}]).by_judge(judge)
    assert labelling.counts == {"true": 1, "false": 1, "unknown": 0, "open": 1}
    with pytest.raises(InputError, match="no reference"):
        Labelling(ROWS).by_judge(judge)


def test_unlabelled_responses_point_to_the_command():
    with pytest.raises(InputError, match="llmconf label"):
        ClaimFilter(ScriptedBackend({})).calibrate(ROWS)


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "utf-16"])
def test_a_sheet_has_its_own_encoding(folder, encoding):
    (folder / "rows.jsonl").write_text('{"response": "Le café est là."}', encoding="utf-8")
    run("label rows.jsonl --export claims.csv")
    filled = (folder / "claims.csv").read_text(encoding="utf-8-sig").replace('\n""', '\n"yes"')
    (folder / "claims.csv").write_text(filled, encoding=encoding)
    assert "needs none" in run("label rows.jsonl --import claims.csv --encoding cp1252 -o out.jsonl", 1).stderr
    run("label rows.jsonl --import claims.csv -o out.jsonl")
    assert labels() == [(True, "person")] and read_table("out.jsonl").rows[0]["response"] == "Le café est là."


def test_all_bad_verdicts_are_named_at_once(folder):
    keys = [item.key for item in Labelling(ROWS).open_items()]
    (folder / "bad.csv").write_text(f"verdict,key\nperhaps,{keys[0]}\nyes,{keys[1]}\nnope,{keys[2]}")
    with pytest.raises(InputError, match=r"(?s)2 rows.*line 2.*line 4"):
        Labelling(ROWS).from_sheet("bad.csv")
