"""Drawing against a loop over `generate`, and calibrating CLM's three thresholds against TorchCP."""

import sys
from importlib.util import find_spec, module_from_spec
from itertools import product

import numpy as np
import torch
from common import MODEL, public_rows, report, timed
from transformers import AutoModelForCausalLM, AutoTokenizer

import llmconf
from llmconf.core.sets.answer_sets import TestedRule
from llmconf.core.sets.stopping import SET_SCORES, Draws, Rejecting

DRAWS, MAX_TOKENS = 20, 16


def drawing():
    rows = public_rows("triviaqa/questions.jsonl")
    block = "".join(f"Question: {row['question']}\nAnswer: {row['answer']}\n\n" for row in rows[:5])
    prompts = [f"{block}Question: {row['question']}\nAnswer:" for row in rows[5:55]]
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32),
        AutoTokenizer.from_pretrained(MODEL),
    )
    line_ends = [token for token in range(len(tokenizer)) if "\n" in tokenizer.decode([token])]
    settings = {"do_sample": True, "top_k": 0, "top_p": 1.0, "temperature": 1.0, "max_new_tokens": MAX_TOKENS}
    settings |= {"num_return_sequences": DRAWS, "eos_token_id": [tokenizer.eos_token_id, *line_ends]}

    def with_generate():
        texts = []
        for inputs in (tokenizer(prompt, return_tensors="pt") for prompt in prompts):
            new = model.generate(**inputs, **settings, pad_token_id=tokenizer.eos_token_id)[
                :, inputs.input_ids.shape[1] :
            ]
            texts += [text.partition("\n")[0] for text in tokenizer.batch_decode(new, skip_special_tokens=True)]
        return texts

    def with_llmconf():
        drawn = backend.sample(prompts, DRAWS, max_tokens=MAX_TOKENS, stop=["\n"])
        return [generation.text for generations in drawn for generation in generations]

    backend = llmconf.backend(model, tokenizer, cache=False)
    backend.sample(["Warm up"], max_tokens=2)
    (peer, theirs), (own, ours) = timed(with_generate), timed(with_llmconf)
    lengths = " / ".join(f"{np.mean(list(map(len, texts))):.1f}" for texts in (theirs, ours))
    return [
        "50 five-shot prompts x 20 draws",
        f"{peer:.1f}",
        f"{own:.2f}",
        f"{peer / own:.0f}x",
        f"characters a draw: {lengths}",
    ]


def calibrating():
    # TorchCP's top module imports vision and graph libraries, which its language-model part does not use.
    for name in ("torchcp", "torchcp.utils"):
        sys.modules[name] = module_from_spec(find_spec(name))
    from torchcp.llm.predictor.conformal_llm import ConformalLM

    rng, rows, tuning = np.random.default_rng(0), 2000, 600
    quality = rng.beta(2, 2, (rows, DRAWS)) * rng.uniform(0.3, 1, (rows, 1))
    correct = rng.random(quality.shape) < quality
    similarity = rng.random((rows, DRAWS, DRAWS)) ** 4
    similarity = np.maximum(similarity, similarity.transpose(0, 2, 1))
    peer = ConformalLM(epsilons=torch.tensor([0.2]), set_score_function_name="sum", rejection=True, alpha=0.1)
    tensors = [torch.tensor(values, dtype=torch.float32) for values in (quality, similarity, correct)]

    def with_torchcp():
        peer.scaling(tensors[0][:tuning], tensors[2][:tuning])
        peer.tuning(*(values[:tuning] for values in tensors))
        peer.calibrate_configs(*(values[tuning:] for values in tensors))

    def with_llmconf():
        draws = Draws(np.tile(np.arange(DRAWS), (rows, 1)), np.full(rows, DRAWS), similarity, quality, np.zeros(rows))
        spread = (similarity[:tuning], quality[:tuning], quality[:tuning].cumsum(axis=1))
        axes = [[-np.inf, *np.unique(np.quantile(values, np.linspace(0, 1, 25))), np.inf] for values in spread]
        grid = np.array(list(product(axes[0], axes[1], [SET_SCORES.index("sum")], axes[2])))
        parts = [[(draws[part], correct[part])] for part in (slice(tuning), slice(tuning, None))]
        TestedRule.calibrate(Rejecting(), grid, *parts, 0.2, 0.1)
        return len(grid)

    (peer_seconds, _), (own, settings) = timed(with_torchcp), timed(with_llmconf)
    return [
        "CLM, 2,000 x 20",
        f"{peer_seconds:.1f}",
        f"{own:.2f}",
        f"{peer_seconds / own:.0f}x",
        f"{settings:,} settings",
    ]


if __name__ == "__main__":
    report("Sampling", ["work", "peer s", "llmconf s", "ratio", ""], [calibrating(), drawing()])
