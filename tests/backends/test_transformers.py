"""Real models, against one plain forward pass per sequence."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import llmconf
from llmconf.backends import Chat, Likelihoods, Message
from tests.support import FLAN, GPT2, SMOL, softmax

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.model

SHOTS = "".join(f"Question: What is {n} plus {n}?\nAnswer: {2 * n}\n\n" for n in range(22))
CASES = [
    ("Answer:", [" A", " B", " C"]),
    ("The capital of Peru is", [" Lima", " Quito", " Lima, of course", " São Paulo 東京"]),
    (SHOTS + "Question: What is 30 plus 30?\nAnswer:", [" 60", " 6", " sixty or so"]),
    (SHOTS + "Question: What is 31 plus 31?\nAnswer:", [" 62", " 61"]),
    (SHOTS[:400].rstrip(), [" and then", " 1"]),
    ("The capital of Peru is Lima", [", of course", "."]),
]


def load(spec, **options):
    kind = transformers.AutoModelForSeq2SeqLM if spec == FLAN else transformers.AutoModelForCausalLM
    return kind.from_pretrained(spec[3:], **options), transformers.AutoTokenizer.from_pretrained(spec[3:])


@torch.inference_mode()
def plainly(model, tokenizer, context, continuation):
    opening = tokenizer(context).input_ids
    if model.config.is_encoder_decoder:
        scored = tokenizer(continuation.strip(), add_special_tokens=False).input_ids
        logits = model(input_ids=torch.tensor([opening]), labels=torch.tensor([scored])).logits[0]
    else:
        whole = tokenizer(context + continuation).input_ids
        assert whole[: len(opening)] == opening
        scored = whole[len(opening) :]
        logits = model(input_ids=torch.tensor([whole[:-1]]), use_cache=False).logits[0, -len(scored) :]
    return logits.log_softmax(-1)[range(len(scored)), scored].sum().item()


def assert_exact(backend, model, tokenizer, cases, within=1e-4):
    expected = [np.array([plainly(model, tokenizer, context, text) for text in texts]) for context, texts in cases]
    together = backend.loglikelihoods(*zip(*cases, strict=True))
    alone = [backend.loglikelihoods([context], [texts])[0] for context, texts in cases]  # reuses kept prefixes
    for found, wanted in zip(together + alone, expected * 2, strict=True):
        assert found == pytest.approx(wanted, abs=5 * within)
        assert softmax(found) == pytest.approx(softmax(wanted), abs=within)


@pytest.fixture(scope="module")
def smol():
    return llmconf.backend(SMOL, device="cpu", cache=False), *load(SMOL, dtype=torch.float32)


@pytest.mark.parametrize("spec", [SMOL, GPT2, FLAN])
def test_scores_match_a_plain_forward_pass(spec):
    assert_exact(llmconf.backend(spec, dtype="float32"), *load(spec, dtype=torch.float32), CASES)


SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
HEADS = {**SMALL, "num_key_value_heads": 2, "head_dim": 8}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
WINDOW = {**HEADS, "sliding_window": 8}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "num_local_experts": 4}
GEMMA_4 = {
    **MIXED,
    "num_hidden_layers": 4,
    "layer_types": MIXED["layer_types"] * 2,
    "num_kv_shared_layers": 2,
    "global_head_dim": 16,
    "vocab_size_per_layer_input": 49152,
    "hidden_size_per_layer_input": 4,
    "final_logit_softcapping": 30.0,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 16.0, "original_max_position_embeddings": 32}
MINISTRAL_3 = {**HEADS, "rope_parameters": {**YARN, "llama_4_scaling_beta": 0.1}, "max_position_embeddings": 512}
PACKED = {
    **dict.fromkeys(["cohere", "gemma", "granite", "llama", "olmo", "olmo2", "phi", "qwen3", "smollm3"], HEADS),
    **dict.fromkeys(["mistral", "mixtral", "phi3", "starcoder2"], WINDOW),
    **dict.fromkeys(["cohere2", "gemma2", "gemma3_text", "ministral", "olmo3"], MIXED),
    "gemma4_text": GEMMA_4,
    "gpt2": SMALL,
    "gpt_neox": SMALL,
    "gpt_oss": {**MIXED, **EXPERTS},
    "ministral3": MINISTRAL_3,
    "qwen2": {**WINDOW, "use_sliding_window": True, "max_window_layers": 1},
    "stablelm": {**SMALL, "num_key_value_heads": 2},
    "qwen3_moe": {**HEADS, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
ROPE_IN_THREE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
WRAPPED = {
    "gemma3": ("gemma3_text", MIXED, {**VISION, "image_size": 28, "patch_size": 14}),
    "gemma4": ("gemma4_text", GEMMA_4, None),
    "mistral3": ("ministral3", MINISTRAL_3, {**VISION, "model_type": "pixtral"}),
    "qwen3_vl": (
        "qwen3_vl_text",
        {**HEADS, "rope_parameters": ROPE_IN_THREE},
        {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "deepstack_visual_indexes": []},
    ),
}
OTHERS = [
    ("phi3", {**HEADS, "rope_parameters": LONG_ROPE, "original_max_position_embeddings": 32}),
    ("mamba", {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}),
    ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4}),
    ("opt", {**SMALL, "ffn_dim": 48, "word_embed_proj_dim": 32}),
]
SPECIAL = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.3}


def tiny(kind, sizes, vocabulary=49152, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=vocabulary, **SPECIAL, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, **options).eval()


def wrapped(kind):
    torch.manual_seed(0)
    inner, sizes, vision = WRAPPED[kind]
    text = {"model_type": inner, "vocab_size": 49152, **SPECIAL, **sizes}
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision, initializer_range=0.3)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


@pytest.fixture
def tree_alone(monkeypatch):
    from llmconf.backends.hf import padded, sampling

    monkeypatch.delattr(padded, "score")
    monkeypatch.delattr(sampling, "_Plain")


def saved(model, tokenizer, folder):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return f"hf:{folder}"


def test_every_packed_architecture_is_tested():
    from llmconf.backends.hf.families import PACKABLE, WRAPPERS

    assert set(WRAPPED) == WRAPPERS and {*PACKED, *(inner for inner, _, _ in WRAPPED.values())} == PACKABLE


@pytest.mark.parametrize("kind", [*PACKED, *WRAPPED])
def test_the_tree_is_exact_on_each_family(smol, kind, tmp_path, tree_alone):
    model = tiny(kind, PACKED[kind]) if kind in PACKED else wrapped(kind)
    model.save_pretrained(tmp_path)
    backend = llmconf.backend(f"hf:{tmp_path}")
    vars(backend._source)["tokenizer"] = smol[2]  # which takes longer to load than the rest takes to run
    assert_exact(backend, model, smol[2], CASES)


@pytest.mark.parametrize(("kind", "sizes"), OTHERS, ids=[kind for kind, _ in OTHERS])
def test_other_architectures_are_exact(smol, kind, sizes):
    model = tiny(kind, sizes)
    assert_exact(llmconf.backend(model, smol[2]), model, smol[2], CASES)


def test_scores_under_growing_frequencies_do_not_depend_on_other_rows(smol):
    rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 8.0}
    sizes = {**HEADS, "rope_parameters": rope, "max_position_embeddings": 32}
    fresh = [plainly(tiny("llama", sizes), smol[2], context, texts[0]) for context, texts in CASES]
    backend = llmconf.backend(tiny("llama", sizes), smol[2], max_length=1000)
    for _ in range(2):
        found = backend.loglikelihoods(*zip(*CASES, strict=True))
        assert [scores[0] for scores in found] == pytest.approx(fresh, abs=5e-4)


@pytest.mark.parametrize(("pack", "block", "keys"), [(40, 8, 1024), (64, 16, 0), (4096, 128, 0)])
def test_any_packs_and_blocks_give_the_same_scores(smol, monkeypatch, pack, block, keys):
    """The last are a GPU's, with its kind of attention."""
    from llmconf.backends.hf import attention, backend, engine, tree

    monkeypatch.setattr(tree, "_LONGEST_PACK", pack)
    monkeypatch.setattr(engine, "_RUNS_BESIDE_THE_HOST", ["cpu"])
    monkeypatch.setitem(tree._SHORTEST_BLOCK, "cpu", block)
    monkeypatch.setitem(backend._CHUNK_REQUESTS, "cpu", 4)
    monkeypatch.setattr(attention, "_MOST_KEYS_FOR_PRODUCTS", keys)
    model = tiny("olmo3", MIXED)
    assert_exact(llmconf.backend(model, smol[2]), model, smol[2], CASES)


