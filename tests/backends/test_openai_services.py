"""Where services depart from OpenAI's chat API, as their own docs and sources have it."""

import html
import json
import math
import re
import traceback
from urllib.parse import quote

import numpy as np
import openai
import pytest
import tenacity
from hypothesis import given, settings
from hypothesis import strategies as st

import llmconf
from llmconf import BackendError, FingerprintError, InputError, MultipleChoice
from llmconf.backends import CallLimitError, Chat, Failure, Labels, Message, Sample
from llmconf.backends.cache import CallCache
from llmconf.backends.openai import connection
from llmconf.backends.openai.endpoint import Endpoint
from llmconf.backends.openai.redaction import redacted
from llmconf.storage.documents import digest
from tests.servers.fake import FakeServer, Raw, answer, completion, error, prompt_of, said, token
from tests.support import sums

pytestmark = pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
ASKED = Labels(Chat((Message("user", "?"),)), ("A", "B"), ("yes", "no"))


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(connection, "_BACKOFF", tenacity.wait_fixed(0.001))


def api(server, **options):
    return llmconf.backend("openai:adder", base_url=server.url, **options)


def asked(server):
    return [body for body in server.bodies if prompt_of(body) == "?"]


def draw_from(reply, **sampling):
    with FakeServer(lambda body: prompt_of(body) == "?" and reply) as server:
        ((drawn,),) = api(server).sample(["?"], **sampling)
    return drawn, len(asked(server))


def proxied(**headers):
    return lambda body: Raw(answer(body), headers={f"x-litellm-model-{name}": v for name, v in headers.items()})


class TestProxies:
    @pytest.mark.parametrize("header", ["name", "id"])
    def test_a_swapped_model_is_refused_and_never_mixed(self, header, tmp_path):
        with FakeServer(proxied(**{header: "first"})) as server:
            MultipleChoice(api(server)).calibrate(sums(12), 0.3).save(tmp_path / "qa.json")
            server.behaviour = proxied(**{header: "second"})
            with pytest.raises(FingerprintError, match=r"'deployment' is .*Run again"):
                MultipleChoice(api(server)).score(sums(13))
            model = api(server)
            MultipleChoice(model).score(sums(13))
            assert model.usage.cached == 0
            with pytest.raises(FingerprintError, match="Calibrate again"):
                llmconf.load(tmp_path / "qa.json", base_url=server.url).predict("Why?", ["x", "y"])
            with pytest.raises(FingerprintError, match="'deployment'"):
                llmconf.load(tmp_path / "qa.json", model)

    def test_copies_of_one_model_share_the_load(self):
        with FakeServer(lambda body: proxied(name="one", id=str(body["seed"]))(body)) as server:
            assert MultipleChoice(api(server)).score(sums(4))[0]["fingerprint"]["deployment"] == "one"


class TestWhatTheFirstReleaseStored:
    """Its dialects lack the newer fields, and have all of `extra_body`."""

    BODY = {"service_tier": "flex"}  # noqa: RUF012
    PROBED = {  # noqa: RUF012
        "revision": "adder-2027",
        "dialect": {
            "limit": "max_tokens",
            "parameters": ["temperature", "seed", "stop"],
            "always": {"top_p": 1, "top_k": 0, "service_tier": "flex"},
            "top_logprobs": 20,
            "reasons": False,
        },
    }

    def test_a_cache_still_answers_without_a_call(self):
        with FakeServer() as server:
            scope = digest([server.url, "adder", self.PROBED]).hex()
            finding = digest([server.url, "adder", self.BODY, "probe", "dialect"])
            CallCache().put({finding: self.PROBED, digest([scope, ASKED[:-1]]): [-1.0, -2.0]}, "openai:adder")
            assert api(server, extra_body=self.BODY, cache=True).answer([ASKED]) == [[-1.0, -2.0]]
        assert not server.bodies

    @pytest.mark.parametrize("built", [False, True])
    def test_a_calibration_is_asked_as_it_was(self, built, tmp_path):
        with FakeServer(proxied(name="unknown then")) as server:
            fingerprint = {"model": "openai:adder", "endpoint": "custom", **self.PROBED}
            old = llmconf.backends.specs.reopen(fingerprint, base_url=server.url)
            MultipleChoice(old).calibrate(sums(12), 0.3).save(tmp_path / "qa.json")
            path = tmp_path / "qa.json"
            qa = llmconf.load(path, api(server)) if built else llmconf.load(path, base_url=server.url)
            # Its threshold was set without the rows that needed thoughts, so those still get the full set.
            server.behaviour = lambda body: completion(said("") | {"finish_reason": "length"})
            assert len(qa.predict(**sums(1, 99)[0]).set) == 4
        assert len(server.questions) == 13 and server.bodies[-1]["service_tier"] == "flex"
        assert "repetition_penalty" not in server.bodies[-1]


