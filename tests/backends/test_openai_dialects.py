"""The real client against a loopback server that has the documented habits of each service."""

import json
import math

import numpy as np
import openai
import pytest
from pydantic import BaseModel

import llmconf
from llmconf import LlmconfWarning, MultipleChoice
from llmconf.backends import Chat, Failure, Labels, Message
from llmconf.backends.openai.endpoint import Endpoint
from tests.servers.fake import FakeServer, Raw, answer, beliefs, completion, error, prompt_of, said, token
from tests.support import sums


def api(server, **options):
    return llmconf.backend("openai:adder", base_url=server.url, **options)


def refusing(*names, status=400):
    def behaviour(body):
        name = next((name for name in names if name in body), None)
        return name and error(status, f"Unsupported parameter: '{name}'", param=name)

    return behaviour


def newer_openai(body):
    if refused := refusing("n", "stop", "max_tokens", "top_k", "min_p", "chat_template_kwargs", "top_p")(body):
        return refused
    if body.get("logprobs") and (body.get("reasoning_effort") != "none" or body["top_logprobs"] > 5):
        return error(400, "logprobs are not supported like this", param="logprobs")
    return None


def reasoning_only(body):
    if "logprobs" in body or "reasoning_effort" in body:
        return error(403, "You are not allowed to request logprobs from this model")
    if body["max_tokens"] < 1000:
        return completion(said(None) | {"finish_reason": "length"})
    replies = [choice["message"]["content"] for choice in answer(body)["choices"]]
    return completion(*(said(f"<think>maybe A</think> **{reply}**") for reply in replies))


def gemini(body):
    return "logprobs" in body and Raw([{"error": {"code": 400, "message": 'Unknown name "logprobs"'}}], 400)


def ignoring(*names):
    return lambda body: answer({name: value for name, value in body.items() if name not in names})


def mute(body):
    return ({"top_k", "chat_template_kwargs"} & set(body)) and error(400, "Bad request")


@pytest.mark.parametrize("behaviour", [None, newer_openai, mute, ignoring("n")])
def test_log_probabilities_are_found_and_cost_one_call_a_question(behaviour):
    with FakeServer(behaviour) as server:
        records = MultipleChoice(api(server)).score(sums(5))
    assert records[0]["fingerprint"]["scoring"] == {"way": "logprobs"} and len(server.questions) == 5
    for record in records:
        (prompt,) = (prompt_of(body) for body in server.questions if record["question"] in prompt_of(body))
        by_text = {prompt.split(f"\n{label}. ")[1].split("\n")[0]: p for label, p in beliefs(prompt).items()}
        assert np.exp(record["logits"]["letter"]) == pytest.approx([by_text[text] for text in record["choices"]])


def test_an_open_server_is_told_not_to_cut_the_distribution_and_nothing_unset_is_sent():
    with FakeServer() as server:
        MultipleChoice(api(server, extra_body={"user": "qa"})).score(sums(1))
    (body,) = server.questions
    assert {
        "temperature": 1,
        "top_p": 1,
        "top_k": 0,
        "min_p": 0,
        "max_tokens": 16,
        "user": "qa",
    }.items() <= body.items()
    assert not {"n", "stop", "reasoning_effort"} & set(body) and None not in body.values()


def test_openrouter_is_held_to_its_parameters_and_one_provider(monkeypatch):
    monkeypatch.setattr(Endpoint, "host", "openrouter.ai")  # only how the loopback server is recognised
    with FakeServer(lambda body: answer(body) | {"provider": "Acme"}) as server:
        MultipleChoice(api(server)).score(sums(1))
    assert server.questions[0]["provider"] == {"require_parameters": True, "only": ["Acme"]}


@pytest.mark.parametrize(
    ("behaviour", "calls"),
    [(gemini, 2), (reasoning_only, 2), (ignoring("logprobs", "n"), 10), (refusing("logprobs", "n"), 10)],
)
def test_without_log_probabilities_options_are_scored_by_votes_and_the_file_says_so(behaviour, calls, tmp_path):
    with FakeServer(behaviour) as server:
        with pytest.warns(LlmconfWarning, match="scored by votes"):
            qa = MultipleChoice(api(server)).calibrate(sums(20), 0.3)
        assert len(server.questions) == 20 * calls
        qa.save(tmp_path / "qa.json")
        server.behaviour = behaviour if behaviour is reasoning_only else None  # it may have gained them since
        assert llmconf.load(tmp_path / "qa.json", base_url=server.url).evaluate(sums(20, 100)).accuracy > 0.6
    assert json.loads((tmp_path / "qa.json").read_text())["fingerprint"]["scoring"] == {"way": "votes", "votes": 10}
    assert not any("logprobs" in body for body in server.questions)


def test_named_ways_are_kept_or_refused():
    with FakeServer(gemini) as server:
        with pytest.raises(llmconf.InputError, match="no log-probabilities"):
            MultipleChoice(api(server), scoring="logprobs").score(sums(1))
        with pytest.raises(llmconf.BackendError, match="likelihood of given text"):
            MultipleChoice(api(server), scoring="votes", readouts=["text"]).score(sums(1))
        (record,) = MultipleChoice(api(server), scoring="verbalised").score(sums(1))
    (body,) = server.questions
    assert sorted(np.exp(record["logits"]["letter"])) == pytest.approx(sorted(beliefs(prompt_of(body)).values()))
    assert body["response_format"]["json_schema"]["strict"]


