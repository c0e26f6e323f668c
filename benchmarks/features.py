"""Every task on recorded scores: time and peak memory, as ratios to `pandas.read_json` on the same file.

Each figure comes from a process of its own. From Python, one call is held against one call of `read_json`. A command
is held against a process that imports pandas and reads the file. Time is CPU time.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import recorded_rows
from common import report

import llmconf

CALIBRATION_ROWS = 2000
JOBS = ("calibrate", "predict", "evaluate", "sweep")


class Case(NamedTuple):
    """A file of so many `rows`, each made by the function of `recorded_rows` that is named `source`."""

    title: str
    command: str
    task: str
    source: str
    rows: int


CASES = [
    Case("choice, scores alone", "choice", "MultipleChoice", "bare_choice", 300_000),
    Case("choice, with texts", "choice", "MultipleChoice", "choice", 300_000),
    Case("gate on confidences", "escalation", "Escalation", "confidence", 300_000),
    Case("gate on probabilities", "escalation", "Escalation", "bare_choice", 300_000),
    Case("regression", "regression", "Regression", "regression", 300_000),
    Case("rating", "rating", "Rating", "rating", 100_000),
    Case("pairwise", "pairwise", "Pairwise", "pairwise", 100_000),
    Case("sampling", "sampling", "Sampling", "sampling", 20_000),
    Case("claims", "claims", "ClaimFilter", "claims", 20_000),
    Case("extraction", "extraction", "Extraction", "extraction", 3000),
]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def against(self, other):
        return f"{self.seconds / other.seconds:.1f} / {self.megabytes / other.megabytes:.2f}"


def process(*arguments):
    """The cost of a whole Python process, and the last line that it printed.

    A child's peak memory is at least its parent's, so this process never holds the rows or runs a task.
    """
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(max(output.tell() - 2000, 0))
        printed = output.read().decode(errors="replace")
    if status:
        sys.exit(f"{' '.join(arguments)} failed:\n{printed}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024), printed.splitlines()[-1]


def in_python(job, task, path):
    whole, seconds = process(__file__, job, task, path)
    return whole._replace(seconds=float(seconds))


def on_the_command_line(line):
    return process("-m", "llmconf", *line.split())[0]


def with_pandas(path):
    """The cost of the call, and that of the whole process."""
    script = (
        "import pandas, time; start = time.process_time(); "
        f"pandas.read_json({path!r}, lines=True); print(time.process_time() - start)"
    )
    whole, seconds = process("-c", script)
    return whole._replace(seconds=float(seconds)), whole


def time_one_call(job, task_name, path):
    """Runs in a child. The job is first done on a few rows, so that no import is timed."""
    task = getattr(llmconf, task_name)()
    calibrated = llmconf.load("small.json")
    with Path(path).open() as file:
        few = list(map(json.loads, islice(file, 200)))
    if job == "one row":
        rounds = timeit.repeat(lambda: list(map(calibrated.predict_row, few)), timer=time.process_time, number=1)
        print(min(rounds) / len(few))
        return
    calls = [task.calibrate, calibrated.predict_many, calibrated.evaluate, task.sweep]
    call = calls[JOBS.index(job)]
    call(few)
    start = time.process_time()
    call(path)
    print(time.process_time() - start)


def written(source, first, rows):
    """The name of a file with these rows."""
    path = Path(f"{source}-{first}-{rows}.jsonl")
    if not path.exists():
        with path.open("w") as file:
            for at in range(first, first + rows):
                print(json.dumps(getattr(recorded_rows, source)(at)), file=file)
    return str(path)


def measure(case):
    """The case's row in the table for Python, and its row in that for the command line."""
    path = written(case.source, 0, case.rows)
    on_the_command_line(f"calibrate {case.command} {written(case.source, case.rows, CALIBRATION_ROWS)} -o small.json")
    read, whole = with_pandas(path)
    lines = [
        f"calibrate {case.command} {path} -o large.json",
        f"predict small.json {path}",
        f"evaluate small.json {path}",
        f"sweep {case.command} {path}",
    ]
    python = [in_python(job, case.task, path).against(read) for job in JOBS]
    one_row = f"{1e6 * in_python('one row', case.task, path).seconds:,.0f}"
    commands = [on_the_command_line(line).against(whole) for line in lines]
    about = [case.title, f"{case.rows:,}"]
    return [*about, shown(read), *python, one_row], [*about, shown(whole), *commands]


def shown(cost):
    return f"{cost.seconds:.2f} s / {cost.megabytes:,.0f} MB"


def other_work():
    """What `predict` takes for a million rows and with one very wide row, and the commands that follow it."""
    path = written("bare_choice", 0, 100_000)
    on_the_command_line(f"calibrate choice {written('bare_choice', 100_000, CALIBRATION_ROWS)} -o small.json")
    with Path("million.jsonl").open("w") as file:
        file.writelines([Path(path).read_text()] * 10)
    narrow = written("bare_choice", 0, 4000)
    Path("wide.jsonl").write_text(Path(narrow).read_text() + json.dumps({"logits": [0] * 9999 + [5], "answer": 1}))
    lines = {
        "predict, 100,000 rows": f"predict small.json {path} -o log.jsonl",
        "predict, 1,000,000 rows": "predict small.json million.jsonl",
        "predict to CSV, 100,000 rows": f"predict small.json {path} -o log.csv",
        "predict to Parquet, 100,000 rows": f"predict small.json {path} -o log.parquet",
        "evaluate --html, 100,000 rows": f"evaluate small.json {path} --html page.html",
        "predict, 4,000 rows": f"predict small.json {narrow}",
        "the same and a row of 10,000 options": "predict small.json wide.jsonl",
    }
    report(
        "Other work on choices",
        ["command", "cost"],
        [[name, shown(on_the_command_line(line))] for name, line in lines.items()],
    )


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled once, and not at each start
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        process("-c", "import llmconf.report.gates, llmconf.cli.task_options, pandas; print()")
        python, commands = zip(*map(measure, CASES), strict=True)
        header = ["task", "rows", "pandas", *JOBS]
        report("From Python: time / memory, as ratios to pandas", [*header, "one row, microseconds"], python)
        report("On the command line: time / memory, as ratios to pandas", header, commands)
        other_work()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        time_one_call(*sys.argv[1:])
    else:
        main()
