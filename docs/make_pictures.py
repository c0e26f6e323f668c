"""Take the manual's screenshots again, from generated data: python docs/make_pictures.py. It needs Chromium."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

import llmconf

DOCS = Path(__file__).parent
TOPICS = ["accounts", "billing", "cards", "fraud", "loans", "transfers"]
INTENTS = ["card_lost", "charged_twice", "close_account", "fees", "pin_reset", "refund_status", "transfer_pending"]
CONVERSATION = [
    {"role": "user", "content": "Hello, I paid for a train ticket on Friday."},
    {"role": "assistant", "content": "Thank you. What can I help you with?"},
    {"role": "user", "content": "It shows up two times, and one of them says pending. Will I get that back?"},
]
DAYS_OF_TRAFFIC = 14
LEFT_TO_REVIEW = 24

Row = dict[str, object]


def questions(rng: np.random.Generator, count: int) -> list[Row]:
    """Labelled questions, each with a model's probabilities for four options."""
    return [
        {"probs": probs.tolist(), "answer": "ABCD"[rng.choice(4, p=probs)], "topic": str(rng.choice(TOPICS))}
        for probs in rng.dirichlet([0.25] * 4, count)
    ]


def messages(rng: np.random.Generator, count: int) -> list[Row]:
    """Labelled messages, each with a model's probabilities for the intents. The model is sure of most."""
    return [
        {"question": f"Message {number}", "probs": probs.tolist(), "answer": str(rng.choice(INTENTS, p=probs))}
        for number, probs in enumerate(rng.dirichlet([0.03] * len(INTENTS), count))
    ]


def picture_of_a_report(page: Page, folder: Path) -> None:
    rng = np.random.default_rng(0)
    sets = llmconf.MultipleChoice().calibrate(questions(rng, 700), alpha=0.1)
    llmconf.Report(sets, questions(rng, 900), by="topic").save(folder / "report.html")
    page.set_viewport_size({"width": 952, "height": 952})
    page.goto((folder / "report.html").as_uri())
    page.screenshot(path=DOCS / "report.png")


def simulate_traffic(folder: Path) -> None:
    """Write a gate, its log and its queue. The oldest item that waits is the conversation."""
    rng = np.random.default_rng(0)
    gate = llmconf.Escalation(llmconf.MultipleChoice(choices=INTENTS)).calibrate(messages(rng, 1500), alpha=0.05)
    gate.save(folder / "gate.json")
    queue = llmconf.ReviewQueue(folder / "queue.db", audit=0.15)
    router = llmconf.Router(gate, queue, log=folder / "log.jsonl")
    traffic = messages(rng, 6000)
    labels = {row["question"]: row.pop("answer") for row in traffic}
    router.route_many(traffic[:-LEFT_TO_REVIEW])
    queue.resolve_many({item.id: labels[item.input["question"]] for item in queue.open_items()})
    router.route(messages=CONVERSATION, probs=[0.01, 0.45, 0.01, 0.01, 0.01, 0.31, 0.2])
    router.route_many(traffic[-LEFT_TO_REVIEW:])
    spread_over_days(folder / "log.jsonl")


def spread_over_days(log: Path) -> None:
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    step = timedelta(days=DAYS_OF_TRAFFIC) / len(lines)
    start = datetime.now(UTC) - timedelta(days=DAYS_OF_TRAFFIC)
    timed = [line | {"time": (start + step * number).isoformat()} for number, line in enumerate(lines)]
    log.write_text("".join(json.dumps(line) + "\n" for line in timed))


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    """Run `llmconf serve` on a free port, and yield its address."""
    arguments = ["serve", "gate.json", "--queue", "queue.db", "--log", "log.jsonl", "--port", "0"]
    command = [sys.executable, "-m", "llmconf", *arguments]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line)))
        finally:
            server.terminate()


def pictures_of_the_server(page: Page, folder: Path) -> None:
    simulate_traffic(folder)
    page.set_viewport_size({"width": 1280, "height": 740})
    with serving(folder) as address:
        for name, path, when_ready in (("overview", "/", "#error-chart svg"), ("review", "/review", ".reading")):
            page.goto(address + path)
            page.wait_for_selector(when_ready)
            page.screenshot(path=DOCS / f"{name}.png", full_page=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        picture_of_a_report(page, Path(folder))
        pictures_of_the_server(page, Path(folder))


if __name__ == "__main__":
    main()
