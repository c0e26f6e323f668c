"""A real server on loopback, against the same model run through transformers."""

import json

import numpy as np
import pytest

import llmconf
from llmconf import MultipleChoice
from llmconf.backends import Chat, Message
from llmconf.backends.openai.dialect import Dialect
from llmconf.backends.openai.errors import Rejected
from llmconf.data.tables import read_table
from tests.servers import litellm, llama
from tests.support import SMOL, softmax

pytestmark = pytest.mark.model
FACTS = read_table("world_facts").rows


@pytest.fixture
def served(llama_server):
    return llmconf.backend("openai:smol", base_url=llama_server)


@pytest.mark.parametrize("few_shot", [None, FACTS[-2:]])
def test_option_probabilities_agree_with_transformers(served, few_shot):
    remote, local = (
        np.array([record["logits"]["letter"] for record in task.score(FACTS[:24])])
        for task in (MultipleChoice(model, readouts=["letter"], few_shot=few_shot) for model in (served, SMOL))
    )
    assert softmax(remote) == pytest.approx(softmax(local), abs=0.01)


def test_calibrate_and_predict_end_to_end(served, llama_server, tmp_path):
    qa = MultipleChoice(served).calibrate(FACTS[:100], 0.2)
    qa.save(tmp_path / "qa.json")
    assert (qa.fingerprint["revision"], qa.fingerprint["scoring"], qa.readouts) == (
        "smol",
        {"way": "logprobs"},
        ["letter"],
    )
    assert served.usage.calls >= 100 and served.usage.input_tokens > 100 * 50
    figures = llmconf.load(tmp_path / "qa.json", base_url=llama_server).evaluate(FACTS[100:200])
    assert figures.coverage == pytest.approx(0.8, abs=0.15) and figures.mean_size < 3.7


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
def test_votes_follow_the_log_probabilities(served):
    (by_votes,), (exact,) = (MultipleChoice(served, votes=votes).score(FACTS[3:4]) for votes in (48, None))
    assert softmax(np.array(by_votes["logits"]["letter"])) == pytest.approx(
        softmax(np.array(exact["logits"]["letter"])), abs=0.25
    )


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")  # so small a model may give every option 0
def test_verbalised_confidence_is_held_to_its_schema(served, monkeypatch):
    """The draws differ between processors, and some are all zeros or are cut off in a long number."""
    replies, records, answer = [], [], served.answer

    def answer_and_keep(*arguments):
        results = answer(*arguments)
        replies.extend(results)
        return results

    monkeypatch.setattr(served, "answer", answer_and_keep)
    while sum(record.get("mass") == pytest.approx(1) for record in records) < 3:
        assert len(records) < 24
        records += MultipleChoice(served, scoring="verbalised").score(FACTS[len(records) :][:6])
    whole = [json.loads(reply.text) for reply in replies if not reply.truncated]
    assert len(whole) >= 3 and all(list(shares) == list("ABCD") for shares in whole)


def test_sampled_likelihoods_agree_with_transformers_or_are_withheld(served):
    chats = [Chat((Message("user", text),)) for text in ("Name a colour.", "Repeat this: 東京は日本の首都です")]
    english, japanese = served.sample(chats, 8, max_tokens=10)
    # Half a character in one draw can fail its whole call, so some draws get a call of their own.
    japanese += [served.sample(chats[1:], max_tokens=10, seed=seed)[0][0] for seed in range(1, 7)]
    english = [each for each in english if each.text.isascii()]
    (expected,) = llmconf.backend(SMOL).loglikelihoods(chats[:1], [[each.text for each in english]])
    assert len({each.text for each in english}) > 3
    assert np.median(np.abs(expected - [each.logprob for each in english])) < 0.05
    assert {each.logprob for each in japanese if not each.text.isascii()} == {None}


def test_a_reply_that_the_server_cannot_parse_is_the_rows_failure_and_no_outage(served):
    from transformers import AutoTokenizer

    # "¡" stands for the byte A1, with which no character starts.
    lone_byte = AutoTokenizer.from_pretrained(SMOL.removeprefix("hf:")).convert_tokens_to_ids("¡")
    body = Dialect(always={"logit_bias": {lone_byte: 100}}).body("smol", "Name a colour.", 4, seed=0)
    with pytest.raises(Rejected) as raised:
        served._connect().post("/chat/completions", body)
    assert (raised.value.status, raised.value.row_failure) == (500, "unreadable")


def test_a_prompt_beyond_the_context_names_its_row(served):
    with pytest.raises(llmconf.InputError, match="row 2: the prompt is beyond"):
        MultipleChoice(served).score([FACTS[0], FACTS[1] | {"context": "word " * 2000}])


def test_a_model_swapped_behind_a_litellm_proxy_is_seen(served, llama_server, tmp_path):
    program, port, path = llama.program("litellm", "LITELLM"), llama.free_port(), tmp_path / "qa.json"
    # llama-server answers to any name. Two deployments that differ only in their keys are copies of one model.
    smol = {"model": "openai/smol", "api_base": llama_server}
    before = [("chat", smol), ("chat", smol | {"api_key": "another"})]
    after = [("chat", smol | {"model": "openai/other"})]

    with litellm.proxying(program, tmp_path, before, port) as url:
        proxy = {"base_url": url, "api_key": litellm.KEY}
        MultipleChoice("openai:chat", **proxy).calibrate(FACTS[:12], 0.3).save(path)
        through, direct = (
            np.array([record["logits"]["letter"] for record in task.score(FACTS[:2])])
            for task in (MultipleChoice("openai:chat", **proxy), MultipleChoice(served))
        )
    assert softmax(through) == pytest.approx(softmax(direct), abs=0.01)

    refused = pytest.raises(llmconf.FingerprintError, match="'deployment' is 'openai/other', not 'openai/smol'")
    with litellm.proxying(program, tmp_path, after, port), refused:
        llmconf.load(path, **proxy).predict_many(FACTS[12:13])
