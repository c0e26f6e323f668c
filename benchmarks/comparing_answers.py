"""How often worked solutions match their own answers and wrong ones, and what comparing short answers costs."""

import re
import time

from common import public_rows, report

import llmconf
from llmconf.tasks.sampling.text_rules import text_rule

SAMPLES = "triviaqa_samples/samples.jsonl"


def raised(answer):
    """The answer with its first number raised by one."""
    return re.sub(r"\d+", lambda digits: str(int(digits[0]) + 1), answer, count=1)


def solutions(name, admit, pairs):
    rule = text_rule(admit, final_only=False)
    readable = [(solution, answer) for solution, answer in pairs if rule.fault_in([answer]) is None]
    wrong = [(solution, raised(answer)) for solution, answer in readable if raised(answer) != answer]
    start = time.perf_counter()
    own, other = (sum(rule.accepts(solution, [answer]) for solution, answer in each) for each in (readable, wrong))
    milliseconds = 1000 * (time.perf_counter() - start) / len(readable)
    return [name, admit, f"{own} of {len(readable)}", f"{other} of {len(wrong)}", f"{milliseconds:.1f}"]


def short_answers():
    """Calibrate once, before any text is in a cache."""
    rows = [{name: row[name] for name in ("id", "answer", "samples")} for row in public_rows(SAMPLES)]
    task = llmconf.Sampling(admit="match")
    start = time.process_time()
    task.calibrate(rows, alpha=0.4)
    return [f"{sum(len(row['samples']) for row in rows):,}", f"{1000 * (time.process_time() - start):.0f}"]


if __name__ == "__main__":
    report("Calibrating on short answers (TriviaQA)", ["draws", "CPU ms"], [short_answers()])
    math = [(row["solution"], row["answer"].strip()) for row in public_rows("math/solutions.jsonl")]
    bare = [(row["solution"], row["answer"]) for row in public_rows("gsm8k/test.jsonl")]
    marked = [(f"{solution}\n#### {answer}", answer) for solution, answer in bare]
    table = [
        solutions("MATH", "match", math),
        solutions("MATH", "number", math),
        solutions("GSM8K", "match", marked),
        solutions("GSM8K", "number", marked),
        solutions("GSM8K without ####", "number", bare),
    ]
    report("Worked solutions", ["data", "admit", "own answer", "answer + 1", "ms a row"], table)