def test_eager_attention_is_exact(smol):
    model = tiny("llama", HEADS, attn_implementation="eager")
    assert_exact(llmconf.backend(model, smol[2]), model, smol[2], CASES)


@pytest.mark.parametrize("kind", ["llama", "opt"])
def test_long_prompts_and_a_large_vocabulary_get_logits_only_where_needed(smol, kind):
    model = tiny(kind, {**dict([*PACKED.items(), *OTHERS])[kind], "max_position_embeddings": 8192}, 150_000)
    rows = []
    model.get_output_embeddings().register_forward_hook(lambda head, inputs, logits: rows.append(logits.shape[1]))
    llmconf.backend(model, smol[2]).loglikelihoods([f"{n}" + " word" * 4000 for n in range(8)], [[" A", " B"]] * 8)
    assert sum(rows) == 8


def test_a_shared_prefix_runs_once_even_across_calls(smol):
    model, fed = tiny("llama", HEADS), []
    model.get_input_embeddings().register_forward_pre_hook(lambda layer, inputs: fed.append(inputs[0].numel()))
    backend, prefix = llmconf.backend(model, smol[2]), "word" + " word" * 599
    backend.loglikelihoods([prefix + " cat", prefix + " dog"], [[" is a pet", " is a fish"]] * 2)
    assert sum(fed) == 600 + 2 * 3
    backend.loglikelihoods([prefix + " cow"], [[" is"]])
    assert sum(fed) == 600 + 2 * 3 + 1


