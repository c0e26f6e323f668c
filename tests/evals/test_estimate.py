import math

import numpy as np
import pandas
import pytest

import llmconf
from llmconf import InputError, LlmconfWarning, estimate
from tests.support import run, strict_json, write_lines

RNG = np.random.default_rng


def judged(rows=2000, labels=200, seed=0):
    """People pass 80% of the rows, and the judge 85%."""
    rng = RNG(seed)
    truth = rng.random(rows) < 0.8
    return pandas.DataFrame(
        {
            "topic": rng.choice(["billing", "legal"], rows),
            "gpt": (rng.random(rows) < np.where(truth, 0.97, 0.37)).astype(float),
            "human": np.where(rng.permutation(rows) < labels, truth, np.nan),
        }
    )


ROWS = judged()
FOUND = estimate(ROWS, "human", "gpt")


def test_the_labels_take_out_the_judges_bias():
    found = estimate(rows := judged(10_000, 600), truth="human", judges=["gpt"])
    assert found.lower < 0.8 < found.upper < found.judges["gpt"].value == pytest.approx(rows.gpt.mean())
    assert found.judges["gpt"].bias == pytest.approx(rows.gpt.mean() - found.value)
    alone = estimate(rows, "human")
    assert found.labels_alone == (alone.lower, alone.upper) and (found.n, found.labelled) == (10_000, 600)
    assert found.label_worth == pytest.approx(((alone.upper - alone.lower) / (found.upper - found.lower)) ** 2)
    assert found.label_worth > 1.5 and "approximate" in found.statement
    assert "approximate" not in estimate(rows, "human", "gpt", exact=True).statement


@pytest.mark.parametrize(
    ("words", "empty", "separator"),
    [
        (("no", "Yes"), "", ","),
        (("FAIL", " pass "), "NA", ";"),
        (("False", "True"), "nan", "\t"),
        (("0,0", "1,0"), "", ";"),
    ],
)
def test_verdicts_are_read_as_people_write_them(words, empty, separator, tmp_path):
    written = ROWS.replace(dict(enumerate(words))).rename(columns={"human": "Human", "gpt": "GPT"})
    written.to_csv(tmp_path / "rows.csv", sep=separator, na_rep=empty, index=False)
    assert estimate(tmp_path / "rows.csv", "Human", "gpt").to_dict() == FOUND.to_dict()


def test_a_frame_and_its_rows_give_the_same():
    assert estimate(ROWS.to_dict("records"), "human", "gpt") == estimate(ROWS.convert_dtypes(), "human", "gpt") == FOUND


def test_a_column_may_be_a_path_or_have_a_dot_in_its_name():
    nested = [{"human": row["human"], "scores": {"gpt": row["gpt"]}} for row in ROWS.to_dict("records")]
    assert estimate(nested, "human", "scores.gpt").lower == FOUND.lower
    assert estimate(ROWS.rename(columns={"gpt": "GPT-4.1"}).to_dict("records"), "human", "gpt-4.1").lower == FOUND.lower


def test_labels_that_are_names():
    named = ROWS.replace({0: "rude", 1: "Polite"})
    assert estimate(named, "human", "gpt", positive="polite") == FOUND
    with pytest.raises(InputError, match=r"row \d+: human is '\w+'.*--positive"):
        estimate(named, "human", "gpt")
    with pytest.warns(LlmconfWarning, match="No label in 'human' is 'polit'"):
        estimate(named, "human", positive="polit")


def test_a_slice_is_estimated_as_its_rows_alone_would_be():
    rows = pandas.concat([ROWS, pandas.DataFrame({"topic": "new", "gpt": [1.0, 0.0]})])
    slices = estimate(rows, "human", "gpt", by="Topic").slices
    assert slices["legal"] == estimate(ROWS[ROWS.topic == "legal"], "human", "gpt")
    assert math.isnan(slices["new"].value) and (slices["new"].lower, slices["new"].upper) == (0, 1)


@pytest.mark.parametrize("exact", [False, True])
def test_a_unit_counts_once(exact):
    turns = ROWS.assign(chat=range(len(ROWS))).loc[ROWS.index.repeat(5)]
    found = estimate(turns, "human", "gpt", unit="chat", exact=exact)
    assert found.upper - found.lower > 0.9 * (FOUND.upper - FOUND.lower) and "'chat'" in found.statement
    assert found.value == pytest.approx(FOUND.value, abs=0.02)
    steps = turns.rename(columns={"chat": "episode"}).assign(step=0)
    assert estimate(steps, "human", "gpt", exact=exact).lower == found.lower


def test_ratings_with_judges_that_fail_or_use_another_scale():
    rng = RNG(0)
    truth = rng.integers(1, 6, 1000)
    stars = np.clip(truth + rng.integers(0, 2, 1000), 1, 5)
    rows = pandas.DataFrame({"human": np.where(rng.random(1000) < 0.1, truth, np.nan), "percent": 100 - 20 * truth})
    rows["stars"] = [-1] * 10 + ["timeout"] * 5 + stars[15:].tolist()
    with pytest.warns(LlmconfWarning, match="row 11: stars is 'timeout'.* 5 in all"):
        found = estimate(rows, "human", ["stars", "percent"])
    assert found.lower < truth.mean() < found.upper and found.label_worth > 4 and found.scale == (1, 5)
    assert (found.judges["stars"].value, found.judges["stars"].failed) == (pytest.approx(stars[15:].mean()), 15)
    assert found.judges["percent"].bias is None


