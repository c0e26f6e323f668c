import hashlib
import os
import shutil

import numpy as np
import pytest
from scipy.stats import betabinom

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
LABELS = MultipleChoice(choices=list("wxyz"))
EVEN = (1 / 3, 1 / 3, 1 / 3)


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
    assert page.title().startswith("Coverage report")
    assert f"{page.inner_text('.guarantee')} {page.inner_text('.conditions')}" == QA.guarantee
    assert [url for url in fetched if not url.startswith("data:")] == [page.url] and not page.locator("script").count()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert page.locator(".flagged td:first-child").all_inner_texts() == ["law (too low)"]
    assert MARKUP in page.inner_text(".texts") and hashlib.sha256(data.read_bytes()).hexdigest() in page.inner_text(
        ".record"
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def skewed(rng, n, shares=(0.96, 0.02, 0.02)):
    groups = rng.choice(["big", "small", "rare"], n, p=shares).tolist()
    return [{"prediction": 0, "y": y, "group": group} for y, group in zip(rng.normal(size=n), groups, strict=True)]


def classes(rng, n, broken=False):
    probs, truths = classified(rng, n)
    probs = np.where((broken & (truths == 2))[:, None], probs[::-1], probs)
    return recorded_rows(probs, truths)


def flags_anything(report):
    return report.verdict.tone == "bad" or bool(report.under_covered)


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
@pytest.mark.parametrize("design", ["slices", "skewed groups", "per class"])
def test_a_sound_calibration_is_seldom_blamed(design):
    def report(seed):
        rng = RNG(seed)
        if design == "slices":
            return Report(MultipleChoice().calibrate(topics(seed, 40)), topics(seed + 500, 300), "topic")
        if design == "per class":
            return Report(LABELS.calibrate(classes(rng, 44), per_class=True), classes(rng, 400), "answer")
        return Report(llmconf.Regression().calibrate(skewed(rng, 600), group_by="group"), skewed(rng, 400, EVEN))

    assert sum(flags_anything(report(seed)) for seed in range(60)) <= 6


def test_the_band_of_a_group_is_that_of_its_own_size_and_rank():
    labelled = skewed(RNG(0), 1000, (1, 0, 0)) + skewed(RNG(1), 12, (0, 1, 0))
    calibrated = llmconf.Regression().calibrate(labelled, group_by="group")
    report = Report(calibrated, skewed(RNG(2), 500, (0, 1, 0)))
    assert report.band[:2] == pytest.approx(betabinom(500, 12, 1).ppf([0.025, 0.975]) / 500)
    assert "<td>group &#39;small&#39;</td><td>12</td><td>12</td><td>500</td>" in report.html


def test_the_tests_of_a_report_share_one_error():
    report = Report(QA, topics(1, 2000), "topic")
    law = betabinom(report.evaluation.slices["law"].n, QA.strata[0].law.rank, QA.n + 1 - QA.strata[0].law.rank)
    (check,) = (part for part in report._checks.parts if part.name == "law")
    assert check.band.low * check.n == pytest.approx(law.ppf(0.025 / 4))


def test_a_class_that_falls_short_is_flagged_without_being_asked_for():
    calibrated = LABELS.calibrate(classes(RNG(0), 2000), per_class=True)
    report = Report(calibrated, classes(RNG(1), 400, broken=True))
    assert (report.verdict.tone, report.under_covered) == ("bad", ["class 'y'"])
    assert Report(calibrated, classes(RNG(1), 400, broken=True), "answer").under_covered == ["y"]


def judged(hits, misses, group="big"):
    return [{"prediction": 0, "y": y, "group": group} for y in np.r_[np.arange(hits) / 1e5, 9.0 + np.arange(misses)]]


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
def test_green_needs_a_stated_shortfall_to_be_ruled_out_in_every_stratum():
    calibrated = llmconf.Regression().calibrate(skewed(RNG(0), 600, (0.5, 0.495, 0.005)), group_by="group")

    def verdict(*parts):
        return Report(calibrated, [row for part in parts for row in part]).verdict

    enough = verdict(judged(270, 30), judged(270, 30, "small"))
    assert enough.tone == "good" and "below 85.0% is ruled out" in enough.explanation
    assert verdict(judged(43, 7), judged(43, 7, "small")).headline == "Too few rows to tell"
    assert "but not for group 'small'" in verdict(judged(540, 60), judged(8, 2, "small")).explanation
    assert verdict(judged(75, 25), judged(0, 900, "rare"), judged(0, 900, "unseen")).tone == "bad"
    assert verdict(judged(0, 900, "rare")).headline == "There is nothing to judge"


def test_a_calibration_that_is_short_by_bad_luck_is_neither_red_nor_green():
    verdict = Report(llmconf.Regression().calibrate(skewed(RNG(0), 19)), judged(1600, 400)).verdict
    assert verdict.tone == "unclear" and "calibrate on more" in verdict.explanation


def test_rows_whose_truth_is_not_available_are_not_judged():
    calibrated = MultipleChoice(pools=True).calibrate(classes(RNG(0), 500))
    outside = [row | {"answer": -1} for row in classes(RNG(2), 300)]
    report = Report(calibrated, classes(RNG(1), 1000) + outside)
    assert report.evaluation.coverage < 0.75 and report.verdict.tone == "good"
    assert "on the 1,000 rows" in report.verdict.explanation


def test_a_batch_selection_gets_no_verdict_on_its_rows():
    selection = llmconf.Escalation().calibrate(rated(RNG(0), 400), 0.2).for_batches()
    for rows in (rated(RNG(1), 500), [row | {"correct": False} for row in rated(RNG(1), 500)]):
        report = Report(selection, rows, "group")
        assert (report.verdict.tone, report.band, report.under_covered) == ("unclear", None, [])
    assert "batch selection" in report.html


def test_verdicts():
    shuffled = [row | {"answer": at % 4} for at, row in enumerate(topics(1, 300))]
    assert [Report(QA, rows).verdict.tone for rows in (topics(1, 1000), shuffled, topics(2, 8))] == [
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
        (llmconf.ClaimFilter(), claimed, "claims kept"),
        (llmconf.Escalation(), rated, "automated"),
        (llmconf.Regression(), forecasts, "mean width"),
    ],
)
def test_every_task_has_a_page(task, draw, shown, n):
    report = Report(task.calibrate(draw(RNG(0), n), 0.25), draw(RNG(1), 100))
    assert shown in report.html and report.html.count("data:image/svg") == 3
