from collections import Counter

import numpy as np
import pytest
from scipy import stats

import llmconf
from tests.backends.test_transformers import HEADS, OTHERS, PACKED, SHOTS, load, tiny, torch
from tests.support import FLAN, GPT2, SMOL

pytestmark = pytest.mark.model
PROMPTS = [
    SHOTS + "Question: What is 30 plus 30?\nAnswer:",
    SHOTS + "Question: Why?\nAnswer:",
    "The capital of Peru is",
]


def greedily(model, tokenizer, prompt, count):
    inputs = tokenizer(prompt, return_tensors="pt")
    output = model.generate(
        **inputs, do_sample=False, max_new_tokens=count, return_dict_in_generate=True, output_logits=True
    )
    tokens = [token for token in output.sequences[0, -len(output.logits) :].tolist() if token != tokenizer.eos_token_id]
    logprob = sum(step[0].log_softmax(-1)[token].item() for step, token in zip(output.logits, tokens, strict=False))
    return tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False), logprob


def assert_greedy_matches(model, tokenizer):
    drawn = llmconf.backend(model, tokenizer).sample(PROMPTS, 2, max_tokens=12, temperature=0)
    for prompt, (first, second) in zip(PROMPTS, drawn, strict=True):
        text, logprob = greedily(model, tokenizer, prompt, 12)
        assert first == second and (first.text, first.logprob) == (text, pytest.approx(logprob, abs=2e-3))


@pytest.mark.parametrize("spec", [SMOL, GPT2, FLAN])
def test_greedy_text_and_likelihood_match_generate(spec):
    assert_greedy_matches(*load(spec, dtype=torch.float32))


@pytest.fixture(scope="module")
def smol():
    return load(SMOL, dtype=torch.float32)


@pytest.mark.parametrize(("kind", "sizes"), OTHERS, ids=[kind for kind, _ in OTHERS])
def test_architectures_outside_the_tree_match_generate(smol, kind, sizes):
    assert_greedy_matches(tiny(kind, sizes), smol[1])


@pytest.mark.parametrize("kind", ["mistral", "gemma2", "gemma4_text", "gpt_oss", "ministral3"])
def test_sliding_windows_in_the_tree_match_generate(smol, kind):
    assert_greedy_matches(tiny(kind, PACKED[kind]), smol[1])


@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_draws_follow_the_whole_distribution(smol, temperature):
    model, tokenizer = smol
    with torch.inference_mode():
        chances = (model(**tokenizer("My favourite", return_tensors="pt")).logits[0, -1] / temperature).softmax(-1)
    top = chances.topk(50)
    (drawn,) = llmconf.backend(smol).sample(["My favourite"], 4000, max_tokens=1, temperature=temperature)
    counts = Counter(generation.text for generation in drawn)
    observed = [counts[tokenizer.decode([token])] for token in top.indices[:15].tolist()]
    beyond_top_50 = 4000 - sum(counts[tokenizer.decode([token])] for token in top.indices.tolist())
    expected = np.array([*top.values[:15].tolist(), top.values[15:].sum().item(), 1 - top.values.sum().item()]) * 4000
    observed += [4000 - sum(observed) - beyond_top_50, beyond_top_50]
    assert stats.chisquare(observed, expected * 4000 / expected.sum()).pvalue > 0.001


def test_whole_answers_are_distributed_as_generate_draws_them(smol):
    model, tokenizer = smol
    torch.manual_seed(0)
    inputs = tokenizer("Q: Name a fruit.\nA: an", return_tensors="pt")
    rows = model.generate(**inputs, do_sample=True, top_k=0, top_p=1.0, max_new_tokens=2, num_return_sequences=600)
    theirs = Counter(tokenizer.batch_decode(rows[:, inputs.input_ids.shape[1] :], skip_special_tokens=True))
    ours = Counter(
        each.text for each in llmconf.backend(smol).sample(["Q: Name a fruit.\nA: an"], 600, max_tokens=2)[0]
    )
    common = [text for text, count in (ours + theirs).items() if count >= 12]
    table = [
        [*(counts[text] for text in common), 600 - sum(counts[text] for text in common)] for counts in (ours, theirs)
    ]
    assert len(common) > 3 and stats.chi2_contingency(table).pvalue > 0.001


@pytest.mark.parametrize("spec", [SMOL, FLAN])
def test_a_draw_depends_on_seed_prompt_and_number_alone(spec):
    def texts(prompts, n, seed=0):
        return [
            [each.text for each in drawn] for drawn in backend.sample(prompts, n, max_tokens=10, stop=["\n"], seed=seed)
        ]

    backend = llmconf.backend(spec)
    together = texts(PROMPTS, 12)
    assert [texts([prompt], 5)[0] for prompt in PROMPTS] == [drawn[:5] for drawn in together]
    assert texts(PROMPTS, 12, seed=1) != together


def test_a_stop_string_ends_a_draw_and_is_not_in_its_likelihood(smol):
    backend = llmconf.backend(smol)
    (drawn,) = backend.sample(PROMPTS[:1], 6, max_tokens=30, stop=["\n"], temperature=0.5)
    assert not any(each.truncated or "\n" in each.text for each in drawn)
    (expected,) = backend.loglikelihoods(PROMPTS[:1], [[each.text for each in drawn]])
    assert [each.logprob for each in drawn] == pytest.approx(expected, abs=1e-3)
    assert backend.sample(PROMPTS[2:], max_tokens=1, temperature=0)[0][0].truncated


def test_prompts_and_equal_draws_run_once(smol):
    model, fed = tiny("llama", HEADS), []
    model.get_input_embeddings().register_forward_pre_hook(lambda layer, given: fed.append(given[0].numel()))
    prefix = "word" + " word" * 299
    llmconf.backend(model, smol[1]).sample([prefix + " cat", prefix + " dog"], 20, max_tokens=5, temperature=0)
    assert sum(fed) == 300 + 2 * 5


def test_a_reply_that_would_pass_the_context_is_refused():
    with pytest.raises(llmconf.InputError, match="with a reply of 2,000"):
        llmconf.backend(GPT2).sample(["Hello"], max_tokens=2000)