def test_option_text_is_scored_by_echo_where_there_is_one():
    with FakeServer(echoes=True) as server:
        (found,) = api(server).loglikelihoods(["The capital is"], [[" Lima", " San José"]])
        assert found == pytest.approx([-2 * len(" Lima"), -2 * len(" San José")])
        assert set(MultipleChoice(api(server)).score(sums(1))[0]["logits"]) == {"letter", "text", "prior"}


def scored(*tokens, labels="ABCD"):
    reply = completion(said("".join(each["token"] for each in tokens), list(tokens)))
    with FakeServer(lambda body: prompt_of(body) == "?" and reply) as server:
        (result,) = api(server).answer([Labels(Chat((Message("user", "?"),)), tuple(labels), tuple(labels))])
    return result if isinstance(result, Failure) else np.exp(result).round(6).tolist()


def test_spellings_are_summed_and_unlisted_options_get_nothing():
    listed = [("B", 0.5), (" B", 0.1), ("(B", 0.1), ("A", 0.2), ("a", 0.05), ("C", 0)]
    assert scored(token("B", 0.5, listed)) == [0.2, 0.7, 0, 0]


def test_labels_are_read_after_decoration_and_across_tokens():
    assert scored(token("**", 0.5, [("**", 0.5)]), token("C", 0.8, [("C", 0.8), ("A", 0.2)])) == [0.1, 0, 0.4, 0]
    first, second = token("A", 0.5, [("A", 0.5), ("AC", 0.3)]), token("B", 0.8, [("B", 0.8), ("A", 0.2)])
    assert scored(first, second, labels=["AA", "AB", "AC"]) == [0.1, 0.4, 0.3]


def test_prose_is_unreadable_not_uniform_and_not_a():
    assert scored(token("Hello", 0.9, [("Hello", 0.9)])) == Failure("unreadable")
    assert scored(token("A", 0.9, [("A", 0.9)]), token(" good", 0.9, [(" good", 0.9)])) == Failure("unreadable")


def copies(body):
    return completion(*answer(body | {"n": 1})["choices"][:1] * body.get("n", 1))


def short_of_n(body):
    return answer(body | {"n": min(body.get("n", 1), 3)}) if prompt_of(body) == "Pick" else None


@pytest.mark.parametrize(
    ("behaviour", "calls"),
    [
        (None, 3),
        (ignoring("n"), 20),
        (copies, 20),
        (newer_openai, 20),
        (short_of_n, 14),
        (lambda b: b.get("n", 1) > 4 and error(400), 10),
    ],
)
def test_draws_are_the_same_whether_or_not_n_is_honoured(behaviour, calls):
    with FakeServer(behaviour) as server, FakeServer() as usual:
        (drawn,), (expected,) = (api(each).sample(["Pick"], 20, stop=["\n"]) for each in (server, usual))
    assert drawn == expected and len({generation.text for generation in drawn}) > 3
    assert all(each.logprob == pytest.approx(math.log(beliefs("Pick")[each.text])) for each in drawn)
    assert sum(prompt_of(body) == "Pick" for body in server.bodies) == calls


@pytest.mark.parametrize(
    ("text", "tokens", "counted", "temperature", "expected"),
    [
        ("Lima", ["Li", "ma", ""], 3, 1, ("Lima", 2)),
        ("Lima\nNext", ["Li", "ma", "\n", "Next"], 4, 1, ("Lima", 2)),
        ("東京", ["\ufffd", "\ufffd", "京", ""], 4, 1, ("東京", 3)),
        ("東京", ["東", "京", ""], 6, 1, ("東京", None)),
        ("Lima", ["Li"], 2, 1, ("Lima", None)),
        ("Lima", ["Li", "ma"], 2, 0.7, ("Lima", None)),
        ("Lima", [], 2, 1, ("Lima", None)),
    ],
)
def test_a_likelihood_is_given_only_where_it_can_be_trusted(text, tokens, counted, temperature, expected):
    reply = completion(said(text, [token(each, 0.5) for each in tokens]), usage={"completion_tokens": counted})
    with FakeServer(lambda body: prompt_of(body) == "?" and reply) as server:
        ((drawn,),) = api(server).sample(["?"], stop=["\n"], temperature=temperature)
    assert (drawn.text, drawn.tokens) == expected
    assert drawn.logprob == (expected[1] and pytest.approx(expected[1] * math.log(0.5)))


def test_a_temperature_that_the_server_refuses_is_not_dropped_in_silence():
    with FakeServer(refusing("temperature")) as server, pytest.raises(llmconf.InputError, match="no temperature"):
        api(server).sample(["Pick"], temperature=0.5)


class Claims(BaseModel):
    claims: list[str]


@pytest.mark.parametrize("enforced", [True, False])
def test_structured_replies(enforced):
    def behaviour(body):
        if "response_format" in body and not enforced:
            return error(400)
        return completion(
            said('Sure!\n```json\n{"claims": ["x"]}\n```' if "good" in prompt_of(body) else '{"claims": 3}')
        )

    with FakeServer(behaviour) as server:
        assert api(server).structured(["good", "bad"], Claims) == [Claims(claims=["x"]), None]
    assert ("response_format" in server.bodies[-1]) == enforced


def test_a_users_own_client_is_used_without_its_retries():
    with FakeServer() as server:
        client = openai.OpenAI(base_url=server.url, api_key="own-key", max_retries=5)
        task = MultipleChoice((client, "adder"), retries=1)
        task.score(sums(1))
        server.behaviour = lambda body: error(500)
        with pytest.raises(llmconf.BackendError, match="failed 2 time"):
            task.score(sums(1, 1))
    assert len(server.questions) == 3 and server.headers[-1]["authorization"] == "Bearer own-key"
