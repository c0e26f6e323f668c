"""`estimate` and `compare`, beside ppi-python's PPI++ on the same samples. `evals.py speed` gives the times alone."""

import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from common import best_times, public, report
from ppi_py import classical_mean_ci, ppi_mean_ci
from scipy.stats import beta

import llmconf

ROWS = 3000
TRIALS = 1000
PEER_SCRIPT = """
import sys, pandas, ppi_py
rows = pandas.read_csv(sys.argv[1])
labelled, others = rows[rows.human.notna()], rows[rows.human.isna()]
print(ppi_py.ppi_mean_ci(labelled.human.values, labelled.judge.values, others.judge.values, alpha=0.05))
"""


def judged(rng, rate, labels, rows=ROWS):
    """A judge that is right 97% of the time. The rows are independent, so the first ones are a random sample."""
    truth = (rng.random(rows) < rate).astype(float)
    judge = np.where(rng.random(rows) < 0.97, truth, 1 - truth)
    return pandas.DataFrame({"human": np.where(np.arange(rows) < labels, truth, np.nan), "judge": judge})


def ppi(frame, judge="judge", alpha=0.05):
    truth, scores = frame["human"].to_numpy(), frame[judge].to_numpy()
    labelled = ~np.isnan(truth)
    lower, upper = ppi_mean_ci(truth[labelled], scores[labelled], scores[~labelled], alpha=alpha)
    return lower.item(), upper.item()


def ours(frame, judges="judge", **settings):
    found = llmconf.estimate(frame, "human", judges, **settings)
    return found.lower, found.upper


def clopper_pearson_width(labels):
    passes, failures = labels.sum(), len(labels) - labels.sum()
    lower = beta.ppf(0.025, passes, failures + 1) if passes else 0
    return (beta.ppf(0.975, passes + 1, failures) if failures else 1) - lower


def covered(intervals, truth):
    return np.mean([lower <= truth <= upper for lower, upper in intervals])


def mean_width(intervals):
    return np.mean([upper - lower for lower, upper in intervals])


def rates():
    designs = [(0.95, 50), (0.95, 100), (0.95, 200), (0.95, 30), (0.5, 100), (0.8, 100), (0.99, 100), (1, 100)]
    methods = {"default": ours, "exact": partial(ours, exact=True), "PPI++": ppi}
    table = []
    for rate, labels in designs:
        rng = np.random.default_rng(labels)
        frames = [judged(rng, rate, labels) for _ in range(TRIALS)]
        plain = np.mean([clopper_pearson_width(frame["human"].to_numpy()[:labels]) for frame in frames])
        found = [list(map(method, frames)) for method in methods.values()]
        cells = [f"{covered(each, rate):.3f} at {mean_width(each) / plain:.2f}" for each in found]
        table.append([f"{rate:g}", str(labels), *cells])
    report("Coverage at a nominal 0.95, and width over Clopper-Pearson's", ["rate", "labels", *methods], table)


def worst_rates():
    table = []
    for labels in (30, 50, 100, 200):
        rng = np.random.default_rng(labels)
        coverages = {
            rate: covered([ours(judged(rng, rate, labels)) for _ in range(TRIALS)], rate)
            for rate in (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 1)
        }
        worst = min(coverages, key=coverages.get)
        table.append([str(labels), f"{coverages[worst]:.3f}", f"{worst:g}"])
    report("The default's least coverage at 13 rates from 0.5 to 1", ["labels", "coverage", "at rate"], table)


