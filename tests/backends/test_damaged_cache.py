"""Damage to the cache costs calls, and never changes a score."""

import sqlite3
from contextlib import closing

import pytest

from llmconf import LlmconfError, MultipleChoice
from llmconf.backends.cache import CallCache, default_path
from tests.support import Adder, run, sums


def scores_and_calls():
    model = Adder()
    return MultipleChoice(model, readouts=["letter"]).score(sums(5)), len(model.seen)


def change(statement, path=None):
    with closing(sqlite3.connect(path or default_path())) as database, database:
        database.execute(statement)


UNREADABLE = ["'[-0.1, -2'", "NULL", "x'ff00'", "CAST(x'5bff5d' AS TEXT)", "'null'", "'[0.1]'", "'{\"a\": 1}'", "7"]
PLAUSIBLE = ["'[-1.0, -2.0, -3.0, -4.0]'", "(SELECT result FROM calls WHERE id = 1)"]


@pytest.mark.parametrize(
    ("result", "checksum"),
    [*((each, "checksum") for each in UNREADABLE + PLAUSIBLE), *((each, "NULL") for each in UNREADABLE)],
)
def test_a_damaged_entry_is_computed_again_once(result, checksum):
    scores, _ = scores_and_calls()
    change(f"UPDATE calls SET result = {result}, checksum = {checksum} WHERE id = 2")
    assert [scores_and_calls(), scores_and_calls()] == [(scores, 1), (scores, 0)]


def test_a_damaged_recent_entry_does_not_reach_the_file():
    cache = CallCache()
    cache.put_quickly({b"first": [1.5], b"second": [2.5]}, "model")
    change("UPDATE calls SET result = '[1.6]' WHERE id = 1", f"{cache.path}-recent")
    assert cache.get([b"first", b"second"]) == {b"second": [2.5]}


def test_a_file_without_checksums_is_read_and_added_to():
    scores, _ = scores_and_calls()
    change("ALTER TABLE calls DROP COLUMN checksum")
    change("DELETE FROM calls WHERE id = 2")
    assert [scores_and_calls(), scores_and_calls()] == [(scores, 1), (scores, 0)]


@pytest.mark.parametrize(
    "damage",
    [lambda whole: whole[:5000], lambda whole: whole[::-1], lambda whole: whole.replace(b"result", b"resu\xff_")],
)
def test_a_damaged_file_is_named_with_a_fix_that_works(damage):
    scores, _ = scores_and_calls()
    content = damage(default_path().read_bytes())
    default_path().unlink()
    default_path().write_bytes(content)
    with pytest.raises(LlmconfError, match=r"calls\.sqlite is damaged.*llmconf cache clear"):
        scores_and_calls()
    run("cache clear")
    assert scores_and_calls() == (scores, 5)
