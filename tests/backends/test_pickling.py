"""Errors and backends cross to other processes, as under multiprocessing and joblib."""

import copy
import importlib
import multiprocessing
import pickle
import re
from pathlib import Path

import httpx2
import openai
import pytest

import llmconf
from llmconf.backends import CallLimitError, Chat, DryRun, Labels, Message, RequestError, Sample, ScriptedBackend, Usage
from llmconf.backends.cache import CallCache
from llmconf.backends.deadlines import DeadlineError
from llmconf.backends.openai.errors import Rejected
from llmconf.core.arrays import BadEntryError
from llmconf.data.bad_rows import BadRowsError, Fault
from llmconf.errors import LlmconfError, LlmconfWarning, OutOfReachWarning, UnreachableLevelError
from llmconf.text.templates import Template
from tests.servers.fake import FakeServer
from tests.support import Adder

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
KEY = "sk-from-the-environment"
ARGUMENTS = {
    CallLimitError: (3, True),
    DeadlineError: (),
    DryRun: (Usage(calls=2), "A guess."),
    RequestError: ("too long", Sample("a prompt", 0)),
    BadRowsError: ([Fault("rows.csv, line 2", "no answer"), Fault("rows.csv, line 3", "no question")],),
    BadEntryError: ("probs", 4, "is NaN"),
    UnreachableLevelError: ("out of reach", 0.3),
    OutOfReachWarning: ("out of reach", 0.3),
    Rejected: ("status 400", 400, "seed", "seed is unknown"),
}


def unpickled(value):
    return pickle.loads(pickle.dumps(value))


copiers = pytest.mark.parametrize("copied", [unpickled, copy.deepcopy])


def subclasses(base):
    return {base}.union(*map(subclasses, base.__subclasses__()))


def error_classes():
    package = Path(llmconf.__file__).parent
    for file in package.rglob("*.py"):
        if re.search(r"^class \w+\(.*(Error|Warning)", file.read_text(encoding="utf-8"), re.MULTILINE):
            importlib.import_module(".".join(file.relative_to(package.parent).with_suffix("").parts))
    return subclasses(LlmconfError) | subclasses(LlmconfWarning)


def asking(number):
    chat = Chat((Message("user", f"What is {100_000 + number} plus 7?\nA. {100_007 + number}\nB. 5"),))
    return [Labels(chat, ("A", "B"), (str(100_007 + number), "5"))]


def answers(models, number):
    return [model.answer(asking(number)) for model in models]


@pytest.mark.parametrize("copied", [unpickled, copy.deepcopy, copy.copy])
def test_every_error_keeps_its_message_and_attributes(copied):
    assert set(ARGUMENTS) < error_classes()
    for kind in error_classes():
        error = kind(*next((ARGUMENTS[base] for base in kind.__mro__ if base in ARGUMENTS), ["a cause"]))
        error.add_note("in row 3")
        again = copied(error)
        assert (type(again), str(again), again.args, vars(again)) == (kind, str(error), error.args, vars(error))


def test_a_pool_hands_back_the_call_limit():
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(CallLimitError, match="limit of 0"):
        pool.apply_async(answers, ([ScriptedBackend({}, max_calls=0)], 0)).get(timeout=120)


@pytest.fixture
def server():
    with FakeServer() as server:
        yield server


@pytest.fixture
def used(server, tmp_path):
    client = openai.OpenAI(base_url=server.url, api_key="given")
    models = [
        ScriptedBackend({"plus 7": {"5": 0.25}}),
        Adder(cache=tmp_path / "calls.sqlite"),
        llmconf.backend("openai:adder", base_url=server.url, cache=True),
        llmconf.backend(client, "adder"),
    ]
    answers(models, 0)
    return models


@copiers
def test_a_used_backend_answers_the_same_and_counts_for_itself(used, copied):
    for model in used:
        again = copied(model)
        calls = model.usage.calls
        assert (again.fingerprint, again.cache_scope) == (model.fingerprint, model.cache_scope)
        answer = again.answer(asking(1))
        assert (again.usage.calls, model.usage.calls) == (calls + 1, calls)
        assert answer == model.answer(asking(1))


def test_a_spawned_process_gives_the_same_answers(used):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(answers, (used, 1)).get(timeout=120) == answers(used, 1)


@pytest.mark.parametrize("named", ["by default", "by its variable", "by value", "by a client"])
def test_a_key_from_the_environment_is_read_again(server, monkeypatch, named):
    variable = "SERVER_KEY" if named in ("by its variable", "by value") else "OPENAI_API_KEY"
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    options = {"by its variable": {"api_key_env": variable}, "by value": {"api_key": KEY}}.get(named, {})
    model = llmconf.backend((openai.OpenAI(), "adder") if named == "by a client" else "openai:adder", **options)
    model.answer(asking(0))
    stored = pickle.dumps(model)
    assert KEY.encode() not in stored and server.url.encode() not in stored
    monkeypatch.setenv(variable, "sk-renewed")
    pickle.loads(stored).answer(asking(1))
    assert server.headers[-1]["authorization"] == "Bearer sk-renewed"

    monkeypatch.delenv("OPENAI_BASE_URL")
    without_a_server = pickle.loads(stored)  # an error here would hang a pool
    with pytest.raises(llmconf.InputError, match="OPENAI_BASE_URL"):
        assert without_a_server.cache_scope


def test_a_copy_sends_the_openai_key_only_where_the_environment_now_points(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    stored = pickle.dumps(llmconf.backend("openai:adder", base_url=server.url))
    monkeypatch.delenv("OPENAI_BASE_URL")
    pickle.loads(stored).answer(asking(0))
    assert KEY not in str(server.headers)


def test_a_client_keeps_its_settings(server):
    client = openai.OpenAI(base_url=server.url, api_key="given", project="ours", default_headers={"x-team": "a"})
    unpickled(unpickled(llmconf.backend(client, "adder"))).answer(asking(0))
    sent = server.headers[-1]
    assert (sent["authorization"], sent["openai-project"], sent["x-team"]) == ("Bearer given", "ours", "a")


def test_a_client_with_a_transport_is_copied_but_never_pickled_without_it(server):
    client = openai.OpenAI(base_url=server.url, api_key="given", http_client=httpx2.Client())
    model = llmconf.backend(client, "adder")
    assert copy.deepcopy(model).answer(asking(0)) == model.answer(asking(0))
    with pytest.raises(llmconf.InputError, match="cannot be pickled"):
        pickle.dumps(model)


@copiers
def test_a_cache_keeps_its_file_and_a_template_its_text(copied, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache = CallCache("calls.sqlite")
    cache.put({b"key": [1.5]}, "model")
    again = copied(cache)
    monkeypatch.chdir(tmp_path.parent)
    assert again.get([b"key"]) == {b"key": [1.5]}
    template = copied(Template("Review: {{ question }}\nSentiment:"))
    assert template.render({"question": "fine"}, "row 1", with_cue=True) == "Review: fine\nSentiment:"


def test_the_default_cache_is_that_of_the_machine_that_unpickles(tmp_path, monkeypatch):
    stored = pickle.dumps(CallCache())
    monkeypatch.setenv("LLMCONF_CACHE_DIR", str(tmp_path / "elsewhere"))
    assert pickle.loads(stored).path.parent == tmp_path / "elsewhere"
