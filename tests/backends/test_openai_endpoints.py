"""Cache breakpoints and decisions, held to the types of OpenAI's client, and vLLM's scoring of given text."""

import inspect
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from openai.types import Decision, DecisionCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.shared import chat_model
from pydantic import TypeAdapter

import llmconf
from llmconf import ClaimFilter, FingerprintError, InputError, MultipleChoice
from llmconf.backends import Chat, DryRun, Message
from llmconf.backends.openai.endpoint import Endpoint
from tests.servers.fake import FakeServer, answer, beliefs, completion, error, prompt_of, said
from tests.support import sums

pytestmark = pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
INTENTS = [f"the intent with number {number}" for number in range(77)]
TEXTS = [{"question": f"Message {number}", "answer": INTENTS[number]} for number in range(12)]


def api(server, **options):
    return llmconf.backend("openai:adder", base_url=server.url, **options)


def as_the_client_types_it(kind, body):
    """The body without any field that the type lacks. Lists are only checked as they are read."""

    def read(value):
        if isinstance(value, dict):
            return {name: read(part) for name, part in value.items()}
        return list(map(read, value)) if isinstance(value, list | Iterator) else value

    adapter = TypeAdapter(kind)
    return read(adapter.validate_python(body))


class CachingServer:
    """Reads a prompt from its cache only up to a breakpoint, and writes what comes before the last one."""

    def __init__(self):
        self.prefixes = set()

    def __call__(self, body):
        text, read, written = "", 0, 0
        for message in body["messages"]:
            for part in message["content"] if isinstance(message["content"], list) else ():
                text += part["text"]
                if "prompt_cache_breakpoint" in part:
                    read, written = (len(text), 0) if text in self.prefixes else (read, len(text) - read)
                    self.prefixes.add(text)
        details = {"cached_tokens": read, "cache_write_tokens": written}
        return answer(body) | {"usage": {"prompt_tokens": len(text), "prompt_tokens_details": details}}


class TestBreakpoints:
    @pytest.fixture
    def server(self, monkeypatch):
        monkeypatch.setattr(Endpoint, "host", "resource.azure.com")  # only how the loopback server is recognised
        with FakeServer(CachingServer()) as serving:
            yield serving

    def test_a_list_of_labels_is_written_once_and_then_read(self, server, tmp_path):
        model = api(server)
        MultipleChoice(model, choices=INTENTS).calibrate(TEXTS, 0.3).save(tmp_path / "intents.json")
        shared = prompt_of(server.bodies[-1]).index("Text: ")
        assert model.usage.discounted_tokens == 11 * shared and shared < model.usage.cache_write_tokens < 1.1 * shared
        assert "written to its cache" in str(model.usage)
        body = server.bodies[-1]
        assert as_the_client_types_it(CompletionCreateParamsNonStreaming, body) == body

        live = llmconf.load(tmp_path / "intents.json", base_url=server.url, usage=(usage := llmconf.backends.Usage()))
        for number in range(5):
            live.predict(f"New message {number}")
        assert (usage.discounted_tokens, usage.cache_write_tokens) == (4 * shared, 0)

    def test_a_prompt_has_the_same_parts_alone_and_in_a_batch_and_pays_for_no_useless_write(self, server):
        prompts = [f"{'Long rules. ' * 60}\n\nRow {number}\n\nEnd" for number in range(3)]
        alone = api(server)
        alone.sample(prompts[:1])
        written = alone.usage.cache_write_tokens
        api(server).sample(prompts)
        single, batched = (body["messages"][0]["content"] for body in server.bodies if prompt_of(body) == prompts[0])
        assert [part["text"] for part in single] == [part["text"] for part in batched] and written < 100
        assert ["prompt_cache_breakpoint" in part for part in single + batched] == [False] * 3 + [True, False, False]

    def test_an_older_model_is_asked_as_before(self, server):
        server.behaviour = lambda body: "prompt_cache_options" in body and error(400, param="prompt_cache_options")
        MultipleChoice(api(server)).score(sums(1))
        assert isinstance(server.questions[0]["messages"][0]["content"], str)


def deciding(body, model="adder-decides"):
    assert as_the_client_types_it(DecisionCreateParams, body) == body
    (question,) = body["questions"]
    values = [choice["value"] for choice in question["choices"]]
    assert 2 <= len(set(values)) == len(values) <= 255
    chances = beliefs(prompt_of(body))
    listed = [{"value": value, "probability": chances[value]} for value in reversed(values)]
    decided = {"type": "choice", "choice": max(chances, key=chances.get), "confidence": 0.5, "probabilities": listed}
    usage = {
        "input_tokens": 50,
        "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 50,
    }
    answers = [{"type": "refusal"} if "refuse me" in prompt_of(body) else decided]
    return Decision.model_validate({"answers": answers, "model": model, "usage": usage}).model_dump()