def test_settings_that_change_no_score_are_sent_but_stay_out_of_fingerprint_and_cache(tmp_path):
    with FakeServer() as server:
        flex = api(server, extra_body={"service_tier": "flex", "store": False, "metadata": {"run": "secret"}})
        MultipleChoice(flex).calibrate(sums(12), 0.3).save(tmp_path / "qa.json")
        assert all(body["store"] is False for body in server.bodies if "messages" in body)
        calls = len(server.bodies)
        MultipleChoice(api(server, extra_body={"user": "ann"})).calibrate(sums(12), 0.3)
        assert len(server.bodies) == calls and "secret" not in (tmp_path / "qa.json").read_text()
        fast = {"service_tier": "priority"}
        llmconf.load(tmp_path / "qa.json", base_url=server.url, extra_body=fast).predict("Why?", ["x", "y"])
        with pytest.raises(FingerprintError):
            llmconf.load(tmp_path / "qa.json", "openai:adder", base_url=server.url, extra_body={"presence_penalty": 1})
    assert server.bodies[-1]["service_tier"] == "priority"


def test_sglang_draws_from_the_whole_distribution():
    refusal = Raw({"object": "error", "message": "top_k must be -1 (disable) or at least 1, got 0.", "code": 400}, 400)
    with FakeServer(lambda body: body.get("top_k") == 0 and refusal) as server:
        api(server).sample(["?"])
    assert {"top_k": -1, "min_p": 0, "top_p": 1, "repetition_penalty": 1}.items() <= asked(server)[0].items()


def test_a_stop_string_of_white_space_is_applied_here_where_the_server_refuses_it():
    def anthropic(body):
        if not all(map(str.strip, body.get("stop", ()))):
            return error(400, "stop_sequences: each stop sequence must contain non-whitespace")
        return completion(said("Lima\nNext"))

    with FakeServer(anthropic) as server:
        assert api(server).sample(["?"], stop=["\n"])[0][0].text == "Lima"


def test_a_temperature_is_taken_once_the_model_does_not_reason():
    def newer(body):
        refused = [name for name in ("temperature", "logprobs") if name in body and "reasoning_effort" not in body]
        return refused and error(400, "Unsupported with this effort", param=refused[0])

    with FakeServer(newer) as server:
        api(server).sample(["?"], temperature=0.5)
    assert {"temperature": 0.5, "reasoning_effort": "none"}.items() <= asked(server)[0].items()


@pytest.mark.parametrize(("required", "strict"), [(["total"], True), ([], False)])
def test_a_schema_is_strict_only_if_it_requires_every_field(required, strict):
    schema = {"type": "object", "properties": {"total": {}}, "required": required, "additionalProperties": False}
    with FakeServer() as server:
        api(server).answer([Sample("?", 0, schema=json.dumps(schema))])
    assert asked(server)[0]["response_format"]["json_schema"]["strict"] is strict


def test_openrouter_pins_a_provider_that_gives_log_probabilities_and_never_compresses(monkeypatch):
    def routed(body):
        provider = body["provider"].get("only", ["Exact" if "logprobs" in body else "Cheap"])[0]
        refused = provider == "Cheap" and "logprobs" in body
        return error(404, "No endpoints take the parameters") if refused else answer(body) | {"provider": provider}

    monkeypatch.setattr(Endpoint, "host", "openrouter.ai")  # only how the loopback server is recognised
    with FakeServer(routed) as server:
        MultipleChoice(api(server), scoring="logprobs").score(sums(1))
    assert server.questions[0]["provider"]["only"] == ["Exact"]
    assert server.questions[0]["plugins"] == [{"id": "context-compression", "enabled": False}]


@pytest.mark.parametrize("place", ["a list", "the choice"])
def test_together_gives_log_probabilities_for_a_count(place):
    def together(body):
        listed = dict([("B", math.log(0.7)), ("A", math.log(0.2))][: int(body.get("logprobs", 0))])
        choice = {"message": {"content": "B"}, "logprobs": {"tokens": ["B"], "token_logprobs": [math.log(0.7)]}}
        if place == "a list":
            choice["logprobs"]["top_logprobs"] = [listed]
        return completion(choice | {"top_logprobs": listed if place == "the choice" else None})

    with FakeServer(together) as server:
        assert np.exp(api(server).answer([ASKED])[0]) == pytest.approx([0.2, 0.7])