def hanna(labels=100, trials=300):
    """A label's worth is the squared ratio of mean widths. Coverage is that of the mean over all 1,056 stories."""
    ratings = pandas.read_parquet(public("hanna/ratings.parquet"))
    judges = [name for name in ratings if name[-3:-1] == "_p"]
    rng = np.random.default_rng(0)
    figures = {}
    for criterion, stories in ratings.groupby("criterion"):
        one_judge = stories[judges].corrwith(stories["human"]).idxmax()  # chosen with hindsight, which favours PPI++
        found, alone, normal, peer = [], [], [], []
        for _ in range(trials):
            frame = stories.assign(human=stories["human"].where(rng.permutation(len(stories)) < labels))
            estimate = llmconf.estimate(frame, "human", judges, alpha=0.1)
            found.append((estimate.lower, estimate.upper))
            alone.append(estimate.labels_alone)
            normal.append(classical_mean_ci(frame["human"].dropna().to_numpy(), alpha=0.1))
            peer.append(ppi(frame, one_judge, 0.1))
        truth = stories["human"].mean()
        worths = [(mean_width(a) / mean_width(b)) ** 2 for a, b in ((alone, found), (normal, found), (normal, peer))]
        figures[criterion] = [worths[0], worths[1], covered(found, truth), worths[2], covered(peer, truth)]
    figures["mean"] = np.mean(list(figures.values()), axis=0)
    header = ["criterion", "worth", "against a normal interval", "coverage", "PPI++ worth", "PPI++ coverage"]
    table = [[name, *(f"{value:.3f}" for value in values)] for name, values in figures.items()]
    report(f"hanna with {labels} labels, at a nominal 0.90", header, table)


def systems(rng, rows, labels, gain):
    """The later system answers 30% of the rows anew, and the judge passes a quarter of its failures."""
    old = rng.random(rows) < 0.8
    new = np.where(rng.random(rows) < 0.3, rng.random(rows) < 0.8 + gain / 0.3, old)
    verdicts = [np.where(rng.random(rows) < 0.97, old, ~old), new | (rng.random(rows) < 0.25)]
    return [
        pandas.DataFrame({"human": np.where(np.arange(rows) < labels, truth, np.nan), "judge": judge.astype(float)})
        for truth, judge in zip((old, new), verdicts, strict=True)
    ]


def comparisons(trials=500):
    table = []
    for rows, labels in ((30, 30), (300, 300), (1000, 100), (1000, 300)):
        cells = []
        for gain in (0, 0.05):
            rng = np.random.default_rng(rows)
            pairs = [systems(rng, rows, labels, gain) for _ in range(trials)]
            told = [llmconf.compare(*pair, truth="human", judges="judge").verdict != "cannot_tell" for pair in pairs]
            peer = [
                ppi(new - old) if labels < rows else classical_mean_ci((new - old)["human"], alpha=0.05)
                for old, new in pairs
            ]
            cells += [f"{np.mean(told):.3f}", f"{np.mean([lower > 0 or upper < 0 for lower, upper in peer]):.3f}"]
        table.append([f"{rows:,}", str(labels), *cells])
    header = ["rows", "labels", "equal", "ppi-python", "5 points better", "ppi-python"]
    report("How often two systems are called different, at alpha 0.05", header, table)


def speed():
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (3000, 200_000):
            frame = judged(np.random.default_rng(0), 0.9, 200, rows)
            frame.to_csv(path := Path(folder) / "judged.csv", index=False)
            command = [sys.executable, "-m", "llmconf", "estimate", path, "--truth", "human", "--judge", "judge"]
            processes = [
                partial(subprocess.run, each, check=True, capture_output=True)
                for each in (command, [sys.executable, "-c", PEER_SCRIPT, path])
            ]
            with_probabilities = frame.assign(judge=0.6 * frame.judge + 0.4 * np.random.default_rng(1).random(rows))
            for name, runs, rounds in (
                ("a new process on a CSV file", processes, 3),
                ("a call on a DataFrame", [partial(ours, frame), partial(ppi, frame)], 30),
                ("the same, with probabilities", [partial(each, with_probabilities) for each in (ours, ppi)], 30),
            ):
                own, peer = best_times(runs, rounds)
                table.append([name, f"{rows:,}", f"{own * 1000:.2f}", f"{peer * 1000:.2f}", f"{peer / own:.1f}x"])
    report("The time of one estimate", ["work", "rows", "ms", "ppi-python ms", "ratio"], table)


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # PPI++ divides by a variance of 0 where nothing varies
    parts = {part.__name__: part for part in (rates, worst_rates, hanna, comparisons, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
