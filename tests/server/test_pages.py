"""The review page and the front page, in a real browser."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from llmconf import ClaimFilter, Extraction, MultipleChoice, ReviewQueue, Router, read_rows
from llmconf.routing import Decision
from llmconf.server import Access
from tests.report.test_report import browser as browser
from tests.server.serving import MARKUP, TOKEN, command, gate, serving
from tests.server.test_routes import invoices
from tests.support import claimed, write_lines

LABELS = [f"topic_{at}" for at in range(10)] + ["Card arrival", "carte_volée", MARKUP]
PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tabs(browser):
    with browser.new_context(viewport=PHONE) as context:
        yield context.new_page(), context.new_page()


@contextmanager
def opened(page, client, path="/review"):
    """Yield the page. It may fetch nothing from elsewhere, run nothing of a user's, and be no wider than a phone."""
    faults = []
    listeners = {
        "request": lambda request: request.url.startswith(str(client.base_url)) or faults.append(request.url),
        "pageerror": lambda error: faults.append(error),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    page.goto(f"{client.base_url}{path}")
    yield page
    assert not faults and page.title() != "run" and not page.locator("main img").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.goto("about:blank")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)


def shows(page, text):
    expect(page.locator('#card[aria-busy="false"]')).to_contain_text(text)


def queue_of(calibrated, rows, folder, audit=0.0, **settings):
    queue = ReviewQueue(folder / "queue.db", audit)
    Router(calibrated, queue, **settings).route_many(rows)
    return queue


def unsure(count):
    return [{"question": f"Message {at}.", "confidence": 0.1, "prediction": "topic_3"} for at in range(1, count + 1)]


def test_buttons_search_undo_skip_and_correction(tabs, tmp_path):
    rows = unsure(3)
    rows[0]["messages"] = [{"role": "user", "content": MARKUP}, {"role": "assistant", "content": "x" * 300}]
    queue = queue_of(gate(), rows, tmp_path, choices=LABELS)
    with serving(gate(), tmp_path, queue=queue) as client, opened(tabs[0], client) as page:
        shows(page, "Message 1.")
        assert page.locator(".turn p").all_inner_texts() == [MARKUP, "x" * 300, "Message 1."]
        assert page.locator(".likely span").all_inner_texts() == ["topic_3"]
        page.fill("#reviewer", "first")
        page.click(".reading header")
        page.keyboard.type("q")
        page.keyboard.press("Enter")
        shows(page, "No answer has those words.")
        page.keyboard.press("Escape")
        page.keyboard.press("1")
        shows(page, "Message 2.")
        assert (queue.get(1).answer, queue.get(1).correct, queue.get(1).reviewer) == ("topic_3", True, "first")

        page.keyboard.press("ArrowLeft")
        shows(page, "Message 1.")
        assert queue.get(1).open
        page.keyboard.type("VOLEE")
        page.keyboard.press("Enter")
        shows(page, "Message 2.")
        page.keyboard.press("ArrowRight")
        shows(page, "Message 3.")
        page.locator(".results .option").last.dblclick()
        shows(page, "You have reached the end")
        expect(page.locator("#standing")).to_have_text("2 done · 1 to go")
        assert queue.get(3).answer == MARKUP

        page.click("#show-recent")
        page.click(".entry:has-text('Message 1.')")
        shows(page, "Taken back")
        page.click("text=Card arrival")
        page.click("text=Go back to the skipped ones")
        shows(page, "Message 2.")
    assert [review.answer for review in queue.history(1)] == ["topic_3", None, "carte_volée", "Card arrival"]


def test_two_reviewers_get_different_items_and_a_late_answer_replaces_nothing(tabs, tmp_path):
    queue = queue_of(gate(), unsure(3), tmp_path)
    with serving(gate(), tmp_path, queue=queue) as client, opened(tabs[0], client) as first:
        shows(first, "Message 1.")
        with opened(tabs[1], client) as second:
            shows(second, "Message 2.")
            second.fill(".only", "topic_7")
            second.keyboard.press("Enter")
            shows(second, "Message 3.")
        queue.resolve(1, "no", "quicker")
        first.click("text=Yes, it is right")
        expect(first.locator("#notice")).to_contain_text("answered already, by quicker")
        shows(first, "Message 3.")  # which the second page gave up when it was closed
    assert [(queue.get(at).right_answer, queue.get(at).correct) for at in (1, 2)] == [(None, False), ("topic_7", False)]


def test_an_audit_is_the_same_whatever_the_model_chose(tmp_path):
    def cards(calibrated, rows):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        with serving(calibrated, folder, queue=queue_of(calibrated, rows, folder, audit=1)) as client:
            taken = [client.post("/review/next", json={"holder": str(at)}).json()["card"] for at in range(len(rows))]
        assert taken[0]["note"] == "Spot check"
        return {json.dumps(card | {"key": None, "title": None}) for card in taken}

    options = MultipleChoice().calibrate([{"probs": [0.4, 0.6], "answer": at % 2} for at in range(40)])
    probs = [{"tea": 0.99, "milk": 0.01}, {"milk": 0.99, "tea": 0.01}, {"tea": 0.5, "milk": 0.5}]
    assert len(cards(options, [{"question": "Which?", "probs": each, "guess": str(each)} for each in probs])) == 1

    objects = Extraction().calibrate(invoices(np.random.default_rng(0), 100), 0.25)
    totals = [[7, 7, 7], [8, 8, 8], [6, 7, 8]]
    assert len(cards(objects, [{"context": "A bill", "samples": [{"total": n} for n in ns]} for ns in totals])) == 1

    claims = ClaimFilter().calibrate(claimed(np.random.default_rng(0), 100), 0.3)
    scored = [[{"text": "It is.", "scores": {"a": score, "b": 900 * score}}] for score in (-9, 9)]
    assert len(cards(claims, [{"response": "It is.", "claims": each} for each in scored])) == 1