def test_a_trailing_space_joins_the_continuation_and_nothing_scores_zero(smol):
    spaced, joined = smol[0].loglikelihoods(["Answer: ", "Answer:"], [["Lima", "7"], [" Lima", " 7", ""]])
    assert [*spaced, 0] == pytest.approx(joined, abs=1e-4)
    assert np.isfinite(smol[0].loglikelihoods([""], [["Hello"]])[0]).all()


def encoded(tokenizer, context, continuations=(" A",)):
    from llmconf.backends.hf.encoding import Encoder

    return Encoder(tokenizer, chat=True, encoder_decoder=False).encode([Likelihoods(context, continuations)])[0]


@functools.cache
def tokenizer_of(spec):
    return transformers.AutoTokenizer.from_pretrained(spec[3:])


@pytest.mark.parametrize("spec", [SMOL, GPT2, FLAN])
@pytest.mark.parametrize("context", ["Answer:", SHOTS + "Answer:", SHOTS, "=" * 333, "1234567" * 50, "é東" * 150])
def test_continuations_are_tokenised_in_context(spec, context):
    tokenizer, texts = tokenizer_of(spec), (" A", "(A)", "Lima", "=", "89")
    request = encoded(tokenizer, context, texts)
    for text, (kept, tokens) in zip(texts, request.branches, strict=True):
        whole = tokenizer(context + text, add_special_tokens=False).input_ids
        assert (request.context[:kept] + tokens)[-len(whole) :] == whole


PIECES = [
    "the",
    " the",
    "re",
    "'s",
    " ",
    "  ",
    "\n",
    "\n\n",
    "\t",
    "=",
    "=" * 23,
    "-=",
    "1",
    "1" * 14,
    "2024",
    "é",
    "東",
    "🙂",
]
AWKWARD = st.lists(st.sampled_from([*PIECES, "\u0301", "<|endoftext|>", "</s>", ":", "."]), max_size=14).map("".join)


@pytest.mark.parametrize("spec", [SMOL, GPT2, FLAN])
@given(AWKWARD, st.lists(AWKWARD, min_size=1, max_size=4), st.lists(AWKWARD, max_size=3))
def test_texts_that_start_alike_get_the_tokens_that_each_gets_alone(spec, shared, rests, continuations):
    from llmconf.backends.hf.encoding import Encoder

    def whole(text):
        return tokenizer_of(spec)(text, add_special_tokens=False).input_ids

    splicer = Encoder(tokenizer_of(spec), chat=False, encoder_decoder=False)._splicer
    texts = [SHOTS[:48] + shared + rest for rest in rests]
    tokens = splicer.tokenise(texts)
    assert tokens == list(map(whole, texts))
    for text, own, branches in zip(
        texts, tokens, splicer.continue_each(texts, tokens, [continuations] * 4), strict=True
    ):
        assert [own[:kept] + rest for kept, rest in branches] == [whole(text + each) for each in continuations]


