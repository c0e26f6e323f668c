"""A dry run counts every step and tier of a job, calls nothing, and is no less than what the job then costs."""

import json
import warnings

import numpy as np
import pytest

import llmconf
from llmconf import ClaimFilter, Escalation, MultipleChoice, Sampling
from llmconf.backends import DryRun, Usage
from llmconf.backends.cache import CallCache
from tests.embedded import TOPICS, TopicEmbedder, messages
from tests.servers.fake import FakeServer, completion, prompt_of, said
from tests.support import run, sums, write_lines

pytestmark = pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
OPEN_QUESTIONS = [{"question": f"Who wrote book {number}?", "answer": "Ann"} for number in range(30)]


def writer(body):
    prompt = prompt_of(body)
    if "\nA. " in prompt:
        return None
    return completion(said(f"- Ann wrote it in {body['seed']}.\n- She had {len(prompt)} cats."))


@pytest.fixture
def server():
    with FakeServer(writer) as serving:
        yield serving


def dry_run_of(job, server):
    before = len(server.bodies), CallCache().entries()
    with warnings.catch_warnings(action="error"), pytest.raises(DryRun) as raised:
        job()
    assert (len(server.bodies), CallCache().entries()) == before
    assert "ended early" not in raised.value.caveat
    return raised.value


def calls_by_model(dry_run):
    return {name: usage.calls for name, usage in dry_run.by_model.items()}


def cascade(server, **options):
    tiers = [MultipleChoice(f"openai:{name}", base_url=server.url, **options) for name in ("small", "large")]
    return Escalation(tiers, costs=[1, 10])


def test_a_cascade_counts_each_tier_to_calibrate_evaluate_and_predict(server, tmp_path):
    both = {"openai:small": 60, "openai:large": 60}
    dry_run = dry_run_of(lambda: cascade(server, dry_run=True).calibrate(sums(60), 0.3, holdout=0.2), server)
    assert calls_by_model(dry_run) == both and "  openai:large: 60 model calls" in str(dry_run)
    cascade(server).calibrate(sums(60), 0.3).save(tmp_path / "cascade.json")
    assert len(server.questions) == 120

    again = dry_run_of(lambda: cascade(server, dry_run=True).calibrate(sums(60), 0.3), server)
    assert (again.estimate.calls, again.estimate.cached) == (0, 120)


def test_a_stored_cascade_counts_the_rows_that_its_first_tier_may_pass_on(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    write_lines(tmp_path / "rows.jsonl", sums(200))
    write_lines(tmp_path / "new.jsonl", sums(40, 500))
    run("calibrate escalation rows.jsonl --model openai:small --then openai:large --costs 1,2 --alpha 0.3 -o c.json")
    for command in ("predict c.json new.jsonl -o out.jsonl", "evaluate c.json new.jsonl"):
        assert "At most: 80 model calls" in run(f"{command} --dry-run").stdout
    assert not (tmp_path / "out.jsonl").exists()
    estimate = json.loads(run("evaluate c.json new.jsonl --dry-run --json").stdout)
    assert estimate["by_model"]["openai:large"]["calls"] == 40


@pytest.mark.parametrize(
    "settings",
    [
        {"scorers": ["p_true", "verbalised"]},
        {"scorers": ["p_true"], "decomposer": "atomic"},
        {"scorers": ["consistency"], "resamples": 2},
    ],
)
def test_claims_count_answering_splitting_and_every_scorer(server, settings, tmp_path):
    rows = [{"question": row["question"]} for row in OPEN_QUESTIONS[:3]]

    def score(**options):
        task = ClaimFilter("openai:any", base_url=server.url, max_tokens=40, **settings, **options)
        return task.score(rows, tmp_path / "scores.jsonl")

    dry_run = dry_run_of(lambda: score(dry_run=True), server)
    assert not (tmp_path / "scores.jsonl").exists() and "as if each reply" in dry_run.caveat
    score()
    made = sum("book" in prompt_of(body) for body in server.bodies)
    assert 3 * 3 < made <= dry_run.estimate.calls <= 12 * made


def test_a_users_functions_never_see_made_up_replies(server):
    seen = []

    def watching(*arguments):
        seen.append(arguments)
        return 1

    claims = ClaimFilter("openai:any", base_url=server.url, scorers=[watching], retriever=watching, dry_run=True)
    assert dry_run_of(lambda: claims.score([{"question": "Why?"}]), server).estimate.calls == 1
    draws = Sampling("openai:any", base_url=server.url, max_samples=2, admit=watching, dry_run=True)
    assert dry_run_of(lambda: draws.calibrate(OPEN_QUESTIONS), server).estimate.calls == 60
    assert not seen


def test_sampling_counts_its_judge(server):
    judge = llmconf.backend("openai:judge", base_url=server.url, dry_run=True)
    writing = llmconf.backend("openai:any", base_url=server.url, dry_run=True)
    task = Sampling(writing, max_samples=3, admit="judge", judge=judge)
    assert calls_by_model(dry_run_of(lambda: task.score(OPEN_QUESTIONS), server)) == {
        "openai:any": 90,
        "openai:judge": 90,
    }


def test_an_embedder_and_the_language_model_after_it_are_both_counted(server):
    rows = messages(np.random.default_rng(0), 120)
    embedder = TopicEmbedder()
    embedder.dry_run = True
    large = llmconf.backend("openai:large", base_url=server.url, dry_run=True)
    beside = MultipleChoice(large, choices=TOPICS, embedder=embedder, shortlist=3)
    after = Escalation([MultipleChoice(each, choices=TOPICS) for each in (embedder, large)], costs=[1, 9])
    for task in (beside, after):
        embedded, asked = calls_by_model(dry_run_of(lambda task=task: task.calibrate(rows), server)).values()
        assert embedded >= 120 and asked == 120
    assert embedder.usage == Usage()


def test_a_pipeline_before_a_model_is_counted_and_not_called(server):
    called = []
    pipeline = llmconf.Pipeline(called.append, version="1", dry_run=True)
    large = Sampling("openai:large", base_url=server.url, max_samples=3, dry_run=True)
    dry_run = dry_run_of(lambda: Escalation([pipeline, large], costs=[1, 9]).calibrate(OPEN_QUESTIONS, 0.3), server)
    assert list(calls_by_model(dry_run).values()) == [30, 90]
    choosing = [MultipleChoice(pipeline, votes=2), MultipleChoice("openai:large", base_url=server.url, dry_run=True)]
    dry_run = dry_run_of(lambda: Escalation(choosing, costs=[1, 9]).calibrate(sums(60), 0.3), server)
    assert list(calls_by_model(dry_run).values()) == [120, 60] and not called


def test_extraction_counts_held_out_rows_too(server):
    schema = {"type": "object", "properties": {"items": {"type": "array"}}, "required": ["items"]}
    rows = [{"context": f"Order {number}", "answer": {"items": [number]}} for number in range(40)]
    task = llmconf.Extraction("openai:any", base_url=server.url, schema=schema, max_samples=2, dry_run=True)
    assert dry_run_of(lambda: task.calibrate(rows, holdout=0.25), server).estimate.calls == 80


def test_a_bad_row_is_still_an_error(server):
    with pytest.raises(llmconf.InputError, match="row 3"):
        cascade(server, dry_run=True).calibrate([*sums(2), {"question": "Why?", "choices": ["a", "b"], "answer": "z"}])
