import json
import socket
import threading
import time
import traceback
from email.utils import formatdate

import pytest
import tenacity

import llmconf
from llmconf import BackendError, FingerprintError, InputError, LlmconfWarning, MultipleChoice, Router
from llmconf.backends.cache import default_path
from llmconf.backends.openai import connection
from tests.server.serving import until
from tests.servers.fake import CUT, FakeServer, Raw, answer, completion, error, failing, prompt_of, said
from tests.support import sums

KEY = "sk-not-a-real-key-0123456789"


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(connection, "_BACKOFF", tenacity.wait_fixed(0.005))


def task(server, scoring=None, **options):
    return MultipleChoice("openai:adder", base_url=server.url, scoring=scoring, **options)


def on_questions(reply, containing="plus 7"):
    return lambda body: containing in prompt_of(body) and reply


def logits(records):
    return [record["logits"] for record in records]


@pytest.mark.parametrize("scoring", ["logprobs", "votes"])
def test_a_fifth_of_the_requests_failing_changes_no_score(scoring):
    with FakeServer(failing(0.2)) as flaky, FakeServer() as clean:
        expected = task(clean, scoring).score(sums(100))
        # On a busy machine sound calls time out too, so the retries must not run out.
        found = task(flaky, scoring, timeout=0.3, retries=100).score(sums(100))
    assert found == expected and len(flaky.bodies) > 1.15 * len(clean.bodies)


@pytest.mark.parametrize(
    "fault",
    [
        error(500),
        CUT,
        Raw("<html>Bad gateway</html>"),
        Raw('{"choi'),
        Raw({"error": {"message": "busy"}}),
        Raw({"choices": []}),
    ],
)
def test_there_is_one_layer_of_retries_and_then_the_run_stops(fault):
    with FakeServer(on_questions(fault)) as server, pytest.raises(BackendError, match=r"failed 3 time.*resume"):
        task(server, retries=2).score(sums(1))
    assert len(server.questions) == 3


@pytest.mark.parametrize("header", ["retry-after-ms", "retry-after", "date"])
def test_retry_after_holds_back_every_call(header):
    faults = {
        "retry-after-ms": lambda: {"retry-after-ms": "500", "retry-after": "100"},
        "retry-after": lambda: {"retry-after": "0.5"},
        "date": lambda: {"retry-after": formatdate(time.time() + 1.5, usegmt=True)},
    }
    with FakeServer() as server:
        model = llmconf.backend("openai:adder", base_url=server.url, concurrency=2)
        server.behaviour = lambda body: body is (server.questions or [0])[0] and error(429, headers=faults[header]())
        # The other call under way ends only once the client has read the refusal.
        server.hold = lambda body: body in server.questions[1:] and until(lambda: model.usage.retries)
        MultipleChoice(model).score(sums(8))
    first, _, *later = server.times[-9:]
    assert len(server.questions) == 9 and all(0.5 <= sent - first < 90 for sent in later)


def test_a_very_long_retry_after_stops_the_run():
    fault = error(429, headers={"retry-after": "7200"})
    with FakeServer(on_questions(fault)) as server, pytest.raises(BackendError, match="pause of 7,200 s"):
        task(server).score(sums(1))


def test_concurrency_is_bounded_and_backs_off():
    with FakeServer(latency=0.06) as server:
        together = threading.Barrier(5, timeout=60)
        server.hold = lambda body: "plus 7" in prompt_of(body) and together.wait()
        task(server, concurrency=5).score(sums(40))
        assert server.most_active == 5
        server.hold = None
        server.behaviour, server.latency = lambda body: server.active > 4 and error(429), 0.02
        task(server, concurrency=32, retries=30).score(sums(150, 40))
    assert len(server.questions) - 190 < 150  # at 32 throughout, seven calls in eight would be refused


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (error(401, f"Incorrect API key provided: {KEY}"), "refused the API key"),
        (error(429, "You exceeded your quota", code="insufficient_quota"), "quota or credit is used up"),
        (Raw({"error": {"code": 402, "message": "No credits"}}), "quota or credit is used up"),
        (error(404, "The model does not exist", code="model_not_found"), "Check the model's name"),
        (error(400, "adder is not a valid model ID"), "not a valid model"),
    ],
)
def test_what_no_retry_can_mend_stops_at_once_and_shows_no_key(fault, message):
    with FakeServer(lambda body: fault) as server, pytest.raises(BackendError, match=message) as raised:
        task(server, api_key=KEY).score(sums(50))
    assert len(server.bodies) == 1 and KEY not in "".join(traceback.format_exception(raised.value))


