import sqlite3

import pytest

import llmconf
from llmconf import BackendError, InputError, LlmconfError, MultipleChoice
from llmconf.backends.cache import CallCache, default_path
from tests.servers.fake import FakeServer, completion, said, token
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


@pytest.mark.parametrize("setting", [{"temperature": 0.5}, {"max_tokens": 9}, {"stop": ["."]}, {"seed": 1}])
def test_draws_under_other_settings_never_share_an_entry(setting):
    with FakeServer() as server:
        model = llmconf.backend("openai:adder", base_url=server.url, cache=True)
        for settings in ({}, setting, {}, setting):
            model.sample(["What is 1 plus 7?"], **settings)
    assert len(server.questions) == 2


def test_two_servers_with_one_model_name_never_share_an_entry():
    def saying(word):
        return FakeServer(lambda body: completion(said(word)))

    with saying("one") as first, saying("two") as second:
        models = [llmconf.backend("openai:adder", base_url=each.url, cache=True) for each in (first, second)]
        assert [model.sample(["What is 1 plus 7?"])[0][0].text for model in models] == ["one", "two"]
        assert models[0].fingerprint == models[1].fingerprint
        assert len(first.bodies) == len(second.bodies)  # each was probed


def test_a_judge_that_is_not_the_calibrated_one_is_refused(tmp_path):
    def judging(revision):
        verdict = said("A", [token("A", 0.9, [("A", 0.9), ("B", 0.1)])])
        return FakeServer(lambda body: completion(verdict, model=revision))

    def judge_at(server):
        return llmconf.backend("openai:judge", base_url=server.url)

    rows = [{"question": f"Question {at}?", "answer": "yes", "samples": ["yes", "yes"]} for at in range(30)]
    with judging("january") as same, judging("february") as newer:
        llmconf.Sampling(judge=judge_at(same)).calibrate(rows[:25], 0.3).save(tmp_path / "sets.json")
        assert llmconf.load(tmp_path / "sets.json", judge=judge_at(same)).evaluate(rows[25:]).coverage == 1
        with pytest.raises(llmconf.FingerprintError, match="'february', not 'january'"):
            llmconf.load(tmp_path / "sets.json", judge=judge_at(newer)).evaluate(rows[25:])


def test_recent_results_reach_the_file_and_a_damaged_store_of_them_loses_no_other(tmp_path):
    path, recent = tmp_path / "calls.sqlite", tmp_path / "calls.sqlite-recent"
    CallCache(path).put_quickly({b"first": 1}, "m")  # as by a process that is then killed
    assert CallCache(path).get([b"first"]) == {b"first": 1} and recent.stat().st_mode & 0o777 == 0o600
    CallCache(path).put_quickly({b"second": 2}, "m")
    recent.write_text("damaged " * 1000)
    assert CallCache(path).get([b"first", b"second"]) == {b"first": 1}
    CallCache(path).put_quickly({b"third": 3}, "m")
    CallCache(path).clear()
    assert CallCache(path).get([b"first", b"third"]) == {}
