"""Every task on recorded scores, through Python and the command line, at three sizes. Then a million rows streamed."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from common import best_times, report

import llmconf

RNG = np.random.default_rng(7)
SIZES = (1, 5000, 50_000)
WORDS = ["river", "stone", "copper", "violet", "seven", "harbour", "lantern", "meadow"]


def choice(at):
    probs = RNG.dirichlet(np.full(5, 0.4))
    return {"choices": WORDS[:5], "probs": probs.round(6).tolist(), "answer": WORDS[RNG.choice(5, p=probs)]}


def sampling(at):
    return {"samples": [WORDS[min(k, 8) - 1] for k in RNG.geometric(RNG.uniform(0.3, 0.9), 12)], "answer": WORDS[0]}


def claims(at):
    labels = (RNG.random(8) > 0.15).tolist()
    scores = (RNG.normal(size=(8, 2)) + 2 * np.c_[labels]).round(4).tolist()
    parts = zip(WORDS, labels, scores, strict=True)
    return {"claims": [{"text": f"It is {w}.", "label": ok, "scores": {"a": a, "b": b}} for w, ok, (a, b) in parts]}


def escalation(at):
    return {"confidence": (confidence := RNG.beta(6, 1)), "correct": bool(RNG.random() < confidence)}


def regression(at):
    return {"prediction": (mean := RNG.normal()), "y": mean + RNG.normal()}


TASKS = {
    choice: llmconf.MultipleChoice,
    sampling: llmconf.Sampling,
    claims: llmconf.ClaimFilter,
    escalation: llmconf.Escalation,
    regression: llmconf.Regression,
}


def command(arguments):
    """Seconds, and peak megabytes."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(
        [sys.executable, "-m", "llmconf", *arguments.split()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        # A child inherits its parent's high-water mark, but not this one.
        peak = max(
            [
                peak,
                *(
                    int(line.split()[1])
                    for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
                    if "VmHWM" in line
                ),
            ]
        )
        time.sleep(0.005)
    assert not process.returncode, arguments
    return time.perf_counter() - start, peak // 1024


def write(name, rows, copies=1):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows) * copies)


def cells(python, arguments, rows):
    return [
        f"{1000 * best_times([python], 2 if len(rows) > 1 else 200)[0]:,.{3 if len(rows) == 1 else 0}f}",
        f"{1000 * command(arguments)[0]:,.0f}",
    ]


def tasks():
    table, streamed = [], []
    for draw, task in TASKS.items():
        name, rows = draw.__name__, [{"id": at, "question": f"Question {at}?"} | draw(at) for at in range(SIZES[-1])]
        calibrated = task().calibrate(rows[:1000])
        calibrated.save("c.json")
        jobs = {
            "calibrate": (lambda part, task=task: task().calibrate(part), f"calibrate {name} rows.jsonl -o new.json"),
            "predict": (calibrated.predict_many, "predict c.json rows.jsonl"),
            "evaluate": (calibrated.evaluate, "evaluate c.json rows.jsonl"),
        }
        for job, (python, arguments) in jobs.items():
            table.append([f"{job} {name}"])
            for part in (rows[-size:] for size in SIZES):
                write("rows.jsonl", part)
                table[-1] += cells(lambda part=part, python=python: python(part), arguments, part)
        figures = []
        for copies in (2, 20):
            write("rows.jsonl", rows, copies)
            figures += command("predict c.json rows.jsonl")
        streamed.append([name, f"{figures[2]:.0f}", str(figures[1]), str(figures[3])])
    header = [f"{size:,}: {way}" for size in SIZES for way in ("Python", "command")]
    report("Milliseconds for so many rows", ["work", *header], table)
    report("predict on the command line", ["task", "seconds for 1,000,000", "MB at 100,000", "at 1,000,000"], streamed)


def operations():
    table = []
    for size in SIZES[1:]:
        rows = [{"id": at} | regression(at) for at in range(size)]
        write("rows.jsonl", rows)
        calibrated = llmconf.Regression().calibrate([regression(at) for at in range(1000)])
        calibrated.save("c.json")
        write("log.jsonl", log := [each.to_dict() for each in calibrated.predict_many(rows)])
        jobs = {
            "monitor c.json log.jsonl rows.jsonl --false-alarm 1e-9": lambda c=calibrated, given=(log, rows): (
                llmconf.monitor(c, *given)
            ),
            "online backtest rows.jsonl": lambda rows=rows: llmconf.backtest(rows),
            "evaluate c.json rows.jsonl --html page.html": lambda c=calibrated, rows=rows: llmconf.Report(c, rows).html,
        }
        table += [
            [f"{name.partition(' c.json')[0].partition(' rows')[0]}, {size:,}", *cells(job, name, rows)]
            for name, job in jobs.items()
        ]
    report("Milliseconds; evaluate is with --html", ["work", "Python", "command"], table)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        tasks()
        operations()
