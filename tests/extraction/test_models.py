"""Extraction on a real model: run here, behind a real server, and as its recorded replies."""

import json
import math

import pytest

import llmconf
from llmconf import Extraction
from tests.servers.fake import FakeServer, answer, completion, said
from tests.support import SMOL, run

INVOICES = llmconf.read_rows("invoices")
DRAWS = llmconf.read_rows("invoice_draws")
SCHEMA = {
    "type": "object",
    "properties": {"number": {"type": "string", "maxLength": 12}},
    "required": ["number"],
    "additionalProperties": False,
}
ROWS = [{"context": row["context"], "answer": {"number": row["answer"]["number"]}} for row in INVOICES[:5]]
pytestmark = pytest.mark.filterwarnings("ignore:.*got no object that fits")


@pytest.mark.model
@pytest.mark.parametrize("served", [False, True])
def test_a_model_extracts_a_field_and_gives_its_probability(served, request):
    model = llmconf.backend("openai:smol", base_url=request.getfixturevalue("llama_server")) if served else SMOL
    task = Extraction(model, schema=SCHEMA, few_shot=ROWS[:3], max_samples=2, max_tokens=16, temperature=0.1)
    for record, row in zip(task.score(ROWS[3:]), ROWS[3:], strict=True):
        assert [json.loads(sample) for sample in record["samples"]] == [row["answer"]] * 2
        assert math.log(0.3) < record["logprobs"][0]["number"] < 0


def test_grounding_and_token_probabilities_vouch_for_more_than_agreement_alone():
    only_draws = [{name: row[name] for name in ("id", "samples", "answer")} for row in DRAWS]
    full, plain = (
        Extraction(schema="invoices").calibrate(rows, holdout=0.3, tune=False) for rows in (DRAWS, only_draws)
    )
    assert full.holdout.retention > plain.holdout.retention + 0.1


def test_the_demo_shows_each_fields_verdict():
    replies = {row["context"]: row["samples"] for row in DRAWS}
    first = INVOICES[0]
    replies[first["context"]] = [json.dumps(first["answer"] | {"total": 1 + at}) for at in range(3)]

    def replay(body):
        if "response_format" not in body:
            return answer(body)
        samples = replies.get(body["messages"][-1]["content"].strip(), ["I cannot read it."] * 3)
        return completion(*map(said, samples[: body.get("n", 1)]))

    with FakeServer(replay) as server:
        output = run(f"demo extraction --rows 80 --model openai:replay --base-url {server.url}").stdout
    assert f"vouched   vendor: {first['answer']['vendor']}\n" in output
    assert (
        f"doubtful  total: 1  (right value: {first['answer']['total']})" in output
        and "No reply of the model fits" in output
    )
