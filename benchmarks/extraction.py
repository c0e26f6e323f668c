"""How many tool calls a guard lets proceed, and how many arguments or fields are vouched for.

The calls are those of the Berkeley Function Calling Leaderboard (Yan et al. 2024). One model's are proposed, and those
of other models are the further draws.
"""

import json
import re
import warnings

import numpy as np
import pandas as pd
from common import public, report, timed

import llmconf
from llmconf import core

AGENT = "gpt-4o-mini-2024-07-18-FC"
CHEAP = [
    "gpt-3.5-turbo-0125-FC",
    "claude-3-haiku-20240307-FC",
    "gemini-1.5-flash-preview-0514",
    "open-mistral-nemo-2407-FC-Auto",
]
GATE_ALPHA = 0.05
DELTA = 0.1
FIELD_ALPHAS = (0.1, 0.05)
MAY_BE_LEFT_OUT = ""


def read_turns(others):
    """The agent's turn for each question. `others` are the models that give the draws, or None for all."""
    questions = pd.read_parquet(public("bfcl/questions.parquet"))
    replies = pd.read_parquet(public("bfcl/calls.parquet"))
    calls = {(each.id, each.model): json.loads(each.calls) for each in replies.dropna(subset="calls").itertuples()}
    verdicts = replies[replies.model == AGENT].set_index("id").correct
    others = others or sorted(set(replies.model) - {AGENT})
    rows = []
    for question in questions.itertuples():
        proposed = calls.get((question.id, AGENT))
        correct = bool(verdicts[question.id])
        rows.append(
            {
                "question": question.question,
                "proposed": proposed,
                "samples": [calls.get((question.id, model)) for model in others],
                "correct": correct,
                "answer": proposed if correct else true_calls(json.loads(question.accepted), proposed or []),
            }
        )
    return rows


def true_calls(accepted, proposed):
    """Of all the calls that the leaderboard accepts, those that are nearest to the proposed ones."""
    waiting = list(proposed)
    calls = []
    for numbered_name, options in accepted.items():
        if not isinstance(options, dict):  # one question has an argument outside its call
            continue
        name = re.sub(r"[_ ]\d+$", "", numbered_name).replace(".", "_")
        of_this_tool = [call for call in waiting if call["name"] == name]
        nearest = max(of_this_tool, key=lambda call: accepted_count(call["arguments"], options), default=None)
        if nearest:
            waiting.remove(nearest)
        calls.append({"name": name, "arguments": true_arguments(options, nearest["arguments"] if nearest else {})})
    return calls


def accepted_count(given, options):
    return sum(given.get(key) == value for key, value in true_arguments(options, given).items())


def true_arguments(options, given):
    arguments = {}
    for key, values in options.items():
        if key not in given and MAY_BE_LEFT_OUT in values:
            continue
        spelt_out = [spell_out(value, given.get(key)) for value in values if value != MAY_BE_LEFT_OUT]
        if key in given and loosely(given[key]) in map(loosely, spelt_out):
            arguments[key] = given[key]
        elif spelt_out:
            arguments[key] = spelt_out[0]
    return arguments


def spell_out(value, given):
    """An accepted object lists the options for each of its own keys."""
    if isinstance(value, dict) and all(isinstance(options, list) for options in value.values()):
        return true_arguments(value, given if isinstance(given, dict) else {})
    return [spell_out(item, None) for item in value] if isinstance(value, list) else value


def loosely(value):
    """The leaderboard compares texts without their case, spaces and some punctuation."""
    if isinstance(value, list):
        return list(map(loosely, value))
    return re.sub(r"[ ,./\-_*^]", "", value).lower() if isinstance(value, str) else value


def halves(count, size):
    for seed in range(count):
        yield seed, *np.array_split(np.random.default_rng(seed).permutation(size), 2)


def exact_agreement(row):
    def as_set(calls):
        return sorted(json.dumps(call, sort_keys=True) for call in calls or ())

    return np.mean([as_set(sample) == as_set(row["proposed"]) for sample in row["samples"]]) if row["proposed"] else -1