def test_nobody_listening_is_told_soon():
    with socket.socket() as deaf, pytest.raises(BackendError, match="failed 3 time"):
        deaf.bind(("127.0.0.1", 0))  # so that no other server gets the port
        MultipleChoice("openai:adder", base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1").score(sums(1))


def test_calls_under_way_are_kept_when_another_fails_for_good():
    with FakeServer(on_questions(error(401), "100020 plus")) as server:
        later = [row["question"] for row in sums(39, 21)]
        server.hold = lambda body: any(question in prompt_of(body) for question in later) and time.sleep(0.5)
        with pytest.raises(BackendError):
            task(server).score(sums(60))
        assert len(server.questions) < 50
        server.behaviour = server.hold = None
        task(server).score(sums(60))
        assert len(server.questions) == 61
        calls = len(server.bodies)
        task(server).score(sums(60))
    assert len(server.bodies) == calls


GARBLED = error(500, "Failed to parse input at pos 22: flagged for its context length \ufffd")


def test_a_reply_that_the_server_cannot_parse_is_drawn_again_with_another_seed():
    first_seeds = {}

    def garbles_the_first_seed(body):
        return "seed" in body and first_seeds.setdefault(prompt_of(body), body["seed"]) == body["seed"] and GARBLED

    with FakeServer(garbles_the_first_seed) as garbling, FakeServer() as clean:
        found, expected = (task(server).score(sums(5)) for server in (garbling, clean))
    assert found == expected and len(garbling.questions) == 2 * len(clean.questions)


ITEM_FAILURES = [
    ("logprobs", GARBLED, "unreadable"),
    ("votes", error(500, "The model produced output that does not match the expected peg-native format"), "unreadable"),
    ("logprobs", completion(said(None, refusal="No.")), "refusal"),
    ("logprobs", completion({"finish_reason": "content_filter"}), "filtered"),
    ("logprobs", error(400, "The prompt was filtered", code="content_filter"), "filtered"),
    ("logprobs", completion(said("B")), "no_logprobs"),
    ("votes", completion(said("<think>Let me see") | {"finish_reason": "length"}), "truncated"),
    ("votes", completion(said("It depends.")), "unreadable"),
    ("verbalised", completion(said('{"A": 0.1, "B') | {"finish_reason": "length"}), "truncated"),
]


@pytest.mark.parametrize(("scoring", "reply", "reason"), ITEM_FAILURES)
def test_a_failed_item_gets_the_full_set_and_is_counted_alike_everywhere(scoring, reply, reason):
    told = pytest.warns(LlmconfWarning, match=rf"failed on 3 of 30 rows \(3 {reason}\)")
    with FakeServer(on_questions(reply, "5 plus 7")) as server:
        with told:
            records = task(server, scoring).score(sums(30))
        with told:
            qa = task(server, scoring).calibrate(sums(30))
        with told:
            assert MultipleChoice().calibrate(records).to_dict() == qa.to_dict()
        with told:
            assert qa.evaluate(sums(30, 100)).failed == 3
        (row,) = sums(1, 205)
        decision = Router(qa, lambda decision: "asked").route(row["question"], row["choices"])
    assert (len(records), records[5]["failures"], qa.provenance.failed_rows) == (30, {"letter": reason}, {reason: 3})
    assert (decision.reason, decision.candidates, decision.prediction.probs) == (reason, row["choices"], None)


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
def test_failures_are_not_cached_and_all_failing_is_an_error():
    with FakeServer(on_questions(completion(said("B")))) as server:
        with pytest.raises(BackendError, match="every calibration row, mostly as no_logprobs"):
            task(server).calibrate(sums(20))
        server.behaviour = None
        assert task(server).calibrate(sums(20)).n == 20


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "too long", type="exceed_context_size_error"),
        error(400, "too long", code="context_length_exceeded"),
        completion(said("B"), system_fingerprint="fp_ollama", usage={"prompt_tokens": 4096}),
        completion(said("B"), system_fingerprint="fp_ollama", usage={"prompt_tokens": 9}),
    ],
)
def test_a_prompt_beyond_the_context_names_its_row(reply):
    with FakeServer(on_questions(reply, "100002 plus")) as server, pytest.raises(InputError, match=r"row 3: .*context"):
        task(server).score(sums(5))


