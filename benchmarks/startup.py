"""The time of a new process, against one that imports MAPIE's classifier."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from common import best_times, report

COMMANDS = {
    "import mapie.classification": [sys.executable, "-c", "import mapie.classification"],
    "import llmconf": [sys.executable, "-c", "import llmconf"],
    "from llmconf import MultipleChoice": [sys.executable, "-c", "from llmconf import MultipleChoice"],
    "llmconf --help": [Path(sys.executable).with_name("llmconf"), "--help"],
}

if __name__ == "__main__":
    runs = [partial(subprocess.run, command, check=True, capture_output=True) for command in COMMANDS.values()]
    times = best_times(runs, rounds=10)
    table = [
        [name, f"{time * 1000:.0f}", f"{times[0] / time:.1f}x"] for name, time in zip(COMMANDS, times, strict=True)
    ]
    report("Start-up, best of 10", ["command", "ms", "ratio"], table)
