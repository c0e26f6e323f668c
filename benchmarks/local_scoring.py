"""Scoring ARC-Easy against lm-evaluation-harness: the same weights, dtype and tokens, and no cache."""

import argparse
import random
from statistics import geometric_mean

import numpy as np
import torch
from common import MODEL, public_rows, report, timed
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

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
    backend = llmconf.backend(f"hf:{model}", dtype="float32", device="cpu", cache=False)  # knows no prefix yet
    backend.loglikelihoods(["Warm"], [[" up"]])
    torch.backends.mkldnn.enabled = onednn
    seconds, results = timed(backend.loglikelihoods, contexts, continuations)
    torch.backends.mkldnn.enabled = True
    return seconds, np.concatenate(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--questions", type=int, default=128)
    arguments = parser.parse_args()
    rows = public_rows("arc_easy/test.jsonl")
    random.Random(0).shuffle(rows)
    examples, questions = rows[:5], rows[5 : 5 + arguments.questions]
    peer = HFLM(arguments.model, dtype="float32", device="cpu")
    with_peer(peer, 8, *work(questions[:8], [], "text"))

    table, ratios = [], []
    for readout, shots in (("letter", 0), ("letter", 5), ("text", 0), ("text", 5)):
        # The search gives the peer at least 32 sequences, and more where they are short.
        sample = questions[: (32 if shots else 128) // (4 if readout == "text" else 1)]
        trial = work(sample, examples[:shots], readout)
        best = min(BATCH_SIZES, key=lambda size, trial=trial: timed(with_peer, peer, size, *trial)[0])
        job = work(questions, examples[:shots], readout)
        peer_seconds, expected = timed(with_peer, peer, best, *job)
        seconds, found = with_llmconf(arguments.model, *job)
        tree_seconds, _ = with_llmconf(arguments.model, *job, onednn=False)
        ratios.append((peer_seconds / seconds, peer_seconds / tree_seconds))
        rates = [f"{len(questions) / taken:.1f}" for taken in (peer_seconds, seconds)]
        shown = [f"{ratio:.1f}x" for ratio in ratios[-1]]
        table.append([f"{readout} {shots}-shot", str(best), *rates, *shown, f"{np.abs(found - expected).max():.0e}"])
    table.append(["geometric mean", "", "", "", *(f"{geometric_mean(r):.1f}x" for r in zip(*ratios, strict=True)), ""])
    header = ["work", "best batch", "lm-eval q/s", "llmconf q/s", "ratio", "without oneDNN", "largest gap, nats"]
    report(f"{arguments.model}, {len(questions)} ARC-Easy questions", header, table)


if __name__ == "__main__":
    main()