def gateway(status, error_type):
    return {"code": status, "message": "Provider returned error", "metadata": {"error_type": error_type}}


OUTPUT_LIMIT = error(400, "Could not finish the message because max_tokens or model output limit was reached.")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (error(400, "Output blocked by content filtering policy"), "filtered"),
        (error(400, "Content Exists Risk"), "filtered"),
        (error(403, "Request blocked: prompt injection patterns detected"), "filtered"),
        (Raw({"error": gateway(403, "content_policy_violation")}, 403), "filtered"),
        (Raw({"error": gateway(502, "content_policy_violation")}), "filtered"),
        (Raw({"error": gateway(400, "refusal")}, 400), "refusal"),
        (completion(said("Li") | {"error": gateway(403, "content_policy_violation")}), "filtered"),
        (completion(said("Li") | {"finish_reason": "content_filter: RECITATION"}), "filtered"),
        (completion({"message": None, "finish_reason": "content_filter: PROHIBITED_CONTENT"}), "filtered"),
        (OUTPUT_LIMIT, "truncated"),
    ],
)
def test_a_filtered_or_truncated_row_fails_alone_and_is_not_retried(reply, reason):
    drawn, calls = draw_from(reply)
    assert (drawn.text, drawn.failure, calls) == ("", reason, 2 if reason == "truncated" else 1)


@pytest.mark.parametrize(
    "ending", [{"error": gateway(502, "provider_unavailable")}, {"finish_reason": "insufficient_system_resource"}]
)
def test_a_draw_that_the_server_broke_off_never_passes_as_whole(ending):
    with pytest.raises(BackendError, match="failed 9 time"):
        draw_from(completion(said("Li") | ending))


@pytest.mark.parametrize(
    "reply",
    [
        completion(said([{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "Lima"}])),
        completion(said("Lima", reasoning={"summary": []}) | {"index": None, "finish_reason": None, "logprobs": []}),
        completion(said("Lima"), usage={"prompt_tokens_details": None, "completion_tokens_details": None}),
        completion(said("Lima", [token("Lima", 0.5, [("\ud83d", 0.1)]), {"token": None, "logprob": None}])),
    ],
)
def test_a_legal_reply_is_no_outage(reply):
    drawn, calls = draw_from(reply)
    assert (drawn.text, calls) == ("Lima", 1)


@pytest.mark.parametrize("fault", [error(400, "Something is odd"), error(500), error(403, "No")])
def test_a_row_that_stops_a_run_is_named(fault):
    with FakeServer(lambda body: "100002 plus" in prompt_of(body) and fault) as server:
        with pytest.raises(BackendError, match=r"row 3: 127\.0\.0\.1"):
            MultipleChoice(api(server, retries=0)).score(sums(4))
        with pytest.raises(BackendError, match=r"row 3: 127\.0\.0\.1"):
            llmconf.Sampling(api(server, retries=0), max_samples=2).score(sums(4))


def spent(content, **message):
    return completion(said(content, **message) | {"finish_reason": "length"}, usage={"completion_tokens": 48})


class TestThinkingOnlyWhenItIsHard:
    @pytest.mark.parametrize(
        "starved",
        [
            spent(""),
            spent("It is"),
            spent("<think>Let me see"),
            spent(None, reasoning_content="Let me see"),
            completion(said("", reasoning="Cut by the stop string")),
            OUTPUT_LIMIT,
        ],
    )
    def test_a_hard_row_gets_the_tokens_that_it_needs(self, starved):
        def behaviour(body):
            return prompt_of(body) == "?" and (starved if body["max_tokens"] < 8000 else completion(said("Lima")))

        with FakeServer(behaviour) as server:
            (hard,), _ = api(server).sample(["?", "easy"], max_tokens=48, stop=["\n"])
        assert (hard.text, hard.truncated) == ("Lima", False) and "stop" not in asked(server)[-1]
        assert [body["max_tokens"] for body in server.bodies if prompt_of(body) == "easy"] == [48]

    def test_a_reply_that_is_merely_long_is_not_asked_for_again(self):
        drawn, calls = draw_from(spent("word " * 48), max_tokens=48)
        assert (drawn.truncated, calls) == (True, 1)

    def test_letters_are_read_after_the_thoughts(self):
        thoughts = [token(text, 1, [(text, 1)]) for text in ("<think>", "A", "</think>")]
        whole = completion(said("<think>A</think>B", [*thoughts, token("B", 0.7, [("B", 0.7), ("A", 0.2)])]))
        with FakeServer(lambda b: prompt_of(b) == "?" and (whole if b["max_tokens"] > 16 else spent(""))) as server:
            assert np.exp(api(server).answer([ASKED])[0]) == pytest.approx([0.2, 0.7])

    def test_a_server_that_allows_no_such_limit_fails_the_row_alone(self):
        too_much = error(400, "The maximum context length is 4096 tokens")
        with FakeServer(lambda b: prompt_of(b) == "?" and (too_much if b["max_tokens"] > 16 else spent(""))) as server:
            assert api(server).answer([ASKED]) == [Failure("truncated")]

    def test_second_calls_count_towards_the_limit(self):
        with FakeServer(lambda body: "?" in prompt_of(body)[:1] and spent("")) as server:
            with pytest.raises(CallLimitError):
                api(server, max_calls=7).sample([f"? {number}" for number in range(5)])
            assert len(server.bodies) == 7


