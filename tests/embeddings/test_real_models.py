"""all-MiniLM-L6-v2, through sentence-transformers and behind a real llama-server."""

import json

import numpy as np
import pytest

import llmconf
from llmconf import Escalation, MultipleChoice
from llmconf.data import shipped
from tests.embedded import MINILM
from tests.servers import llama
from tests.support import SMOL

pytestmark = pytest.mark.model
ROUTING = shipped.eval_sets()["tool_routing"]
TOOLS = ROUTING.with_suffix(".tools.json")
ROWS = [json.loads(line) for line in ROUTING.read_text(encoding="utf-8").splitlines()]
ODD_TEXTS = ["Where is my parcel?", "Où est mon colis ? 📦", "x", "Cancel it, please. " * 2000]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return llmconf.backend(MINILM, cache=tmp_path_factory.mktemp("vectors") / "calls.sqlite")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    program, folder = llama.program(), tmp_path_factory.mktemp("encoder")
    llama.write_encoder_gguf(MINILM.removeprefix("embed:"), folder / "minilm.gguf")
    with llama.serving(program, folder / "minilm.gguf", folder / "server.log", "--embeddings -c 2048 -np 4") as url:
        yield url
    (folder / "minilm.gguf").unlink()


def test_vectors_are_those_of_sentence_transformers(local):
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(MINILM.removeprefix("embed:")).encode(ODD_TEXTS, normalize_embeddings=True)
    assert np.array(local.embed(ODD_TEXTS)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("lengths", [[3], [5, 5], [2, 90, 17, 1, 40, 40, 9]])
def test_packed_texts_get_the_states_of_padded_ones_from_fewer_tokens(kind, lengths):
    import torch
    from transformers import AutoConfig, AutoModel

    from llmconf.backends.embeddings.packing import can_pack, pack_texts

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    model = AutoModel.from_config(AutoConfig.for_model(kind, vocab_size=50, initializer_range=0.5, **sizes)).eval()
    is_token = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    tokens = torch.randint(3, 50, is_token.shape).where(is_token, model.config.pad_token_id)
    padded = model(tokens, is_token.long())
    assert can_pack(model.config)
    pack_texts(model)
    computed = []
    model.encoder.layer[0].register_forward_pre_hook(lambda _, inputs: computed.append(inputs[0].shape[:2].numel()))
    packed = model(tokens, is_token.long())
    assert torch.allclose(packed.last_hidden_state[is_token], padded.last_hidden_state[is_token], atol=1e-4)
    assert torch.allclose(packed.pooler_output, padded.pooler_output, atol=1e-4)
    assert computed[0] < 1.5 * sum(lengths)


def test_tools_are_routed_from_their_descriptions_and_better_from_labels(local, tmp_path):
    task = MultipleChoice(local, tools=TOOLS)
    named, learnt = task.calibrate(ROWS[:100], tune=False), task.calibrate(ROWS[:100])
    learnt.save(tmp_path / "tools.json")
    before, after = named.evaluate(ROWS[100:400]), llmconf.load(tmp_path / "tools.json").evaluate(ROWS[100:400])
    assert 0.4 < before.accuracy < after.accuracy - 0.1 and after.mean_size < before.mean_size
    assert min(before.coverage, after.coverage) > 0.8


def test_a_gate_from_traffic(local):
    answers = {row["question"]: row["answer"] for row in ROWS}
    gate = Escalation(MultipleChoice(local, tools=TOOLS)).calibrate_from(
        [row["question"] for row in ROWS[:600]], lambda row: answers[row["question"]], budget=200, alpha=0.1
    )
    found = gate.evaluate(ROWS[600:])
    assert found.automated > 0.6 and found.error_among_automated < 0.1


def test_llama_server_gives_the_same_vectors_and_takes_a_text_that_is_too_long(local, served):
    there = llmconf.backend("embed:openai:minilm", base_url=served).embed(ODD_TEXTS)
    cosines = (np.array(there) * np.array(local.embed(ODD_TEXTS))).sum(axis=1)
    assert cosines[:3].min() > 0.999 and cosines[3] > 0.8


def test_calibrating_through_llama_server(local, served, tmp_path):
    MultipleChoice("embed:openai:minilm", tools=TOOLS, base_url=served).calibrate(ROWS[:60]).save(tmp_path / "t.json")
    there = llmconf.load(tmp_path / "t.json", base_url=served).predict_many(ROWS[100:140])
    here = MultipleChoice(local, tools=TOOLS).calibrate(ROWS[:60]).predict_many(ROWS[100:140])
    assert sum(a.set == b.set for a, b in zip(there, here, strict=True)) >= 39


def test_a_language_model_reads_a_shortlist_with_examples(local):
    task = MultipleChoice(SMOL, tools=TOOLS, embedder=local, shortlist=2, nearest=1, readouts=["letter"])
    calibrated = task.calibrate(ROWS[:10], 0.3)
    assert calibrated.readouts == ["embedding", "letter"] and calibrated.letter_mass > 0.05
    assert calibrated.predict("Please cancel order 17.").top == "cancel_order"
