"""Write invoice_draws.jsonl: what a small model draws for the rows of invoices.jsonl. It takes minutes on a CPU.

python eval_sets/make_invoice_draws.py
"""

import json
from pathlib import Path
from typing import Any

import llmconf

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def rounded(logprobs: Any) -> Any:
    """A draw that is no JSON has one log-probability, and any other has one for each field."""
    if isinstance(logprobs, dict):
        return {path: round(logprob, 2) for path, logprob in logprobs.items()}
    return round(logprobs, 2)


def records() -> list[dict[str, Any]]:
    """The rows and the settings are those of `llmconf demo extraction`, so the two share the cache."""
    invoices = llmconf.read_rows("invoices")
    task = llmconf.Extraction(
        MODEL, schema="invoices", few_shot=invoices[30:35], max_samples=3, max_tokens=100, temperature=0.5, cache=True
    )
    return [
        {name: record[name] for name in ("id", "context", "answer", "samples")}
        | {"logprobs": list(map(rounded, record["logprobs"]))}
        for record in task.score(invoices[35:])
    ]


if __name__ == "__main__":
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records())
    Path(__file__).with_name("invoice_draws.jsonl").write_text(lines, encoding="utf-8")
