import sqlite3

import pytest

from llmconf import BackendError, InputError, LlmconfError, MultipleChoice
from llmconf.backends.cache import CallCache, default_path
from tests.support import Adder, sums, write_lines


def calls_for(action, **options):
    model = Adder(**options)
    action(MultipleChoice(model, readouts=["letter"]))
    return len(model.seen)


def test_a_failure_on_the_last_item_costs_one_new_call_and_then_none():
    def score(task):
        task.score(sums(300))

    with pytest.raises(BackendError):
        calls_for(score, fail_at=299)
    assert [calls_for(score), calls_for(score)] == [1, 0]


def test_two_models_never_share_an_entry():
    first, second = (MultipleChoice(Adder(text_skill=skill)).score(sums(3)) for skill in (1, 2))
    assert first[0]["logits"]["text"] != second[0]["logits"]["text"]


@pytest.mark.parametrize(("cache", "serving", "on_file"), [(None, 2, 1), (True, 1, 1), (False, 2, 2)])
def test_serving_is_cached_only_when_asked(tmp_path, cache, serving, on_file):
    model = Adder(cache=cache)
    qa = MultipleChoice(model, readouts=["letter"]).calibrate(sums(20))
    row, path = sums(1, 100)[0], write_lines(tmp_path / "new.jsonl", sums(1, 200))
    model.seen.clear()
    qa.predict(row["question"], row["choices"]), qa.predict(row["question"], row["choices"])
    assert len(model.seen) == serving
    qa.predict_many(path), qa.predict_many(path)
    assert len(model.seen) == serving + on_file
    assert default_path().exists() == (cache is not False)


def test_the_file_is_private_and_holds_no_prompt():
    MultipleChoice(Adder()).score(sums(3))
    assert {path.stat().st_mode & 0o077 for path in (default_path().parent, *default_path().parent.iterdir())} == {0}
    assert b"What is" not in default_path().read_bytes()


def test_a_full_cache_drops_its_oldest_entries(tmp_path):
    cache = CallCache(tmp_path / "small.sqlite", max_bytes=100_000)
    for start in range(0, 1000, 20):
        cache.put({b"%d" % key: [0.123456789] * 40 for key in range(start, start + 20)}, "model")
    assert list(cache.get([b"0", b"999"])) == [b"999"]
    assert cache.path.stat().st_size < 130_000


def test_a_newer_or_foreign_file_is_refused_and_left_alone(tmp_path):
    sqlite3.connect(tmp_path / "newer.sqlite").execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="Upgrade"):
        CallCache(tmp_path / "newer.sqlite").get([b"key"])
    (tmp_path / "notes.txt").write_text("notes " * 100)
    with pytest.raises(LlmconfError, match="--no-cache"):
        CallCache(tmp_path / "notes.txt").get([b"key"])
    assert (tmp_path / "notes.txt").read_text() == "notes " * 100


def test_nan_is_an_error_and_is_not_stored():
    for _ in range(2):
        with pytest.raises(BackendError, match="NaN"):
            MultipleChoice(Adder(mass=float("nan"))).score(sums(1))