class TestDecisions:
    @pytest.fixture
    def server(self):
        with FakeServer() as serving:
            serving.decides = deciding
            yield serving

    def test_every_one_of_many_options_gets_its_probability(self, server):
        model = api(server, extra_body={"safety_identifier": "ann", "service_tier": "flex"})
        task = MultipleChoice(model, choices=INTENTS, scoring="decisions")
        record, refused = task.score([TEXTS[0], {"question": "refuse me"}])
        (body,) = (body for body in server.bodies if "Message 0" in prompt_of(body))
        assert np.exp(record["logits"]["letter"]) == pytest.approx(list(beliefs(prompt_of(body)).values()))
        assert [choice["description"] for choice in body["questions"][0]["choices"]] == INTENTS
        assert refused["failures"] == {"letter": "refusal"} and body["safety_identifier"] == "ann"
        assert server.paths[-1] == "/v1/decisions" and model.usage.discounted_tokens == 3 * 30

    def test_a_calibration_keeps_to_them_and_to_their_model(self, server, tmp_path):
        MultipleChoice(api(server), scoring="decisions").calibrate(sums(12), 0.3).save(tmp_path / "qa.json")
        qa = llmconf.load(tmp_path / "qa.json", base_url=server.url)
        assert qa.predict(**sums(1, 50)[0]).probs and all("questions" in body for body in server.questions)
        server.decides = lambda body: deciding(body, "adder-newer")
        with pytest.raises(FingerprintError, match="adder-newer"):
            qa.predict(**sums(1, 51)[0])

    def test_claims(self, server):
        row = {"response": "Lima is in Peru.", "context": "Peru's capital is Lima."}
        (record,) = ClaimFilter(api(server), scorers=["decisions"]).score([row])
        assert record["claims"][0]["scores"]["decisions"] == pytest.approx(beliefs(prompt_of(server.bodies[-1]))["A"])
        assert server.paths[-1] == "/v1/decisions" and row["context"] in prompt_of(server.bodies[-1])

    def test_what_cannot_work_says_so(self, server):
        with pytest.raises(InputError, match="row 1: it has 256 options"):
            MultipleChoice(api(server), scoring="decisions").score(sums(1, options=256))
        server.decides = None
        for model in (api(server, cache=False), llmconf.backends.ScriptedBackend(lambda prompt: "A")):
            with pytest.raises(InputError, match="no decisions endpoint"):
                MultipleChoice(model, scoring="decisions").score(sums(1))
        with pytest.raises(InputError, match="its own prompting"):
            MultipleChoice(llmconf.Pipeline(lambda row: "A"), scoring="decisions").score(sums(1))


def vllm(body):
    """Words are tokens. Each has a log-probability of -2 a character, and the template's own have -7."""
    if "prompt_logprobs" not in body:
        return answer(body) | {"prompt_logprobs": None}
    if body["continue_final_message"] == body.get("add_generation_prompt", True):
        return error(400, "Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
    text = "".join(f" <{message['role']}> {message['content']} <end>" for message in body["messages"])
    text = text.removesuffix(" <end>") if body["continue_final_message"] else f"{text} <assistant>"
    listed = [
        {str(hash(word)): {"logprob": -7.0 if "<" in word else -2.0 * len(word), "rank": 3, "decoded_token": word}}
        for word in re.findall(r"\S+", text)
    ]
    return completion(said("x") | {"finish_reason": "length"}, prompt_logprobs=[None, *listed[1:]])


class TestVllm:
    @pytest.mark.parametrize("cue", ["Answer:", ""])
    def test_option_text_is_scored_under_the_chat_template(self, cue):
        with FakeServer(vllm, echoes=True) as server:
            chat = Chat((Message("user", "The capital?"),), cue)
            (found,) = api(server).loglikelihoods([chat], [[" Lima", " San José"]])
            (plain,) = api(server).loglikelihoods(["The capital is"], [[" Lima"]])
        assert found == pytest.approx([-8, -14]) and plain == pytest.approx([-10])
        assert {"role": "assistant", "content": f"{cue} San José"} in [
            body["messages"][-1] for body in server.bodies if "messages" in body
        ]

    def test_a_dry_run_knows_that_each_option_takes_a_call(self):
        with FakeServer(vllm) as server:
            (record,) = MultipleChoice(api(server)).score(sums(1))
            assert record["logits"]["text"] == [-12] * 4 and all(map(math.isfinite, record["logits"]["letter"]))
            with pytest.raises(DryRun) as dry_run:
                MultipleChoice(api(server, dry_run=True)).score(sums(2, 5))
            MultipleChoice(model := api(server)).score(sums(2, 5))
        assert dry_run.value.estimate.calls == model.usage.calls == 2 * (1 + 5 + 5)


def test_the_docs_and_examples_name_models_that_are_still_served():
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *root.glob("docs/*.md"), *root.glob("examples/*.py")]
    named = {
        name for page in pages for name in re.findall(r"(?:openai:|\.py )(gpt-[\w.-]*\w)", page.read_text("utf-8"))
    }
    deprecated = re.findall(r'"([\w.-]+)"', inspect.getsource(chat_model).partition("Deprecated values")[2])
    assert named and deprecated and named <= set(get_args(chat_model.ChatModel)) - set(deprecated)
