"""The host's share of scoring, which bounds the rate on a GPU: models so small that they do next to no arithmetic."""

import random
import tempfile

import transformers
from common import MODEL, best_times, public_rows, report, timed
from lm_eval.models.huggingface import HFLM
from local_scoring import with_peer, work

import llmconf

QUESTIONS = 1000
PEERS_QUESTIONS = 100
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_small_model(folder, tokenizer):
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_key_value_heads=1, **SIZES)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def compare(tokenizer, rows):
    with tempfile.TemporaryDirectory() as folder:
        save_small_model(folder, tokenizer)
        peer = HFLM(folder, dtype="float32", device="cpu")
        backend = llmconf.backend(f"hf:{folder}", device="cpu", cache=False)
        for readout, shots in (("letter", 0), ("letter", 5), ("text", 0), ("text", 5)):
            job = work(rows[5 : 5 + QUESTIONS], rows[:shots], readout)
            ours = best_times([lambda job=job: backend.loglikelihoods(*job)], rounds=5)[0] / QUESTIONS
            fewer = [part[:PEERS_QUESTIONS] for part in job]
            theirs = min(timed(with_peer, peer, size, *fewer)[0] for size in (4, 32)) / PEERS_QUESTIONS
            shown = [f"{theirs * 1e6:,.0f}", f"{ours * 1e6:,.0f}", f"{theirs / ours:.0f}x"]
            yield [f"{readout} {shots}-shot", f"{len(tokenizer):,}", *shown]


def main():
    rows = public_rows("arc_easy/test.jsonl")
    random.Random(0).shuffle(rows)
    whole = transformers.AutoTokenizer.from_pretrained(MODEL)
    # With a real vocabulary the output layer is still much arithmetic, which a GPU would do.
    small = whole.train_new_from_iterator(work(rows, [], "letter")[0], vocab_size=2048, show_progress=False)
    header = ["work", "vocabulary", "lm-eval, microseconds a question", "llmconf", "ratio"]
    report("A model of one layer, 16 wide", header, list(compare(small, rows)))


if __name__ == "__main__":
    main()
