"""Peak memory of a process that scores 100 questions, and of one that scores 10,000."""

import multiprocessing
import resource
import sys
from itertools import cycle, islice

from common import MODEL, report

import llmconf
from llmconf.data.tables import read_table


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(count):
    rows = list(islice(cycle(read_table("world_facts").rows), count))
    contexts = [f"Question {number}: {row['question']}\nAnswer:" for number, row in enumerate(rows)]
    continuations = [[f" {choice}" for choice in row["choices"]] for row in rows]
    llmconf.backend(f"hf:{MODEL}", device="cpu", cache=False).loglikelihoods(contexts, continuations)
    return peak_megabytes()


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        few, many = fresh_processes.map(measure, (100, 10_000), chunksize=1)
    table = [["100", f"{few:.0f}", "1.00"], ["10,000", f"{many:.0f}", f"{many / few:.2f}"]]
    report(f"Peak memory, {MODEL}", ["questions", "MB", "ratio"], table)