def gate_confidences(rows):
    """A gate over objects learns nothing, so one pass gives the confidences that it has in every half."""
    results = llmconf.Escalation(llmconf.Extraction()).calibrate(rows, GATE_ALPHA, DELTA).predict_many(rows)
    return [-1 if each.reason in ("no_call", "unreadable") else each.confidence for each in results]


def automation(confidences, rows):
    confidences = np.array(confidences)
    correct = np.array([row["correct"] for row in rows])
    shares = []
    errors = []
    for seed, labelled, new in halves(400, len(rows)):
        threshold = core.confidence_threshold(confidences[labelled], correct[labelled], GATE_ALPHA, DELTA, seed)
        proceed = new[confidences[new] > threshold]
        shares.append(len(proceed) / len(new))
        errors += [1 - correct[proceed].mean()] if len(proceed) else []
    return [f"{np.mean(shares):.1%}", f"{np.mean(errors):.1%}"]


def vouched_arguments(result, truth):
    """Count the true arguments that the result has too, with no doubt about any part of them."""
    unclaimed = [(call["name"], key, value) for call in truth for key, value in call["arguments"].items()]
    total = len(unclaimed)
    for at, call in enumerate(result.value or ()):
        for key, value in call["arguments"].items():
            doubted = any(f"{path}.".startswith(f"{at}.arguments.{key}.") for path in result.doubtful)
            if not doubted and (call["name"], key, value) in unclaimed:
                unclaimed.remove((call["name"], key, value))
    return total - len(unclaimed), total


def fields(rows, alpha):
    results = []
    for seed, labelled, new in halves(10, len(rows)):
        extractor = llmconf.Extraction().calibrate([rows[at] for at in labelled], alpha, seed=seed)
        new_rows = [rows[at] for at in new]
        seconds, predictions = timed(extractor.predict_many, new_rows)
        counts = [vouched_arguments(each, row["answer"]) for each, row in zip(predictions, new_rows, strict=True)]
        vouched, total = np.sum(counts, axis=0)
        figures = extractor.evaluate(new_rows)
        results.append([vouched / total, figures.coverage, 1 - figures.escalation_rate, seconds / len(new)])
    *shares, seconds = np.mean(results, axis=0)
    return [*(f"{share:.1%}" for share in shares), f"{1000 * seconds:.1f}"]


def invoices(columns, tune):
    """A small model's recorded draws, of which only some columns are given."""
    rows = [{name: row[name] for name in ("id", "answer", *columns)} for row in llmconf.read_rows("invoice_draws")]
    task = llmconf.Extraction(schema="invoices")
    held_out = [task.calibrate(rows, 0.1, holdout=0.3, tune=tune, seed=seed).holdout for seed in range(40)]
    return [f"{share:.1%}" for share in np.mean([[each.retention, each.coverage] for each in held_out], axis=0)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", llmconf.LlmconfWarning)
    designs = {"4 cheap models": read_turns(CHEAP), "all 14 others": read_turns(None)}
    gates = []
    for name, rows in designs.items():
        gates.append([name, "exact agreement", *automation(list(map(exact_agreement, rows)), rows)])
        gates.append([name, "llmconf", *automation(gate_confidences(rows), rows)])
    report(
        f"Calls that proceed, alpha {GATE_ALPHA}, delta {DELTA}, 400 halves",
        ["draws", "confidence", "proceed", "wrong of those"],
        gates,
    )
    report(
        "Arguments, 10 halves",
        ["draws", "alpha", "true arguments vouched for", "coverage", "turns with no doubt", "ms a turn"],
        [[name, f"{alpha:g}", *fields(rows, alpha)] for name, rows in designs.items() for alpha in FIELD_ALPHAS],
    )
    every_column = ["samples", "context", "logprobs"]
    report(
        "Invoices, alpha 0.1, 40 splits",
        ["confidence", "fields vouched for", "coverage"],
        [
            ["agreement alone", *invoices(["samples"], tune=False)],
            ["with grounding and token probability", *invoices(every_column, tune=False)],
            ["with learnt weights (the default)", *invoices(every_column, tune=True)],
        ],
    )
