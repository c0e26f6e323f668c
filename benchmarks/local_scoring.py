"""Scoring ARC-Easy against lm-evaluation-harness: the same weights, dtype and tokens, and no cache."""

import argparse
import random
from statistics import geometric_mean

import numpy as np
import torch
from common import MODEL, best_times, public_rows, report, timed
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from transformers.pytorch_utils import Conv1D

import llmconf

BATCH_SIZES = (1, 2, 4, 8, 16, 32)


def prompt(row, readout):
    if readout == "text":
        return f"Question: {row['question']}\nAnswer:", [f" {choice}" for choice in row["choices"]]
    letters = "ABCDE"[: len(row["choices"])]
    options = "".join(f"{letter}. {choice}\n" for letter, choice in zip(letters, row["choices"], strict=True))
    return f"Question: {row['question']}\n{options}Answer:", [f" {letter}" for letter in letters]


def work(rows, examples, readout):
    block = ""
    for example in examples:
        context, continuations = prompt(example, readout)
        block += f"{context}{continuations[example['answer']]}\n\n"
    contexts, continuations = zip(*(prompt(row, readout) for row in rows), strict=True)
    return [block + context for context in contexts], continuations


def with_peer(peer, batch_size, contexts, continuations):
    peer.batch_size_per_gpu = batch_size
    pairs = [(context, text) for context, texts in zip(contexts, continuations, strict=True) for text in texts]
    instances = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(pairs)]
    return np.array([logprob for logprob, _ in peer.loglikelihood(instances, disable_tqdm=True)])


def with_llmconf(model, contexts, continuations, onednn=True):
    torch.backends.mkldnn.enabled = onednn
    # A new backend each time, which knows no prefix yet.
    backend = llmconf.backend(f"hf:{model.model}", dtype=model.dtype, device=model.device, cache=False)
    backend.loglikelihoods(["Warm"], [[" up"]])
    seconds, results = timed(backend.loglikelihoods, contexts, continuations)
    torch.backends.mkldnn.enabled = True
    return seconds, np.concatenate(results)


def share_of_peak(arguments, contexts, continuations):
    """The arithmetic of the linear layers, per second of scoring, against the best rate of one large product."""
    done, linear = [0], (torch.nn.Linear, Conv1D)

    def count(module, inputs, output):
        done[0] += 2 * inputs[0].shape[-1] * output.numel() if isinstance(module, linear) else 0

    with torch.nn.modules.module.register_module_forward_hook(count):
        with_llmconf(arguments, contexts, continuations, onednn=False)  # so that each layer is called as itself
    rate = done[0] / with_llmconf(arguments, contexts, continuations)[0]
    size = 2048 if arguments.device == "cpu" else 8192
    matrix = torch.randn(size, size, device=arguments.device, dtype=getattr(torch, arguments.dtype))
    products = [lambda: [matrix @ matrix for _ in range(3)][-1][0, 0].item()]
    if arguments.device == "cpu":
        products.append(
            lambda: [torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], "") for _ in range(3)]
        )
    peak = 6 * size**3 / min(best_times(products, rounds=4))
    return f"{rate / 1e9:,.0f} of {peak / 1e9:,.0f} ({rate / peak:.0%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--questions", type=int, default=128)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    rows = public_rows("arc_easy/test.jsonl")
    random.Random(0).shuffle(rows)
    examples, questions = rows[:5], rows[5 : 5 + arguments.questions]
    peer = HFLM(arguments.model, dtype=arguments.dtype, device=arguments.device)
    with_peer(peer, 8, *work(questions[:8], [], "text"))

    table, ratios, on_cpu = [], [], arguments.device == "cpu"
    for readout, shots in (("letter", 0), ("letter", 5), ("text", 0), ("text", 5)):
        # The search gives the peer at least 32 sequences, and more where they are short.
        sample = questions[: (32 if shots else 128) // (4 if readout == "text" else 1)] if on_cpu else questions[:256]
        trial = work(sample, examples[:shots], readout)
        best = min(
            BATCH_SIZES if on_cpu else (32, 64, 128, 256),
            key=lambda size, trial=trial: timed(with_peer, peer, size, *trial)[0],
        )
        job = work(questions, examples[:shots], readout)
        peer_seconds, expected = timed(with_peer, peer, best, *job)
        seconds, found = with_llmconf(arguments, *job)
        tree_seconds, _ = with_llmconf(arguments, *job, onednn=False)
        ratios.append((peer_seconds / seconds, peer_seconds / tree_seconds))
        rates = [f"{len(questions) / taken:.1f}" for taken in (peer_seconds, seconds)]
        shown = [f"{ratio:.1f}x" for ratio in ratios[-1]]
        table.append([f"{readout} {shots}-shot", str(best), *rates, *shown, f"{np.abs(found - expected).max():.0e}"])
        table[-1].append(share_of_peak(arguments, *job))
    table.append(
        ["geometric mean", "", "", "", *(f"{geometric_mean(r):.1f}x" for r in zip(*ratios, strict=True)), "", ""]
    )
    header = [
        "work",
        "best batch",
        "lm-eval q/s",
        "llmconf q/s",
        "ratio",
        "without oneDNN",
        "largest gap, nats",
        "GFLOP/s",
    ]
    report(f"{arguments.model}, {len(questions)} ARC-Easy questions", header, table)


if __name__ == "__main__":
    main()
