"""An embeddings endpoint's faults and habits, on a scripted server."""

import numpy as np
import pytest

import llmconf
from llmconf import BackendError, FingerprintError, InputError, LlmconfWarning, MultipleChoice
from llmconf.backends import CallLimitError, DryRun, Failure
from tests.embedded import TOPICS, messages, topic_task, vector_of
from tests.servers import fake
from tests.support import run, write_lines

SPEC = "embed:openai:topics"
ROWS = messages(np.random.default_rng(0), 70)


def usual(body, model="topics-1", turned=0):
    """Vectors of any length and in any order, as the API allows."""
    texts = [text if any(topic in text for topic in TOPICS) else "fees" for text in body["input"]]
    data = [{"index": at, "embedding": np.roll(3 * vector_of(text), turned).tolist()} for at, text in enumerate(texts)]
    return {"model": model, "data": data[::-1], "usage": {"prompt_tokens": len(data)}}


@pytest.fixture
def server(monkeypatch):
    """Its `embeds` takes the body of a request, and gives the reply."""
    with fake.FakeServer(echoes=True) as serving:
        serving.embeds = usual
        monkeypatch.setattr(fake, "echo", lambda body: serving.embeds(body))
        yield serving


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.jsonl", ROWS)
    (tmp_path / "topics.txt").write_text("\n".join(TOPICS))
    return tmp_path


def task_at(server, **options):
    return MultipleChoice(SPEC, choices=TOPICS, base_url=server.url, **options)


def test_it_gives_the_sets_of_the_same_model_here_in_few_calls_and_from_the_cache_after(server, tmp_path):
    calibrated = task_at(server, api_key="secret-key", extra_body={"dimensions": 12}).calibrate(ROWS)
    assert sorted(len(body["input"]) for body in server.bodies) == [1, 12, 32, 32]
    assert all(body["dimensions"] == 12 for body in server.bodies)
    task_at(server, extra_body={"dimensions": 12}).calibrate(ROWS)
    assert len(server.bodies) == 5, "only the check of the model is not cached"

    calibrated.save(tmp_path / "sets.json")
    assert not any(part in (tmp_path / "sets.json").read_text() for part in ("secret-key", "127.0.0.1"))
    loaded = llmconf.load(tmp_path / "sets.json", base_url=server.url)
    new = messages(np.random.default_rng(1), 50)
    assert [each.set for each in loaded.predict_many(new)] == [
        each.set for each in topic_task().calibrate(ROWS).predict_many(new)
    ]
    assert server.bodies[-1]["dimensions"] == 12


def test_another_model_behind_the_same_name_is_refused_and_shares_no_cached_vector(server, tmp_path):
    before = task_at(server).calibrate(ROWS)
    before.save(tmp_path / "sets.json")
    server.embeds = lambda body: usual(body, turned=1)
    with pytest.raises(FingerprintError, match="signature"):
        llmconf.load(tmp_path / "sets.json", base_url=server.url).predict("fees 1")
    server.bodies.clear()
    task_at(server).calibrate(ROWS)
    assert sum(len(body["input"]) for body in server.bodies) == 1 + len(ROWS) + len(TOPICS)
    server.embeds = lambda body: usual(body, model="topics-2")
    with pytest.raises(FingerprintError, match="another model"):
        before.predict("fees 1")


def test_one_refused_text_costs_no_other_and_a_long_one_is_cut(server):
    def picky(body):
        if any("blocked" in text for text in body["input"]):
            return fake.error(400, code="content_filter")
        if any(len(text) > 300 for text in body["input"]):
            return fake.error(400, "This model's maximum context length is 75 tokens.")
        return usual(body)

    server.embeds = picky
    short, blocked, long = llmconf.backend(SPEC, base_url=server.url).embed(
        ["fees 1", "blocked", "fees 1" + " x" * 900]
    )
    assert blocked == Failure("filtered") and np.array_equal(short, long) and np.linalg.norm(short) == pytest.approx(1)
    with pytest.warns(LlmconfWarning, match="1 of 71 rows"):
        assert task_at(server).calibrate([*ROWS, {"question": "blocked", "answer": "fees"}]).n == 70


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda body: usual(body) | {"data": usual(body)["data"][:1]}, "1 vectors for"),
        (lambda body: fake.error(404, "no such model"), "no such model"),
        (lambda body: fake.error(401, "bad key"), "key"),
        (lambda body: fake.Raw("<html>"), "127.0.0.1"),
    ],
)
def test_a_fault_of_the_server_stops_the_run(server, reply, message):
    server.embeds = reply
    with pytest.raises(BackendError, match=message):
        task_at(server, retries=0).calibrate(ROWS)


