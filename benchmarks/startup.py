"""The time of a new process, against one that imports MAPIE's classifier. The commands work on 300 rows."""

import compileall
import os
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import best_times, report
from http_load import recorded, recorded_gate

import llmconf
from llmconf.data.outputs import write_rows

IMPORTS = ("import mapie.classification", "import llmconf", "from llmconf import MultipleChoice")
COMMANDS = (
    "--help",
    "predict gate.json rows.jsonl",
    "estimate rows.jsonl --truth correct --judge confidence",
    "review queue.db --list",
    "monitor gate.json log.jsonl rows.jsonl",
)


def write_inputs(folder):
    rng, gate = random.Random(1), recorded_gate()
    rows = [recorded(rng, name) for name in range(300)]
    gate.save(folder / "gate.json")
    llmconf.Router(gate, llmconf.ReviewQueue(folder / "queue.db"), log=folder / "log.jsonl").route_many(rows)
    write_rows(folder / "rows.jsonl", [row | {"correct": rng.random() < row["confidence"]} for row in rows])


if __name__ == "__main__":
    # pip does this for an installed package, such as MAPIE. Python may have been told not to for a checkout.
    compileall.compile_dir(Path(llmconf.__file__).parent, quiet=1)
    commands = {line: [sys.executable, "-c", line] for line in IMPORTS}
    commands |= {f"llmconf {line.split()[0]}": [sys.executable, "-m", "llmconf", *line.split()] for line in COMMANDS}
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        environment = os.environ | {"LLMCONF_CACHE_DIR": scratch}
        run = partial(subprocess.run, check=True, capture_output=True, cwd=scratch, env=environment)
        times = best_times([partial(run, command) for command in commands.values()], rounds=5)
    table = [
        [name, f"{time * 1000:.0f}", f"{times[0] / time:.1f}x"] for name, time in zip(commands, times, strict=True)
    ]
    report("Start-up, best of 5", ["command", "ms", "ratio"], table)
