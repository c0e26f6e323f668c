"""A calibration and a cache belong to one version of one function."""

import importlib
import json
import os
import subprocess
import sys

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import llmconf
from llmconf import Escalation, FingerprintError, InputError, LlmconfWarning, Pipeline, Sampling
from llmconf.backends.code_digests import code_digests
from tests.pipelines.support import questions
from tests.support import run, write_lines

APP = """
import time, uuid

print("Starting.")
STARTED, RUN_ID = time.time(), uuid.uuid4().hex
PROMPT = "is {}"
API_KEY = "first key"
calls = []

class Reader:
    def __init__(self, skip):
        self.skip = skip

    def read(self, text):
        return text[self.skip : -1]

reader = Reader(7)

def shout(text):
    return text.lower()

def answer(row, tags={"a", "b", "c"}):
    calls.append((API_KEY, STARTED, RUN_ID))
    print("Asked.")
    return shout(PROMPT.format(reader.read(row["question"])))

def unused():
    return 1
"""


def app(old="", new=""):
    assert old in APP
    namespace = {"__name__": "app"}
    exec(APP.replace(old, new), namespace)
    return namespace


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, whose modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name in ("my_app", "my_prompts"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "edit",
    [('"is {}"', '"was {}"'), ("text.lower()", "text.upper()"), ("Reader(7)", "Reader(6)"), (": -1]", ":]")],
    ids=["prompt", "helper", "setting", "method"],
)
@pytest.mark.parametrize("version", [None, "v1"])
def test_an_edit_brings_back_no_old_reply_and_never_loads_in_silence(edit, version, tmp_path):
    rows, path = questions(20), tmp_path / "sets.json"
    Sampling(Pipeline(app()["answer"], version), max_samples=1).calibrate(rows).save(path)
    edited = Pipeline(app(*edit)["answer"], version)
    assert Sampling(edited, max_samples=1).score(rows)[0]["samples"] != ["is 0"]
    with pytest.warns(LlmconfWarning, match="has changed") if version else pytest.raises(FingerprintError):
        llmconf.load(path, edited)


@pytest.mark.parametrize(
    "edit",
    [("def answer", "\n\n# A comment.\ndef answer"), ("return 1", "return 2"), ("first key", "second key")],
    ids=["comment", "unused", "secret"],
)
def test_what_changes_no_answer_is_no_edit(edit):
    edited = app(*edit)["answer"]
    edited({"question": "Number 1?"})
    assert code_digests(edited) == code_digests(app()["answer"])


def test_a_refitted_estimator_is_an_edit_and_using_it_is_none():
    def classifier(labels):
        fitted = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["red apple", "green pear"], labels)
        return lambda row: fitted.predict([row["question"]])[0]

    used = classifier(["a", "b"])
    used({"question": "apple"})
    assert code_digests(used) == code_digests(classifier(["a", "b"])) != code_digests(classifier(["b", "a"]))


def test_a_large_corpus_hides_no_setting():
    def search(settings):
        corpus = list(range(50_000))
        return lambda row: (corpus, settings)

    assert code_digests(search({"k": 1})) != code_digests(search({"k": 2}))


def test_a_cascade_refuses_pipelines_that_it_cannot_tell_apart():
    def asking(client):
        return Pipeline(lambda row: client)

    with pytest.raises(InputError, match="a version of its own"):
        Escalation([asking(object()), asking(object())], costs=[1, 2]).calibrate(questions(50))


def test_another_version_or_function_is_refused(tmp_path):
    rows, path = questions(20), tmp_path / "sets.json"
    Sampling(Pipeline(app()["answer"], "v1"), max_samples=1).calibrate(rows).save(path)
    next_version = Pipeline(app()["answer"], "v2")
    Sampling(next_version, max_samples=1).score(rows)
    assert next_version.usage.calls == 20
    with pytest.raises(FingerprintError, match="'v2', and the calibration is for 'v1'"):
        llmconf.load(path, next_version)
    with pytest.raises(FingerprintError, match="answer has none"):
        llmconf.load(path, Pipeline(app()["answer"]))
    with pytest.raises(FingerprintError, match="for the pipeline answer, and this is shout"):
        llmconf.load(path, Pipeline(app()["shout"], "v1"))


def test_a_module_that_is_imported_inside_the_function_counts_without_being_run(folder):
    def answer(row):
        from my_prompts import PROMPT

        return PROMPT

    sys.path.insert(0, str(folder))
    digests = []
    for text in ("PROMPT = 'a'", "PROMPT = 'a'  # a comment", "PROMPT = 'b'"):
        (folder / "my_prompts.py").write_text(text)
        importlib.invalidate_caches()
        digests.append(code_digests(answer))
    assert digests[0] == digests[1] != digests[2] and "my_prompts" not in sys.modules


def test_the_hash_is_the_same_in_another_process_where_the_code_is_installed(folder):
    (folder / "site-packages").mkdir()
    (folder / "site-packages/my_app.py").write_text(APP)
    (folder / "my_app.py").write_text(APP)
    program = "import my_app, llmconf; print(llmconf.Pipeline(my_app.answer).fingerprint['code'])"
    environment = os.environ | {"PYTHONHASHSEED": "5", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd="site-packages", env=environment, text=True)
    assert printed.split()[-1] == llmconf.backend("py:my_app:answer").fingerprint["code"]


def test_from_the_command_line(folder):
    (folder / "my_app.py").write_text(APP)
    write_lines(folder / "rows.jsonl", questions(30))
    write_lines(folder / "new.jsonl", [{"question": "Number 77?"}])
    calibrate = "calibrate sampling rows.jsonl --model py:my_app:answer --max-samples 2 -o sets.json"
    assert "60 model calls" in run(f"{calibrate} --dry-run").output
    run(f"{calibrate} --max-calls 25", exit_code=3)
    assert "35 model calls" in run(f"{calibrate} --concurrency 2").stderr
    assert "my_app" not in (folder / "sets.json").read_text()
    assert "--model py:MODULE:FUNCTION" in run("predict sets.json new.jsonl", exit_code=1).stderr
    assert json.loads(run("predict sets.json new.jsonl --model py:my_app.py:answer").stdout)["draws"] == 2
    for spec, message in [
        ("py:my_app", "py:MODULE:FUNCTION"),
        ("py:my_ap:answer", "could not be imported"),
        ("py:my_app:anwser", "It defines: Reader, reader, shout, answer, unused"),
        ("py:my_app:PROMPT", "is a str"),
        ("py:my_app:answer --dtype float32", "this is a pipeline"),
    ]:
        assert message in run(f"predict sets.json new.jsonl --model {spec}", exit_code=1).stderr


@pytest.mark.parametrize("name", ["py:my_app:answer", "pipeline:my_app:answer"])
def test_loading_imports_nothing_whatever_the_file_names(folder, name):
    (folder / "my_app.py").write_text(APP)
    sys.path.insert(0, str(folder))
    records = Sampling(Pipeline(app()["answer"]), max_samples=1).score(questions(20))
    for record in records:
        record["fingerprint"] = record["fingerprint"] | {"model": name, "template": "{{ question }}"}
    Sampling().calibrate(records).save("sets.json")
    with pytest.raises(InputError, match="again"):
        llmconf.load("sets.json").predict("Number 1?")
    assert "my_app" not in sys.modules
