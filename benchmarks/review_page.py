"""How quick the pages are in headless Chromium, with a queue of 200 items and with one of 200,000."""

import os
import random
import shutil
import statistics
import tempfile
from pathlib import Path

from common import report, timed
from http_load import LABELS, recorded, recorded_gate, serve, stop
from playwright.sync_api import sync_playwright

import llmconf

ANSWERS = 30
# In the page, since each call from Python would add more than it measures.
ONE_ANSWER = """async () => {
    const start = performance.now();
    const redrawn = new Promise((resolve) => new MutationObserver(resolve).observe(card, { childList: true }));
    document.querySelector(".option").click();
    await redrawn;
    return performance.now() - start;
}"""


def fill_queue(gate, folder, items):
    """A tenth of the items are reviewed already. One in fifty is an audit."""
    rng, queue = random.Random(0), llmconf.ReviewQueue(folder / "queue.db")
    router = llmconf.Router(gate, queue, log=folder / "log.jsonl", choices=LABELS)
    for first in range(0, items, 5000):
        router.route_many(recorded(rng, name) | {"confidence": 0.1} for name in range(first, min(first + 5000, items)))
    queue.resolve_many(dict.fromkeys(range(1, items // 10), LABELS[0]))


def measure(page, url):
    def seconds_until(selector, action):
        return timed(lambda: (action(), page.wait_for_selector(selector, timeout=300_000)))[0]

    first_card = seconds_until(".option", lambda: page.goto(f"{url}/review"))
    answer = statistics.median(page.evaluate(ONE_ANSWER) for _ in range(ANSWERS)) / 1000
    history = seconds_until(".entry", lambda: page.click("#show-recent"))
    front = seconds_until("#figures .panel", lambda: page.goto(url))
    figures = seconds_until("#automated-chart svg", lambda: None) + front
    again = seconds_until("#automated-chart svg", lambda: page.goto(url))
    return first_card, answer, history, front, figures, again


def main(folder):
    gate, columns = recorded_gate(), []
    os.environ["LLMCONF_CACHE_DIR"] = str(folder)
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        for items in (200, 200_000):
            (files := folder / str(items)).mkdir()
            gate.save(files / "gate.json")
            fill_queue(gate, files, items)
            process, port = serve("gate.json --queue queue.db --log log.jsonl", files)
            try:
                with browser.new_page() as page:
                    columns.append(measure(page, f"http://127.0.0.1:{port}"))
            finally:
                stop(process)
    steps = (
        "open the review page",
        "answer, to the next card",
        "open the history",
        "open the front page",
        "its charts, from a log that was never read",
        "its charts, from then on",
    )
    table = [[step, *(f"{1000 * each:,.0f}" for each in times)] for step, *times in zip(steps, *columns, strict=True)]
    report("The pages, in milliseconds", ["step", "200 items", "200,000 items"], table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