def test_another_model_behind_the_same_name_is_refused_and_never_mixed(tmp_path):
    with FakeServer() as server:
        task(server).calibrate(sums(20)).save(tmp_path / "qa.json")
        server.behaviour = lambda body: answer(body) | {"model": "adder-2028"}
        with pytest.raises(FingerprintError, match="'revision' is 'adder-2028'"):
            task(server).score(sums(21))
        before = len(server.questions)
        assert task(server).score(sums(21))[0]["fingerprint"]["revision"] == "adder-2028"
        assert len(server.questions) == before + 21
        with pytest.raises(FingerprintError, match="Calibrate again"):
            llmconf.load(tmp_path / "qa.json", base_url=server.url).predict("Why?", ["x", "y"])


def test_a_router_escalates_when_the_server_is_down():
    with FakeServer() as server:
        qa = task(server, retries=1).calibrate(sums(20))
        server.behaviour = lambda body: error(503)
        assert Router(qa, lambda decision: "ticket").route("Why?", ["x", "y"]).reason == "backend_error"


class TestKeys:
    @pytest.fixture(autouse=True)
    def secrets(self, monkeypatch):
        for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"OPENAI_{name}", KEY)
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Token: {KEY}")
        monkeypatch.setenv("OTHER_KEY", "other-key\n")

    def test_another_host_gets_only_the_key_named_for_it(self, monkeypatch):
        with FakeServer() as own, FakeServer() as other:
            monkeypatch.setenv("OPENAI_BASE_URL", own.url)
            MultipleChoice("openai:adder").score(sums(1))
            task(other).score(sums(1))
            assert "authorization" not in other.headers[-1]
            task(other, api_key_env="OTHER_KEY").score(sums(2))
        assert own.headers[-1]["authorization"] == f"Bearer {KEY}"
        assert other.headers[-1]["authorization"] == "Bearer other-key" and KEY not in json.dumps(other.headers)

    def test_a_redirect_is_not_followed(self):
        with FakeServer() as target, FakeServer() as server:
            server.behaviour = lambda body: Raw("", 307, {"location": f"{target.url}/chat/completions"})
            with pytest.raises(BackendError, match="307"):
                task(server, api_key=KEY).score(sums(1))
        assert not target.bodies

    def test_no_key_or_address_is_stored_or_logged(self, tmp_path, caplog):
        caplog.set_level("DEBUG")
        with FakeServer() as server:
            task(server, api_key=KEY).score(sums(20), tmp_path / "scores.jsonl")
            task(server, api_key=KEY).calibrate(sums(20)).save(tmp_path / "qa.json")
        stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        assert default_path().exists() and KEY.encode() not in stored and b"127.0.0.1" not in stored
        assert KEY not in caplog.text

    def test_a_key_passed_as_a_variables_name_is_not_repeated(self):
        with pytest.raises(InputError, match="is not set") as raised:
            llmconf.backend("openai:adder", base_url="http://127.0.0.1:1/v1", api_key_env=KEY)
        assert KEY not in str(raised.value)

    def test_a_custom_calibration_calls_nothing_until_its_endpoint_is_named(self, tmp_path, monkeypatch):
        path, (row,) = tmp_path / "qa.json", sums(1, 99)
        with FakeServer() as server, FakeServer() as other:
            task(server).calibrate(sums(20)).save(path)
            with pytest.raises(FingerprintError, match="--base-url"):
                llmconf.load(path, "openai:adder")  # refused as it is opened, before any request is built
            monkeypatch.setenv("OPENAI_BASE_URL", other.url)
            with pytest.raises(FingerprintError, match="--base-url"):
                llmconf.load(path).predict(**row)
            assert not other.bodies
            calls = len(server.bodies)
            moved = llmconf.load(path, "openai:adder").predict(**row)
            assert llmconf.load(path, base_url=server.url).predict(**row) == moved
            assert (len(server.bodies), len(other.bodies)) == (calls + 1, 1)