def test_a_dry_run_makes_no_call_and_a_limit_is_kept(server):
    with pytest.raises(DryRun) as dry_run:
        task_at(server, dry_run=True).calibrate(ROWS)
    assert dry_run.value.estimate.calls == 4 and not server.bodies
    with pytest.raises(CallLimitError):
        task_at(server, max_calls=2).calibrate(ROWS)
    assert len(server.bodies) == 2
    assert task_at(server, max_calls=3).calibrate(ROWS).n == 70, "it goes on from there"


def test_settings_that_change_no_vector_are_sent_and_stay_out_of_the_calibration_and_the_cache(server, tmp_path):
    task_at(server, extra_body={"dimensions": 12, "user": "ada"}).calibrate(ROWS).save(tmp_path / "sets.json")
    assert "ada" not in (tmp_path / "sets.json").read_text()
    assert all(body["user"] == "ada" for body in server.bodies)
    calls = len(server.bodies)
    task_at(server, extra_body={"dimensions": 12, "user": "bo"}).calibrate(ROWS)
    assert len(server.bodies) == calls + 1, "only the check of the model is not cached"
    llmconf.load(tmp_path / "sets.json", base_url=server.url, extra_body={"user": "cy"}).predict("fees 3")
    assert (server.bodies[-1]["user"], server.bodies[-1]["dimensions"]) == ("cy", 12)
    with pytest.raises(FingerprintError, match="extra_body"):
        llmconf.load(tmp_path / "sets.json", base_url=server.url, extra_body={"dimensions": 8}).predict("fees 3")


def test_the_request_cannot_be_changed_through_extra_body(server):
    with pytest.raises(InputError, match="'input'"):
        task_at(server, extra_body={"input": "x"}).calibrate(ROWS)


def test_from_the_command_line(server, folder):
    write_lines(folder / "traffic.jsonl", [{"question": f"fees {number}"} for number in range(1, 9)])
    model = f"--model {SPEC} --base-url {server.url}"
    made = run(f"calibrate choice rows.jsonl --choices topics.txt --unlabelled traffic.jsonl {model} -o sets.json")
    assert "full conformal" in made.output.lower()
    assert run(f"predict sets.json traffic.jsonl --base-url {server.url}").stdout.count('"set"') == 8
    assert "--base-url" in run("predict sets.json traffic.jsonl", exit_code=1).output


def test_beside_a_language_model_from_the_command_line(server, folder):
    models = f"--model openai:adder --base-url {server.url} --embedder {SPEC} --embedder-base-url {server.url}"
    run(f"calibrate choice rows.jsonl --choices topics.txt {models} --shortlist 3 --nearest 1 -o both.json")
    assert "Similar texts" in fake.prompt_of(server.bodies[-1])
    predict = f"predict both.json rows.jsonl --base-url {server.url}"
    assert run(f"{predict} --embedder-base-url {server.url}").stdout.count('"set"') == len(ROWS)
    assert "--embedder-base-url" in run(predict, exit_code=1).output


def test_as_the_first_tier_of_a_cascade_from_the_command_line(server, folder):
    write_lines(folder / "more.jsonl", messages(np.random.default_rng(2), 150))
    models = f"--model {SPEC} --base-url {server.url} --then openai:adder --then-base-url {server.url} --costs 1,100"
    settings = "--choices topics.txt --system Hello --unlabelled rows.jsonl --alpha 0.4"
    run(f"calibrate escalation more.jsonl {models} {settings} -o cascade.json")
    predicted = run(f"predict cascade.json rows.jsonl --base-url {server.url} --then-base-url {server.url}")
    assert predicted.stdout.count('"tier": 0') > len(ROWS) / 2
