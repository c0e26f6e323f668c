"""Local models as people have them: with adapters, quantised, or spread over devices."""

import json
import pickle

import pytest

import llmconf
from llmconf.backends import Likelihoods
from tests.backends.test_local_sampling import assert_greedy_matches
from tests.backends.test_transformers import CASES, HEADS, assert_exact, saved, tiny, tokenizer_of, torch, transformers
from tests.support import SMOL, sums

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.model
FEW = [CASES[1], CASES[2], CASES[5]]
WIDER = {**HEADS, "hidden_size": 64, "intermediate_size": 64, "head_dim": 16}  # as 4-bit kernels need
LORA = {"target_modules": ["q_proj", "v_proj", "gate_proj"], "init_lora_weights": False, "task_type": "CAUSAL_LM"}


@pytest.fixture
def tokenizer():
    return tokenizer_of(SMOL)


@pytest.fixture
def base(tokenizer, tmp_path):
    saved(tiny("llama", WIDER), tokenizer, tmp_path / "base")
    return lambda **options: transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base", **options)


def score(backend):
    return backend.answer([Likelihoods("The capital of Peru is", (" Lima",))])[0][0]


@pytest.mark.parametrize("through_peft", [True, False])
def test_each_adapter_has_its_own_fingerprint_and_cache(tokenizer, through_peft):
    model = tiny("llama", HEADS)
    if through_peft:
        model = peft.get_peft_model(model, peft.LoraConfig(**LORA), "first")
        model.add_adapter("second", peft.LoraConfig(**LORA))
    else:
        for name in ("first", "second"):
            model.add_adapter(peft.LoraConfig(**LORA), name)
    backends = []
    for name in ("first", "second"):
        model.set_adapter(name)
        backends.append(llmconf.backend(model, tokenizer, cache=True))
        assert_exact(backends[-1], model.eval(), tokenizer, FEW)
    with pytest.raises(llmconf.FingerprintError, match="active adapters"):
        score(backends[0])
    (model.base_model.disable_adapter_layers if through_peft else model.disable_adapters)()
    backends.append(llmconf.backend(model, tokenizer, cache=True))
    assert_exact(backends[-1], tiny("llama", HEADS), tokenizer, FEW)
    assert len({backend.fingerprint["revision"] for backend in backends}) == 3


def test_a_file_that_names_the_weights_alone_opens_only_where_that_leaves_no_doubt(tokenizer):
    model = peft.get_peft_model(tiny("llama", HEADS), peft.LoraConfig(**LORA))

    def open_by_weights():
        backend = llmconf.backend(model, tokenizer)
        backend.require_calibrated(backend.fingerprint | {"revision": backend.fingerprint["revision"].split("+")[0]})

    open_by_weights()
    with model.disable_adapter(), pytest.raises(llmconf.FingerprintError):
        open_by_weights()
    model.add_adapter("second", peft.LoraConfig(**LORA))
    with pytest.raises(llmconf.FingerprintError):
        open_by_weights()


@pytest.mark.filterwarnings("ignore:Position ids")
@pytest.mark.parametrize("kind", ["PromptTuningConfig", "PrefixTuningConfig"])
def test_learnt_prompts(tokenizer, kind):
    config = getattr(peft, kind)(task_type="CAUSAL_LM", num_virtual_tokens=5)
    model = peft.get_peft_model(tiny("llama", HEADS), config).eval()
    backend = llmconf.backend(model, tokenizer, cache=True)
    assert_exact(backend, model, tokenizer, FEW)
    assert_greedy_matches(model, tokenizer)
    with model.disable_adapter():
        assert_exact(llmconf.backend(model, tokenizer, cache=True), tiny("llama", HEADS), tokenizer, FEW)
    with pytest.raises(llmconf.InputError, match=r"has 5 tokens, and .* takes 4"):
        score(llmconf.backend(model, tokenizer, max_length=9))


def test_an_adapter_folder(tokenizer, base, tmp_path):
    model = peft.get_peft_model(base(), peft.LoraConfig(**LORA)).eval()
    model.save_pretrained(tmp_path / "adapter")
    backend = llmconf.backend(f"hf:{tmp_path / 'adapter'}")
    assert_exact(backend, model, tokenizer, FEW)
    assert score(pickle.loads(pickle.dumps(backend))) == pytest.approx(score(backend), abs=1e-4)
    llmconf.MultipleChoice(backend, readouts=["text"]).calibrate(sums(10)).save(tmp_path / "qa.json")
    assert llmconf.load(tmp_path / "qa.json").predict_many(sums(1))[0].set
    tiny("llama", {**WIDER, "num_hidden_layers": 3}).save_pretrained(tmp_path / "base")
    with pytest.raises(llmconf.FingerprintError, match="'revision'"):
        llmconf.load(tmp_path / "qa.json").predict_many(sums(1))


def test_an_adapter_that_does_not_fit_its_base_is_refused(base, tmp_path):
    peft.get_peft_model(base(), peft.LoraConfig(**LORA)).save_pretrained(tmp_path / "adapter")
    tiny("llama", {**WIDER, "num_hidden_layers": 3}).save_pretrained(tmp_path / "base")
    with pytest.raises(llmconf.BackendError, match="missing"):
        score(llmconf.backend(f"hf:{tmp_path / 'adapter'}"))


def test_quantised_weights(tokenizer, base, tmp_path):
    pytest.importorskip("bitsandbytes")
    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.float32)
    model = base(quantization_config=settings, device_map="cpu")
    folder = saved(model, tokenizer, tmp_path / "small")
    backend = llmconf.backend(model, tokenizer)
    for each in (backend, llmconf.backend(folder)):
        assert_exact(each, model, tokenizer, FEW, within=0.01)  # its products are in half precision
    assert llmconf.backend(model, tokenizer).fingerprint == backend.fingerprint
    assert 0.05 < abs(score(backend) - score(llmconf.backend(base(), tokenizer))) < 5
    with pytest.raises(llmconf.InputError, match="runs as it was loaded"):
        llmconf.backend(model, tokenizer, dtype="bfloat16")


def test_a_quantisation_whose_library_is_missing_is_named(base, tmp_path):
    path = tmp_path / "base" / "config.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"quantization_config": {"quant_method": "gptq", "bits": 4}})
    )
    with pytest.raises(llmconf.BackendError, match="needs another library"):
        score(llmconf.backend(f"hf:{tmp_path / 'base'}"))


def test_weights_that_are_put_aside_on_disk(tokenizer, base, tmp_path):
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm"], "cpu")
    model = base(device_map=places | {"model.layers.1": "disk", "lm_head": "disk"}, offload_folder=tmp_path / "aside")
    backend = llmconf.backend(model, tokenizer)
    assert_exact(backend, base(), tokenizer, FEW)
    assert model.lm_head.weight.is_meta
    assert backend.fingerprint == llmconf.backend(base(), tokenizer).fingerprint
    assert_exact(llmconf.backend(f"hf:{tmp_path / 'base'}", device="auto"), base(), tokenizer, FEW)


def test_what_cannot_run_gets_a_message(tokenizer):
    with pytest.raises(llmconf.InputError, match="writes no text"):
        llmconf.backend(tiny("llama", HEADS).model, tokenizer)
    with pytest.raises(llmconf.BackendError, match="cannot be run here"):
        score(llmconf.backend(tiny("llama", HEADS, vocabulary=100), tokenizer))