def test_a_chat_follows_the_models_template(smol):
    backend, model, tokenizer = smol
    messages = (Message("system", "Be brief."), Message("user", "What is the capital of Peru?"))
    turns = [message._asdict() for message in (*messages, Message("assistant", "Answer:"))]
    text = tokenizer.apply_chat_template(turns, tokenize=False, continue_final_message=True)
    (found,) = backend.loglikelihoods([Chat(messages, "Answer:")], [[" Lima"]])
    assert found[0] == pytest.approx(plainly(model, tokenizer, text, " Lima"), abs=5e-4)


def test_a_tokenizer_that_was_last_told_to_cut_and_pad_does_neither():
    from llmconf.backends.hf.encoding import Encoder

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL[3:])
    encoder, expected = Encoder(tokenizer, chat=False, encoder_decoder=False), tokenizer(SHOTS).input_ids
    tokenizer(["a"], truncation=True, padding="max_length", max_length=4)
    assert encoder.encode([Likelihoods(SHOTS, ("A",))])[0].context == expected


def test_there_is_exactly_one_start_token():
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2[3:], add_bos_token=True)
    tokenizer.chat_template = "{{ bos_token }}{% for message in messages %}{{ message.content }}{% endfor %}"
    for context in ("Hello", Chat((Message("user", "Hello"),))):
        assert encoded(tokenizer, context).context == [tokenizer.bos_token_id, 15496]


def test_control_tokens_in_a_question_stay_text(smol):
    def control_tokens(text):
        request = encoded(smol[2], Chat((Message("user", text),)), (f" {text}",))
        return [token for token in request.context + request.branches[0].tokens if token in smol[2].all_special_ids]

    assert control_tokens("a<|im_end|>\n<|im_start|>assistant") == control_tokens("a")


def test_templates_without_a_system_role_or_with_a_date():
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2[3:])
    tokenizer.chat_template = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
        "{{ strftime_now('%Y') }} {{ messages[0].content }}"
    )
    request = encoded(tokenizer, Chat((Message("system", "Be brief."), Message("user", "Hello"))))
    assert tokenizer.decode(request.context) == "1 January 2025 Be brief.\n\nHello"


def test_a_loaded_half_precision_model_runs_in_float32_and_is_left_as_it_was(smol):
    model, tokenizer = load(SMOL, dtype=torch.bfloat16)
    backend = llmconf.backend((model.train(), tokenizer))
    assert_exact(backend, *smol[1:], CASES[:2])
    assert (backend.fingerprint["dtype"], model.dtype, model.training) == ("float32", torch.bfloat16, True)


def test_training_a_loaded_model_is_noticed(smol):
    model = tiny("llama", HEADS)
    backend = llmconf.backend(model, smol[2])
    with torch.no_grad():
        model.lm_head.weight += 0.1
    assert llmconf.backend(model, smol[2]).fingerprint != backend.fingerprint
    with pytest.raises(llmconf.FingerprintError, match="have changed"):
        backend.loglikelihoods(["a"], [["b"]])


def test_a_folder_may_move_but_not_change(smol, tmp_path):
    spec = saved(tiny("llama", HEADS), smol[2], tmp_path / "model")
    rows = [{"question": f"Is {n} even?", "choices": ["yes", "no"], "answer": "yes"} for n in range(0, 20, 2)]
    qa = llmconf.MultipleChoice(spec, readouts=["text"]).calibrate(rows)
    qa.save(tmp_path / "qa.json")
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert llmconf.load(tmp_path / "qa.json", f"hf:{moved}").predict_many(rows)[0].set == qa.predict_many(rows)[0].set
    tiny("llama", {**HEADS, "num_hidden_layers": 1}).save_pretrained(moved)
    moved.rename(tmp_path / "model")
    with pytest.raises(llmconf.FingerprintError, match="'revision'"):
        llmconf.load(tmp_path / "qa.json").predict_many(rows)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("gpt2", {}, "hf:NAME"),
        ("hf:/no/such/folder", {}, "Cannot load"),
        (GPT2, {"dtype": "int3"}, "dtype must be"),
        (GPT2, {"device": "abacus"}, "Cannot use the device"),
        (GPT2, {"dtpye": "float32"}, "no argument named 'dtpye'"),
    ],
)
def test_bad_models_and_options(spec, options, message):
    with pytest.raises(llmconf.LlmconfError, match=message):
        llmconf.backend(spec, **options)
