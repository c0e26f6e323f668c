import asyncio

import numpy as np
import pytest

import llmconf
from llmconf import Escalation, InputError, MultipleChoice, Router
from llmconf.backends import Failure, ScriptedBackend
from llmconf.data.tables import read_table
from tests.servers.fake import FakeServer
from tests.support import Adder, classified, rated, recorded_rows, run, sampled, strict_json, sums, write_lines

TOOL_ROWS = read_table("tool_routing").rows[:100]


def test_a_recorded_confidence_gives_the_same_alone_and_in_a_batch_and_never_shows_the_truth():
    gate = Escalation().calibrate(rated(np.random.default_rng(0), 500))
    rows = [{"confidence": value, "prediction": "x"} for value in [*np.linspace(0, 1, 50).tolist(), gate.threshold]]
    alone = [gate.predict(**row, id=at) for at, row in enumerate(rows)]
    assert alone == gate.predict_many([row | {"id": at} for at, row in enumerate(rows)])
    assert (alone[0].answer, alone[0].reason, alone[49].answer, alone[49].tier) == (None, "low_confidence", "x", 0)
    assert gate.predict(confidence=1.0, answer="the truth").answer is None
    assert gate.predict(confidence=None).reason == "no_confidence"
    with pytest.raises(InputError, match="finite"):
        gate.predict(confidence=float("nan"))


def test_an_unseen_group_is_escalated():
    gate = Escalation().calibrate(rated(np.random.default_rng(0), 900), 0.2, group_by="group")
    with pytest.warns(llmconf.LlmconfWarning, match="no rows of group"):
        assert gate.predict(confidence=1.0, group="new").reason == "nothing_certified"


def test_over_sampling():
    rng = np.random.default_rng(0)
    gate, new = Escalation(llmconf.Sampling()).calibrate(sampled(rng, 600), 0.2), sampled(rng, 1000)
    answers = [each.answer for each in gate.predict_many(new) if not each.escalate]
    figures = gate.evaluate(new)
    assert (figures.automated, figures.coverage) == pytest.approx(
        (len(answers) / 1000, answers.count("right") / len(answers))
    )
    assert figures.automated > 0.2 and figures.coverage > 0.78


def test_a_cascade_calls_a_later_tier_only_when_needed(tmp_path):
    small, large = Adder(text_skill=2.0, name="small"), Adder(text_skill=5.0, name="large")
    tasks = [MultipleChoice(model, readouts=["text"]) for model in (small, large)]
    Escalation(tasks, costs=[1, 10, 50]).calibrate(sums(700)).save(tmp_path / "gate.json")
    gate, new = llmconf.load(tmp_path / "gate.json", small, then=[large]), sums(300, start=1000)
    large.seen.clear()
    tiers = [each.tier for each in gate.predict_many(new)]
    asked = {request.context.messages[-1].content for request in large.seen}
    assert tiers.count(0) > 60 and tiers.count(1) > 30
    assert not any(
        row["question"] in prompt for row, tier in zip(new, tiers, strict=True) if tier == 0 for prompt in asked
    )
    figures = gate.evaluate(new)
    assert figures.mean_cost == pytest.approx(1 + 10 * (len(asked) - 1) / 300) and figures.error_among_automated < 0.12
    large.fail_at = len(large.seen)
    assert Router(gate, lambda decision: None).route(**new[tiers.index(1)]).reason == "backend_error"


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name in ("rows", "new"):
        write_lines(tmp_path / f"{name}.jsonl", recorded_rows(*classified(rng, 800)))
    assert "automatic answers" in run("calibrate escalation rows.jsonl --alpha 0.1 -o gate.json").stdout
    figures, together = (
        strict_json(run(f"evaluate gate.json new.jsonl --json {more}").stdout) for more in ("", "--batch")
    )
    assert figures["coverage"] == pytest.approx(1 - figures["error_among_automated"]) and together["automated"] > 0.3
    first = strict_json(run("predict gate.json new.jsonl").stdout.splitlines()[0])
    assert {"answer", "candidates", "escalate", "reason", "tier"} <= set(first)
    run("calibrate escalation rows.jsonl --alpha 0.001 -o shut.json")
    assert strict_json(run("evaluate shut.json new.jsonl --json").stdout)["coverage"] is None
    lines = [f"{a},{int(rng.random() < a)},{b},{int(rng.random() < b)}" for a, b in rng.beta(5, 1, (900, 2))]
    (tmp_path / "two.csv").write_text("\n".join(["Confidence S,Correct S,Confidence L,Correct L", *lines]))
    assert "asks tier 0" in run("calibrate escalation two.csv --tiers S,L --costs 1,3,20 -o two.json").stdout
    assert "--costs" in run("calibrate escalation two.csv --tiers S,L -o two.json", 1).stderr


def test_a_later_tier_is_not_sent_to_the_first_ones_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.jsonl", sums(60))
    with FakeServer() as first, FakeServer() as second:
        where = f"--base-url {first.url} --then-base-url {second.url}"
        run(f"calibrate escalation rows.jsonl --model openai:a --then openai:b {where} --costs 1,5 --alpha .5 -o g")
        assert [{body["model"] for body in server.questions} for server in (first, second)] == [{"a"}, {"b"}]
        assert len(run(f"predict g rows.jsonl {where}").stdout.splitlines()) == 60


def test_episodes_are_covered_whole():
    rng = np.random.default_rng(0)

    def episodes(n, start=0):
        return recorded_rows(
            *classified(rng, 5 * n), episode=(start + np.arange(5 * n) // 5).tolist(), step=list(range(5)) * n
        )

    coverages = {None: [], "episode": []}
    for _ in range(12):
        labelled, new = episodes(150), episodes(200, 1000)
        for unit, found in coverages.items():
            qa = MultipleChoice().calibrate(labelled, unit=unit, tune=False)
            hits = [row["answer"] in each.set for row, each in zip(new, qa.predict_many(new), strict=True)]
            found.append(np.reshape(hits, (-1, 5)).all(axis=1).mean())
            if unit is None:
                assert qa.evaluate(new).coverage == pytest.approx(found[-1]) and "at every step" in qa.guarantee
    assert 0.875 < np.mean(coverages[None]) < 0.93 and np.mean(coverages["episode"]) < 0.65
    assert Escalation().calibrate(labelled, 0.3).n == 150


@pytest.fixture(scope="module")
def tool_gate():
    script = {row["question"]: {row["answer"]: 0.9, "no_tool": 0.01} | {row["answer"]: 0.9} for row in TOOL_ROWS}
    unsure = [{"question": f"Unsure {at}.", "answer": "refund_order"} for at in range(60)]
    script |= {
        "Unsure": {"cancel_order": 0.5, "refund_order": 0.4},
        "Sure": {"track_order": 1},
        "Rude": Failure("refusal"),
    }
    return Escalation(MultipleChoice(ScriptedBackend(script), tools="tool_routing")).calibrate(TOOL_ROWS[:80] + unsure)


def test_a_guard_proceeds_or_asks(tool_gate):
    router = Router(tool_gate, lambda decision: "refund_order")
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Sure"}]
    assert router.guard("track_order", messages=messages).proceed
    wrong = router.guard("send_invoice", messages=messages)
    assert (wrong.proceed, wrong.reason, wrong.question) == (
        False,
        "disagrees",
        "Do you mean track_order or send_invoice?",
    )
    asked = asyncio.run(router.aguard("refund_order", "Unsure!"))
    assert asked.proceed and asked.escalate and asked.candidates == ["cancel_order", "refund_order"]
    assert len(router.route("Rude").candidates) == 8