def only_where(condition):
    return ROWS.assign(human=ROWS.human.where(condition))


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS.assign(human=ROWS.gpt.where(ROWS.gpt == 0)), {}, "no random sample.*scores of 'gpt'"),
        (only_where(ROWS.topic == "legal"), {"by": "topic"}, "no random sample.*slice"),
        (ROWS.assign(drawn="top"), {}, "no random sample of the traffic"),
        (ROWS.assign(review_sample="biased"), {}, "reviewed escalations"),
        (ROWS.assign(label_key=np.where(ROWS.human.notna() | (ROWS.index == 1), "k", None)), {}, "row 2: it was drawn"),
        (only_where(ROWS.topic == ""), {}, "llmconf label"),
        (ROWS.assign(gpt=ROWS.gpt.where(ROWS.human.isna())), {}, "scored none of the labelled rows"),
        (ROWS, {"judges": "topic"}, "holds numbers"),
        (ROWS, {"judges": "claude"}, "no column 'claude'"),
        (ROWS, {"judges": "human"}, "both the truth and a judge"),
        (ROWS, {"alpha": 95}, "alpha must be"),
        (ROWS, {"scale": (1, 5)}, "outside the scale"),
        (ROWS, {"scale": 5}, "scale is the least"),
        (ROWS, {"time_format": "unix"}, "no meaning here"),
        (ROWS, {"judge": "gpt"}, "no argument named 'judge'"),
        (ROWS.assign(human=ROWS.human * 4 + 1), {"exact": True}, "--scale"),
        (ROWS.assign(chat=ROWS.index // 4), {"exact": True, "unit": "chat"}, "all of its rows or in none"),
        ([], {}, "no rows"),
    ],
)
def test_what_would_mislead_is_refused(rows, settings, message):
    with pytest.raises(InputError, match=message):
        estimate(rows, "human", **{"judges": "gpt"} | settings)


def test_the_command_takes_judges_in_any_form(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (rows := ROWS.assign(other=RNG(0).random(len(ROWS)).round(2))).to_csv("rows.csv", index=False)
    expected = estimate(rows, "human", ["gpt", "other"], by="topic")
    for judges in ("--judge gpt other", "--judge gpt --judge other", "--judge gpt,other"):
        found = strict_json(run(f"estimate rows.csv --truth human {judges} --by topic --json").stdout)
        assert found == expected.to_dict()
    assert run("estimate rows.csv --truth human --judge gpt").stdout == f"{FOUND}\n"
    assert "extra argument" in run("estimate rows.csv other.csv --truth human", exit_code=2).stderr


def test_the_sample_that_label_draws_is_estimated_from(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.jsonl", [{"question": f"Why {at}?", "gpt": at % 2} for at in range(200)])
    run("label rows.jsonl --truth human --budget 12 -o labelled.csv", typed="y\n" * 12)
    found = llmconf.estimate("labelled.csv", "human", "gpt")
    assert (found.n, found.labelled, found.upper) == (200, 12, 1)


def test_rows_without_a_slice_are_one_too():
    rows = [{"human": at % 3 > 0, "topic": "tax" if at % 4 else None} for at in range(80)]
    slices = estimate(rows, truth="human", by="topic").slices
    assert {name: each.n for name, each in slices.items()} == {"(none)": 20, "tax": 60}


def test_runs_of_one_input_count_once():
    runs = [{"id": at % 20, "human": at % 20 > 3} for at in range(400)]
    by_unit = estimate(runs, truth="human", unit="id")
    for data in (runs, pandas.DataFrame(runs)):
        found = estimate(data, truth="human")
        assert (found.unit, found.lower, found.upper) == ("id", by_unit.lower, by_unit.upper)
    assert estimate([row | {"question": f"Why {at}?"} for at, row in enumerate(runs)], truth="human").unit is None


@pytest.mark.parametrize("kind", [object, "string", "category"])
@pytest.mark.parametrize("settings", [{"by": "Team"}, {"unit": "chat"}, {"by": "chat", "unit": "Chat"}])
def test_a_frame_with_slices_or_units_gives_what_its_rows_give(kind, settings):
    rng = np.random.default_rng(0)
    passed = rng.random(600) < 0.8
    chats = rng.integers(0, 12, 600)
    frame = pandas.DataFrame({"gpt": passed + rng.normal(0, 0.3, 600), "chat": chats})
    frame["human"] = np.where(rng.random(600) < 0.3, passed, np.nan)
    frame["Team"] = pandas.Series(rng.choice(np.array(["b", " b", "3.0", "3", "", None]), 600), dtype=kind)
    by_row = llmconf.estimate(frame.to_dict("records"), "human", "gpt", **settings)
    by_column = llmconf.estimate(frame, "human", "gpt", **settings)
    assert list(by_column.slices) == list(by_row.slices)
    for found, expected in zip([by_column, *by_column.slices.values()], [by_row, *by_row.slices.values()], strict=True):
        assert (found.n, found.unit, found.lower, found.upper) == (
            expected.n, expected.unit, pytest.approx(expected.lower), pytest.approx(expected.upper)
        )  # fmt: skip