def test_claims_fields_and_free_text(tabs, tmp_path):
    queue = ReviewQueue(tmp_path / "queue.db", audit=1)
    texts = ["\U0001f4b3 Cards are free.", "Fees are 2%."]
    claims = [{"text": text, "scores": {"a": 0, "b": 0}} for text in texts]
    filtering = ClaimFilter().calibrate(claimed(np.random.default_rng(0), 100), 0.3)
    Router(filtering, queue).route(response=f"Hello. {' '.join(texts)}", claims=claims)
    queue.audit = 0
    invoice = {"number": 2**60 + 1, "total": 12, "note": "paid", "items": [{"name": "nail"}, {"name": "saw"}]}
    queue.add(
        Decision({"context": "The bill"}, None, True, "low_confidence", [invoice], None, doubtful=["total"]), "object"
    )
    queue.add(Decision({"question": "Where?"}, None, True, "ambiguous", ["Lima", "Quito"], None))
    with serving(gate(), tmp_path, queue=queue) as client, opened(tabs[0], client) as page:
        shows(page, "Are these claims true?")
        assert page.locator("mark").all_inner_texts() == texts
        page.click("mark >> nth=0")
        for key in ("1", "2", "Enter"):
            page.keyboard.press(key)

        shows(page, "The bill")
        page.fill(".doubtful input", "twelve")
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("total must be a finite number")
        page.fill(".doubtful input", "21.5")
        page.get_by_label("note").fill("")
        page.click("text=Remove >> nth=0")
        page.click("text=Add an item")
        page.keyboard.type("7")
        page.keyboard.press("Enter")

        shows(page, "Where?")
        page.keyboard.type("1 Main Street")
        page.keyboard.press("Enter")
        shows(page, "All caught up")
    corrected = invoice | {"total": 21.5, "note": None, "items": [{"name": "saw"}, {"name": "7"}]}
    assert [queue.get(at).answer for at in (1, 2, 3)] == [[2], corrected, "1 Main Street"]


def test_the_front_page_behind_a_token(tabs, tmp_path):
    queue, log = ReviewQueue(tmp_path / "queue.db", audit=1), tmp_path / "log.jsonl"
    rows = [{"confidence": 0.999, "prediction": "a"}] * 30 + [{"confidence": 0.1, "prediction": "a"}] * 10
    Router(gate(), queue, log=log).route_many(rows)
    queue.resolve_many({at: at > 3 for at in range(1, 31)})
    access = Access(port=0, token=TOKEN)
    with serving(gate(), tmp_path, queue=queue, log=log, access=access) as client, opened(tabs[0], client, "/") as page:
        for token in ("a-wrong-one", TOKEN):
            page.fill("dialog[open] input", token)
            page.keyboard.press("Enter")
            if token != TOKEN:
                expect(page.locator("dialog[open]")).to_contain_text("not right")
        expect(page.locator(".figure")).to_have_text(["75%", "10%", "10", "0%"])
        assert f"{page.inner_text('#guarantee')} {page.inner_text('#conditions')}" == gate().guarantee
        assert "No alarm" in page.inner_text("#remarks") and "3.5% to 25.6%" in page.inner_text("#figures")
        assert page.locator("#error-chart svg").get_attribute("aria-label").endswith("now 10%")


def test_label_on_the_web_from_the_command_to_its_file(tabs, tmp_path):
    rows = [{"question": f"Message {at}.", "prediction": "secret", "confidence": 0.9} for at in range(9)]
    write_lines(tmp_path / "traffic.jsonl", rows)
    (tmp_path / "labels.txt").write_text("refund\nsecret\n")
    arguments = "label traffic.jsonl --choices labels.txt --budget 2 --web -o out.jsonl"
    with command(arguments, tmp_path, LLMCONF_TOKEN=TOKEN) as (process, client):
        with opened(tabs[0], client, f"/#token={TOKEN}") as page:
            shows(page, "The right answer")
            assert page.locator(".option span").all_inner_texts() == ["refund", "secret"]
            assert page.inner_text("main").count("secret") == 1 and TOKEN not in page.url
            asked = page.inner_text(".turn")
            for key, standing in (("1", 1), ("ArrowLeft", 0), ("2", 1), ("1", 2)):
                page.keyboard.press(key)
                expect(page.locator("#standing")).to_contain_text(f"{standing} done")
            assert len(read_rows(tmp_path / "out.jsonl")) == 2
            page.click("text=Finish")
            shows(page, "Thank you")
        assert process.wait(30) == 0 and "llmconf calibrate escalation" in process.stderr.read()
    first, second = read_rows(tmp_path / "out.jsonl")
    assert (first["question"], first["correct"], second["answer"], second["correct"]) == (asked, True, "refund", False)