@pytest.mark.parametrize(("words", "cut"), [(2044, False), (2046, False), (4092, False), (4100, True), (9000, True)])
def test_ollamas_cut_to_half_the_context_is_told_from_a_whole_prompt(words, cut):
    def ollama(body):
        tokens = 2 * len(prompt_of(body).split()) + 4
        counts = {"prompt_tokens": tokens if tokens <= 4096 else 2050}
        return completion(said("B"), system_fingerprint="fp_ollama", usage=counts)

    with FakeServer(ollama) as server:
        if cut:
            with pytest.raises(InputError, match="Ollama cut"):
                api(server).sample(["ab " * (words // 2)])
        else:
            assert api(server).sample(["ab " * (words // 2)])[0][0].text == "B"


class TestSecrets:
    SECRET = "s3cr3t/with+odd=signs&more"

    def test_a_query_stays_a_query(self):
        with FakeServer() as server:
            url = f"{server.url}/chat/completions?api-version=2027-01-01&token={quote(self.SECRET, safe='')}"
            llmconf.backend("openai:adder", base_url=url).sample(["?"])
        assert server.paths[-1] == url.removeprefix(server.url.removesuffix("/v1"))

    @pytest.mark.parametrize("where", ["key", "query", "password", "client's query", "client's header"])
    @pytest.mark.parametrize("status", [401, 404, 500])
    def test_no_echo_shows_one(self, where, status):
        quoted = quote(self.SECRET, safe="")
        escaped = json.dumps(self.SECRET).replace("/", "\\/").replace("&", "\\u0026")
        with FakeServer(lambda body: Raw(f"Denied {escaped} {quoted} {html.escape(self.SECRET)}", status)) as server:
            own = {"base_url": server.url, "api_key": "other-key"}
            options = {
                "key": lambda: {"base_url": server.url, "api_key": self.SECRET},
                "query": lambda: {"base_url": f"{server.url}?t={quoted}"},
                "password": lambda: {"base_url": server.url.replace("//", f"//ann:{quoted}@")},
                "client's query": lambda: {"client": openai.OpenAI(**own, default_query={"t": self.SECRET})},
                "client's header": lambda: {"client": openai.OpenAI(**own, default_headers={"x-t": self.SECRET})},
            }[where]()
            with pytest.raises(BackendError, match=r"Denied \S*\*\*\*") as raised:
                llmconf.backend("openai:adder", retries=0, **options).sample(["?"])
        assert "s3cr3t" not in "".join(traceback.format_exception(raised.value))

    @settings(max_examples=30)
    @given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=8, max_size=20))
    def test_any_key_in_any_spelling(self, key):
        key = f"k{key}z"
        for spelt in (key, json.dumps(key)[1:-1], quote(key, safe=""), html.escape(key), repr(key)[1:-1]):
            assert re.fullmatch(r"\( \*\*\* \)", redacted(f"( {spelt} )", [key]))

    @pytest.mark.parametrize(
        ("url", "gets_it"),
        [
            ("https://eu.api.openai.com/v1", True),
            ("http://eu.api.openai.com/v1", False),
            ("https://eu.api.openai.com.example/v1", False),
            ("https://notapi.openai.com/v1", False),
        ],
    )
    def test_a_regional_host_gets_the_key_and_must_be_named_again(self, url, gets_it, monkeypatch):
        monkeypatch.setenv("OPENAI_API_KEY", "the-key")
        endpoint = Endpoint.resolve(url, None, None)  # which sends nothing
        assert (endpoint.key == "the-key", endpoint.kind) == (gets_it, "custom")
