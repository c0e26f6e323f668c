"""Local models in pickles and copies."""

import multiprocessing
import pickle

import pytest

import llmconf
from llmconf.backends import Likelihoods, Sample
from llmconf.backends.specs import NLI_MODEL, entailment_model
from tests.backends.test_pickling import copiers
from tests.backends.test_transformers import HEADS, tiny, torch, transformers
from tests.support import SMOL

pytestmark = pytest.mark.model
SCORED = [Likelihoods("Lima is in Peru.", (" Peru has a city.",))]


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(SMOL[3:])


@pytest.fixture
def folder(tokenizer, tmp_path):
    tiny("llama", HEADS).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def scores(models):
    return [model.answer(SCORED)[0][0] for model in models]


def test_used_models_answer_the_same_in_a_spawned_process(folder, tokenizer):
    by_name = [llmconf.backend(f"hf:{folder}"), entailment_model(NLI_MODEL)]
    models = [*by_name, llmconf.backend(tiny("llama", HEADS), tokenizer)]
    expected = scores(models)
    assert len(pickle.dumps(by_name)) < 5000
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(scores, (models,)).get(timeout=300) == pytest.approx(expected, abs=1e-4)


@copiers
def test_a_copy_opens_a_folder_again_and_notices_that_it_changed(folder, copied):
    model = llmconf.backend(f"hf:{folder}")
    (drawn,) = model.answer([Sample("Lima", 0, max_tokens=4)])
    assert copied(model).answer([Sample("Lima", 0, max_tokens=4)])[0].text == drawn.text
    tiny("llama", {**HEADS, "num_hidden_layers": 1}).save_pretrained(folder)
    with pytest.raises(llmconf.FingerprintError, match="have changed"):
        copied(model).answer(SCORED)


@copiers
def test_a_copy_of_a_loaded_model_still_notices_training(tokenizer, copied):
    network = tiny("llama", HEADS)
    model = llmconf.backend(network, tokenizer)
    expected = scores([model])
    earlier = copied(model)
    with torch.no_grad():
        network.lm_head.weight += 0.1
    assert scores([earlier]) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(llmconf.FingerprintError, match="have changed"):
        copied(model).answer(SCORED)
