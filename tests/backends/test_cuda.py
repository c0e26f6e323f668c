"""A GPU gives what a CPU does. The models have random weights, so only tokenizers are downloaded."""

import numpy as np
import pytest

import llmconf
from llmconf.backends.specs import NLI_MODEL, entailment_model
from tests.support import FLAN, GPT2, SMOL

pytestmark = pytest.mark.model
SHOTS = "Q: What is the capital of Peru?\nA: Lima\n\n" * 20
CONTEXTS = [f"{SHOTS * (at % 2)}Q: What is {at} plus {'one and ' * (at % 7)}seven?\nA:" for at in range(40)]
OPTIONS = [[" seven", " eight hundred and one", f" {at}"] for at in range(40)]


@pytest.fixture(autouse=True)
def torch():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    torch.manual_seed(0)
    return torch


def untrained(name, folder, kind):
    import transformers

    getattr(transformers, kind).from_config(transformers.AutoConfig.from_pretrained(name)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return f"hf:{folder}"


@pytest.mark.parametrize("spec", [SMOL, GPT2, FLAN])
def test_likelihoods_and_samples(spec, tmp_path):
    model = untrained(spec[3:], tmp_path, "AutoModelForSeq2SeqLM" if spec == FLAN else "AutoModelForCausalLM")
    cpu, gpu = (llmconf.backend(model, device=device, dtype="float32") for device in ("cpu", "cuda"))
    expected = np.array(cpu.loglikelihoods(CONTEXTS, OPTIONS))
    assert np.array(gpu.loglikelihoods(CONTEXTS, OPTIONS)) == pytest.approx(expected, abs=1e-3, rel=1e-4)
    half = llmconf.backend(model, dtype="bfloat16")
    assert np.array(half.loglikelihoods(CONTEXTS, OPTIONS)) == pytest.approx(expected, rel=0.05)
    texts = [[draw.text for own in each.sample(CONTEXTS[:6], 4, max_tokens=1) for draw in own] for each in (cpu, gpu)]
    assert np.mean(np.equal(*texts)) > 0.8
    assert [len(own) for own in half.sample(CONTEXTS[:6], 5, max_tokens=12)] == [5] * 6


def test_entailment(tmp_path):
    model = untrained(NLI_MODEL, tmp_path, "AutoModelForSequenceClassification")
    cpu, gpu = (entailment_model(model, device=device, window=128) for device in ("cpu", "cuda"))
    claims = [own[:1] for own in OPTIONS]
    assert np.array(gpu.loglikelihoods(CONTEXTS, claims)) == pytest.approx(
        np.array(cpu.loglikelihoods(CONTEXTS, claims)), abs=1e-3
    )
