import hashlib
import os
import shutil

import numpy as np
import pytest

import llmconf
from llmconf import MultipleChoice, Report
from tests.monitoring.test_monitor import forecasts
from tests.support import claimed, classified, rated, recorded_rows, run, sampled, write_lines

RNG = np.random.default_rng
MARKUP = "<img src=x onerror=document.title='run'></td><script>document.title='run'</script> $\\frac$ {{ 1 + 1 }}"


def topics(seed, n, broken=None):
    rng = RNG(seed)
    (probs, truths), names = classified(rng, n), rng.choice(["law", "maths", "art", MARKUP], n)
    truths = np.where((names == broken) & (rng.random(n) < 0.3), rng.integers(4, size=n), truths)
    return recorded_rows(probs, truths, topic=names.tolist(), question=[f"{MARKUP} {seed} {at}" for at in range(n)])


QA = MultipleChoice().calibrate(topics(0, 4000))


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as launched:
        yield launched


def test_the_page_in_a_browser(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    QA.save("qa.json")
    data = write_lines(tmp_path / "new.jsonl", topics(3, 2000, broken="law"))
    run("evaluate qa.json new.jsonl --by topic --html report.html")
    page, fetched = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.title().startswith("Coverage report") and page.inner_text(".guarantee") == QA.guarantee
    assert [url for url in fetched if not url.startswith("data:")] == [page.url] and not page.locator("script").count()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert page.locator(".flagged td:first-child").all_inner_texts() == ["law (too low)"]
    assert MARKUP in page.inner_text(".texts") and hashlib.sha256(data.read_bytes()).hexdigest() in page.inner_text(
        ".record"
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_sound_calibration_is_seldom_blamed():
    reports = [
        Report(MultipleChoice().calibrate(topics(seed, 100)), topics(seed + 500, 400), "topic") for seed in range(40)
    ]
    assert sum(report.verdict.tone == "bad" for report in reports) <= 3
    assert sum(bool(report.under_covered) for report in reports) <= 4


def test_verdicts():
    shuffled = [row | {"answer": at % 4} for at, row in enumerate(topics(1, 300))]
    assert [Report(QA, rows).verdict.tone for rows in (topics(1, 300), shuffled, topics(2, 8))] == [
        "good",
        "bad",
        "unclear",
    ]
    with pytest.warns(llmconf.LlmconfWarning, match="no fair test"):
        assert "100 of these 100 rows were used to calibrate" in Report(QA, topics(0, 4000)[:100]).html


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
@pytest.mark.parametrize("n", [2, 300])
@pytest.mark.parametrize(
    ("task", "draw", "shown"),
    [
        (llmconf.Sampling(), sampled, "mean draws"),
        (llmconf.ClaimFilter(), claimed, "retention"),
        (llmconf.Escalation(), rated, "automated"),
        (llmconf.Regression(), forecasts, "mean width"),
    ],
)
def test_every_task_has_a_page(task, draw, shown, n):
    report = Report(task.calibrate(draw(RNG(0), n), 0.25), draw(RNG(1), 100))
    assert shown in report.html and report.html.count("data:image/svg") == 3
