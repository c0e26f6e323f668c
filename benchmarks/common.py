"""What the benchmarks share: the public data, timing and printing."""

import json
import os
import platform
import sys
import time
from pathlib import Path

from llmconf.terminal import text_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def public(name):
    if "LLMCONF_PUBLIC_DATA" not in os.environ:
        sys.exit("Set LLMCONF_PUBLIC_DATA to the folder of public data sets; docs/benchmarks.md describes it.")
    return Path(os.environ["LLMCONF_PUBLIC_DATA"]) / name


def public_rows(name):
    return [json.loads(line) for line in public(name).read_text(encoding="utf-8").splitlines()]


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def best_times(functions, rounds):
    """The fastest run of each, taking turns so that a busy moment costs all alike."""
    times = [[timed(function)[0] for function in functions] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def report(title, header, rows):
    print(f"\n{title} ({os.cpu_count()} cores, {platform.machine()})\n{text_table(header, rows)}", flush=True)
