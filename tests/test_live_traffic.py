"""What a guarantee says must be true of traffic as it comes: with repeats, ties, skewed sheets and agents."""

import random
import warnings
from collections import Counter

import numpy as np
import pytest

import llmconf
from llmconf import (
    ClaimFilter,
    Escalation,
    InputError,
    LlmconfWarning,
    MultipleChoice,
    Regression,
    Router,
    Sampling,
)
from llmconf.backends import ScriptedBackend
from llmconf.core.risk.gates import Gate
from llmconf.tasks.evaluating import evaluate_rows, labelled_rows
from tests.servers.fake import FakeServer
from tests.support import (
    claimed,
    classified,
    rated,
    recorded_rows,
    run,
    sampled,
    softmax,
    strict_json,
    sums,
    write_lines,
)

RNG = np.random.default_rng
quiet = pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")


def zipf(count):
    weights = 1 / np.arange(1, count + 1)
    return weights / weights.sum()


def traffic_of(questions, rng, n):
    return [questions[at] for at in rng.choice(len(questions), n, p=zipf(len(questions)))]


def named(rows):
    return [row | {"question": f"Question {at}?", "id": at} for at, row in enumerate(rows)]


def forecasts(rng, n):
    return [{"prediction": 0.0, "y": y} for y in rng.normal(size=n).tolist()]


TASKS = {
    "choice": (MultipleChoice, lambda rng, n: recorded_rows(*classified(rng, n, 8))),
    "sampling": (Sampling, lambda rng, n: sampled(rng, n, 5)),
    "claims": (ClaimFilter, claimed),
    "regression": (Regression, forecasts),
    "escalation": (Escalation, rated),
}
every_task = pytest.mark.parametrize(("task", "rows_of"), TASKS.values(), ids=TASKS)


class TestRepeats:
    @quiet
    @every_task
    def test_every_row_counts_unless_merging_is_asked_for(self, task, rows_of):
        rows = traffic_of(named(rows_of(RNG(0), 300)), RNG(1), 120)
        distinct = len({row["id"] for row in rows})
        counted, merged = (task().calibrate(rows, 0.4, merge_repeats=asked) for asked in (None, True))
        used = [each.n + len(each.provenance.tuning_hashes) for each in (counted, merged)]
        assert used == [120, distinct] and counted.repeated_rows == merged.repeated_rows == 120 - distinct
        assert f"{120 - distinct} of the labelled rows repeat" in counted.guarantee
        assert "distinct rows are not a random sample" in merged.guarantee and "new distinct" in merged.guarantee

    def test_the_copies_in_a_harness_log_are_merged(self):
        def logged(doc):
            arguments = [[f"Question {doc}?", f" {option}{doc}"] for option in "ab"]
            results = [[-1.0 - doc / 50], [-1.5]]
            return {"doc_id": doc, "doc": {}, "target": doc % 2, "arguments": arguments, "filtered_resps": results}

        log = [logged(doc) for doc in range(30)] + [logged(doc) | {"doc_id": 99 + doc} for doc in range(10)]
        assert MultipleChoice().calibrate(log, answer_format="index0").n == 30
        assert MultipleChoice().calibrate(log, answer_format="index0", merge_repeats=False).n == 40

    def test_a_few_shot_example_takes_only_its_own_row(self):
        rows = sums(30) + sums(1) * 5
        with pytest.warns(LlmconfWarning, match="1 labelled rows are few-shot"):
            assert MultipleChoice(ScriptedBackend({}), few_shot=sums(1)).calibrate(rows).n == 34

    @quiet
    def test_a_gate_keeps_its_bound_where_copies_tie(self):
        """Few distinct confidences, so the threshold falls in a tie between popular questions."""
        rng, violations = RNG(0), []
        for _ in range(150):
            confidences = rng.integers(1, 5, 300) / 4
            right = rng.random(300) < 0.55 + 0.4 * confidences
            questions = named([{"confidence": c, "correct": r} for c, r in zip(confidences, right, strict=True)])
            gate = Escalation().calibrate(traffic_of(questions, rng, 200))
            answered = zipf(300) * [not each.escalate for each in gate.predict_many(questions)]
            assert (answered > 0).tolist() == (confidences > gate.threshold).tolist()
            violations.append(answered @ ~right > 0.1 * answered.sum())
        assert np.mean(violations) <= 0.1

    @pytest.mark.parametrize(
        ("task", "rows", "options"),
        [
            (MultipleChoice, recorded_rows(*classified(RNG(0), 200)), {"score": "aps"}),
            (Sampling, sampled(RNG(0), 200, 8), {"prefer": "few_draws"}),
            (ClaimFilter, claimed(RNG(0), 200, ties=True), {}),
        ],
        ids=["choice", "sampling", "claims"],
    )
    @pytest.mark.parametrize("with_text", [False, True])
    def test_an_id_changes_no_decision(self, task, rows, options, with_text):
        rows = named(rows) if with_text else rows
        calibrated = task().calibrate(rows, 0.4, **options)
        outputs = [
            [each.candidates for each in calibrated.predict_many(row | {"id": name} for row in rows)] for name in "ab"
        ]
        assert outputs[0] == outputs[1]

    @quiet
    @pytest.mark.parametrize("kind", ["sampling", "votes", "claims"])
    def test_a_random_model_is_asked_anew_for_each_repeat_and_a_rerun_is_cached(self, kind, tmp_path):
        noise = random.Random(0)
        model = ScriptedBackend(lambda prompt: noise.choice("AB"), cache=tmp_path / "calls")
        task, row, calls = {
            "sampling": (Sampling(model, max_samples=3), {"answer": "A"}, 3),
            "votes": (MultipleChoice(model, votes=3), {"choices": ["x", "y"], "answer": "x"}, 3),
            "claims": (ClaimFilter(model, scorers=["p_true"]), {"claims": [{"text": "It is.", "label": True}]}, 1),
        }[kind]
        rows = [row | {"question": "Which?"}] * 20
        calibrated = task.calibrate(rows, 0.5)
        assert len(model.requests) == 20 * calls
        task.calibrate(rows, 0.5)
        assert len(model.requests) == 20 * calls
        calibrated.evaluate([*rows[:10], row | {"question": "Another?"}])
        assert len({request.repeat for request in model.requests}) == 30

    def test_a_repeat_is_sent_as_live_traffic_is(self):
        """With another seed, a server that honours seeds would vary in calibration and not in use."""
        with FakeServer() as server:
            qa = MultipleChoice("openai:m", base_url=server.url, readouts=["letter"]).calibrate(sums(1) * 12)
            qa.predict(**sums(1)[0])
        assert len(server.questions) == 13 and all(body == server.questions[0] for body in server.questions)

    def test_a_deterministic_model_is_asked_once(self):
        model = ScriptedBackend({"Which": "A"})
        Sampling(model, max_samples=3).calibrate([{"question": "Which?", "answer": "A"}] * 20)
        assert len(model.requests) == 3

    @every_task
    @pytest.mark.parametrize("count", [12, 2000])
    def test_a_fresh_sample_is_judged_and_the_calibration_file_is_noticed(self, task, rows_of, count):
        rng = RNG(2)
        questions = named(rows_of(rng, count))
        old = traffic_of(questions, rng, 300)
        with warnings.catch_warnings(action="ignore"):
            calibrated = task().calibrate(old, 0.4, holdout=0.1)
        fresh = calibrated.evaluate(traffic_of(questions, rng, 300))
        assert fresh.overlap == 0 and calibrated.holdout.n == 30
        with pytest.warns(LlmconfWarning, match="270 of these 300"):
            calibrated.evaluate(old[::-1])


def answer_first(rng, n, with_texts):
    """A model that cannot tell the options apart on 30% of the questions, and is right on nearly all the others."""
    tied, right = rng.random(n) < 0.3, rng.random(n) < 0.97
    probs = np.where(right[:, None], [0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1])
    probs[tied] = 0.25
    rows = recorded_rows(probs, np.zeros(n, dtype=int))
    if with_texts:
        for row, name in zip(rows, rng.integers(10**9, size=n).tolist(), strict=True):
            row |= {"question": f"Question {name}?", "choices": [f"{name} {letter}" for letter in "wxyz"]}
    return rows


def shuffled(rng, rows):
    moved = []
    for row in rows:
        order = rng.permutation(len(row["probs"])).tolist()
        lists = {name: [row[name][at] for at in order] for name in ("probs", "choices") if name in row}
        moved.append(row | lists | {"answer": order.index(row["answer"])})
    return moved


@quiet
@pytest.mark.parametrize("with_texts", [False, True])
class TestTies:
    def test_a_gate_answers_no_tie(self, with_texts):
        rng = RNG(0)
        gate = Escalation().calibrate(answer_first(rng, 500, with_texts))
        new = shuffled(rng, answer_first(rng, 500, with_texts))
        reasons = Counter(each.reason for each in gate.predict_many(new))
        assert reasons.keys() == {None, "ambiguous"} and reasons["ambiguous"] == sum(max(r["probs"]) < 0.3 for r in new)
        assert gate.evaluate(new).error_among_automated < 0.1

    @pytest.mark.parametrize("score", ["aps", "raps", "saps"])
    def test_the_order_of_the_options_changes_no_set(self, with_texts, score):
        rng = RNG(1)
        rows = answer_first(rng, 300, with_texts)
        qa, other = (
            MultipleChoice().calibrate(each, 0.2, score=score, tune=False) for each in (rows, shuffled(rng, rows))
        )
        assert qa.rule.table == other.rule.table
        assert evaluate_rows(qa, labelled_rows(qa, shuffled(rng, rows), {})).coverage >= 0.8

    def test_the_top_option_is_not_the_first_of_a_tie(self, with_texts):
        rows = [
            row | {"id": at} for at, row in enumerate(answer_first(RNG(2), 1000, with_texts)) if max(row["probs"]) < 0.3
        ]
        qa = MultipleChoice().calibrate(recorded_rows(*classified(RNG(0), 99)))
        assert 0.17 < qa.evaluate(rows).accuracy < 0.33


def fond_of_a(rng, n, share_of_a):
    """Recorded scores of a model with a taste for A, on a sheet with that share of its answers there."""
    truths = rng.choice(4, n, p=[share_of_a, *[(1 - share_of_a) / 3] * 3])
    logits = rng.normal(size=(n, 4)) + 2.2 * np.eye(4)[truths] + [1.2, 0, 0, 0]
    return recorded_rows(softmax(logits), truths)


class TestSkewedKeys:
    def test_sets_cover_shuffled_questions_and_those_laid_out_alike(self, tmp_path):
        rng, coverages = RNG(0), []
        new = fond_of_a(rng, 1000, 0.25), fond_of_a(rng, 1000, 0.58)
        for _ in range(12):
            qa = MultipleChoice().calibrate(fond_of_a(rng, 400, 0.58))
            coverages.append([qa.evaluate(rows).coverage for rows in new])
        assert (np.mean(coverages, axis=0) > 0.89).all() and "each position of the right option" in qa.guarantee
        qa.save(tmp_path / "qa.json")
        assert llmconf.load(tmp_path / "qa.json").to_dict() == qa.to_dict()
        assert 4 in qa.predict(probs=[0.97, 0.01, 0.01, 0.01, 0]).set and qa.predict(probs=[0.99, 0.01]).set == [0]

    @quiet
    @pytest.mark.parametrize("cascade", [False, True])
    def test_a_gate_holds_for_shuffled_questions(self, cascade, tmp_path):
        def tiers(rows):
            return [row | {"probs": {"a": row["probs"], "b": row["probs"]}} for row in rows] if cascade else rows

        rng = RNG(1)
        task, new = Escalation(["a", "b"], costs=[1, 2]) if cascade else Escalation(), tiers(fond_of_a(rng, 2000, 0.25))
        gates = [task.calibrate(tiers(fond_of_a(rng, 1000, 0.7))) for _ in range(10)]
        errors = [gate.evaluate(new).error_among_automated for gate in gates if gate.certified]
        assert len(errors) >= 5 and sum(error > 0.1 for error in errors) <= 2
        gates[0].save(tmp_path / "gate.json")
        assert llmconf.load(tmp_path / "gate.json").at(0.2).threshold == gates[0].at(0.2).threshold

    @pytest.mark.parametrize("task", [MultipleChoice, Escalation])
    def test_an_answer_first_sheet_gets_a_narrower_sentence(self, task):
        with pytest.warns(LlmconfWarning, match="100% of the right options are A"):
            assert "laid out like these" in task().calibrate(fond_of_a(RNG(0), 200, 1.0)).guarantee

    @pytest.mark.parametrize(
        ("settings", "columns"),
        [({"choices": list("wxyz")}, {}), ({"pools": True}, {}), ({}, {"choices": list("wxyz")})],
    )
    def test_the_skew_of_a_label_list_or_a_pool_is_real(self, settings, columns):
        qa = MultipleChoice(**settings).calibrate([row | columns for row in fond_of_a(RNG(0), 400, 0.58)])
        assert qa.rule.table.shape == (1, 1) and "laid out" not in qa.guarantee


@quiet
@pytest.mark.parametrize("method", ["frequency", "clm"])
def test_near_the_best_level_in_reach_the_promise_and_the_available_share_hold(method):
    rng = RNG(0)
    population = sampled(rng, 300, 4)
    available = [row for row in population if "right" in row["samples"]]
    share, coverages, bounds = len(available) / 300, [], []
    for _ in range(40):
        qa = Sampling().calibrate([population[at] for at in rng.integers(300, size=50)], 0.15, method=method)
        coverages.append(np.mean(["right" in each.set for each in qa.predict_many(available)]))
        bounds.append(float(qa.guarantee.partition("such cases are at least ")[2].partition("%")[0]) / 100)
    assert 0.7 < share < 0.85 and np.mean(coverages) >= 0.85 and np.mean(np.array(bounds) > share) <= 0.15
    assert "whose 4 sampled answers, with repeats merged, include an acceptable one" in qa.guarantee
    figures = evaluate_rows(qa, labelled_rows(qa, population, {}))
    assert (figures.available_rate, figures.coverage_where_available) == pytest.approx((share, coverages[-1]))
    assert qa.strata[0].miss_bound(0.01).rate > 1 - figures.coverage


class TestGuard:
    TOOLS = ("no_tool", "refund", "cancel")

    def turns(self, rng, n):
        """Seven in ten are an easy no_tool. On the others, the agent and the gate's model often err together."""
        rows = []
        for easy, confidence, luck, differs in zip(rng.random(n) < 0.7, *rng.random((3, n)).tolist(), strict=True):
            if easy:
                rows.append({"probs": [0.999, 0.001, 0], "answer": "no_tool", "proposed": "no_tool"})
            else:
                answer = "refund" if luck < 0.5 + 0.55 * confidence else "cancel"
                probs = [0, 0.5 + 0.49 * confidence, 0.5 - 0.49 * confidence]
                rows.append({"probs": probs, "answer": answer, "proposed": "cancel" if differs < 0.1 else "refund"})
        return rows

    def wrong_calls(self, gate, rows):
        router = Router(gate, lambda decision: None)
        calls = [row for row in rows if row["proposed"] != "no_tool"]
        return [
            row["proposed"] != row["answer"]
            for row in calls
            if router.guard(row["proposed"], probs=row["probs"]).proceed
        ]

    def test_with_proposals_the_bound_is_on_the_calls_that_proceed(self, tmp_path):
        rng, task = RNG(0), Escalation(MultipleChoice(choices=self.TOOLS))
        labelled, new = self.turns(rng, 3000), self.turns(rng, 3000)
        task.calibrate(labelled).save(tmp_path / "gate.json")
        gate = llmconf.load(tmp_path / "gate.json")
        wrong = self.wrong_calls(gate, new)
        assert len(wrong) > 150 and np.mean(wrong) < 0.1 and "tool calls that the guard lets proceed" in gate.guarantee
        assert gate.evaluate(new).error_among_automated == pytest.approx(np.mean(wrong))
        assert gate.predict(probs=[0, 1, 0], proposed="cancel").reason == "disagrees"
        assert gate.predict(probs=[1, 0, 0], proposed="no_tool").reason == "no_call"
        with pytest.raises(InputError, match="Use `guard`"):
            Router(gate, print).route(probs=[0, 1, 0])

        plain = task.calibrate([row | {"proposed": None} for row in labelled])
        assert np.mean(self.wrong_calls(plain, new)) > 0.15
        assert "In a part of the traffic, such as one topic, more than" in Router(plain, print).guarantee

    def test_a_bare_confidence_is_in_the_proposed_call(self):
        gate = Escalation().calibrate([row | {"proposed": "refund"} for row in rated(RNG(0), 500)], 0.2)
        router = Router(gate, lambda decision: None)
        assert [router.guard("cancel", confidence=value).proceed for value in (0.1, 0.99)] == [False, True]


class TestEpisodes:
    def steps(self, rng, episodes):
        """Long episodes are harder."""
        lengths = rng.choice([1, 9], episodes, p=[0.8, 0.2]).tolist()
        return [
            {
                "episode": at,
                "step": step,
                "confidence": rng.random(),
                "correct": rng.random() > (0.2 if length > 1 else 0.01),
            }
            for at, length in enumerate(lengths)
            for step in range(length)
        ]

    def test_a_gate_says_and_measures_one_random_step_of_each_episode(self):
        gate, new = Escalation().calibrate(self.steps(RNG(0), 600)), self.steps(RNG(1), 2000)
        assert "picked at random, one from each new episode" in gate.guarantee and "can be worse" in gate.guarantee
        assert np.mean([not row["correct"] for row in new]) > 0.12
        figures = gate.evaluate(new)
        assert figures.error_among_automated == pytest.approx(0.8 * 0.01 + 0.2 * 0.2, abs=0.012)

    @quiet
    @every_task
    def test_every_task_counts_an_episode_once_and_refuses_a_part_of_one(self, task, rows_of):
        rows = [row | {"episode": at // 4, "step": at % 4 + 1} for at, row in enumerate(rows_of(RNG(0), 120))]
        assert task().calibrate(rows, 0.4).n == 30
        with pytest.raises(InputError, match=r"row 5: the episode '1' lacks step 2"):
            task().calibrate(rows[:5] + rows[6:], 0.4)
        with pytest.raises(InputError, match="lacks step 1"):
            task().calibrate(rows[1:], 0.4)
        with pytest.raises(InputError, match="audited alone"):
            task().calibrate([row | {"review_sample": "audit"} for row in rows], 0.4)

    def test_sets_are_not_evaluated_on_parts_of_episodes(self):
        rows = recorded_rows(*classified(RNG(0), 120), episode=np.arange(120) // 3, step=np.arange(120) % 3)
        with pytest.raises(InputError, match="lacks step"):
            MultipleChoice().calibrate(rows[:60]).evaluate(rows[60::2])


def test_tries_that_are_fixed_beforehand_keep_the_bound_as_labels_grow():
    """Every threshold is a little too wrong, so a gate that ever opens has failed."""
    rng, opened = RNG(0), Counter()
    for _ in range(400):
        confidences, correct = rng.random(1600), rng.random(1600) > 0.101
        for tries in (1, 6):
            gates = (Gate(confidences[:n], ~correct[:n], 0.1, 0.1, tries=tries) for n in 50 * 2 ** np.arange(6))
            opened[tries] += any(not gate.walks[0].shut for gate in gates)
    assert opened[6] <= 40 < opened[1]


class TestWhatAGateSays:
    def test_tries_are_stored_and_stated(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        write_lines(tmp_path / "rows.jsonl", rows := rated(RNG(0), 900))
        assert "up to 4 times" in run("calibrate escalation rows.jsonl --alpha 0.2 --tries 4 -o gate.json").stdout
        assert llmconf.load("gate.json").at(0.25).threshold == Escalation().calibrate(rows, 0.25, 0.025).threshold

    def test_its_threshold_and_share_or_that_nothing_is_certified(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        write_lines(tmp_path / "rows.jsonl", rows := rated(RNG(0), 500))
        told = strict_json(run("calibrate escalation rows.jsonl --alpha 0.2 -o gate.json --json").stdout)
        share = np.mean([row["confidence"] > told["threshold"] for row in rows])
        assert told["certified"] and told["expected_automation"] == share
        assert f"{share:.0%} of the rows: those with a confidence above {told['threshold']:.4g}" in told["guarantee"]
        shut = strict_json(run("calibrate escalation rows.jsonl --alpha 0.001 -o shut.json --json").stdout)
        assert (shut["certified"], shut["expected_automation"], shut["threshold"]) == (False, 0, "Infinity")
        assert shut["guarantee"].startswith("This gate escalates every row.")

    @quiet
    def test_a_shut_group_and_too_few_labels_are_named(self):
        rows = [*rated(RNG(0), 900), {"confidence": 1.0, "correct": True, "group": "rare"}]
        assert "It escalates all of group 'rare'" in Escalation().calibrate(rows, 0.2, group_by="group").guarantee
        assert (
            "There are too few labelled rows, so the interval is unbounded"
            in Regression().calibrate(forecasts(RNG(0), 5)).guarantee
        )

    def test_batch_selection_is_a_calibration_of_its_own(self, tmp_path):
        gate, new = Escalation().calibrate(rated(RNG(0), 500)), rated(RNG(1), 20)
        batches = gate.for_batches()
        assert batches.calibration_id != gate.calibration_id == gate.at(0.1).calibration_id
        assert {each.calibration_id for each in batches.predict_many(new)} == {batches.calibration_id}
        assert "no automatic answer counts as 0%" in batches.guarantee
        for refused in (lambda: batches.predict(confidence=0.99), lambda: batches.predict_many(new[:1])):
            with pytest.raises(InputError, match="single row"):
                refused()
        for level, cause in (
            ({"alpha": 5}, "alpha must be"),
            ({"alpha": 0}, "alpha must be"),
            ({"delta": 0.1}, "no delta"),
        ):
            with pytest.raises(InputError, match=cause):
                batches.at(**level)
        batches.at(0.2).save(tmp_path / "batches.json")
        assert llmconf.load(tmp_path / "batches.json").predict_many(new) == batches.at(0.2).predict_many(new)


class TestSeveralRightOptions:
    def rows(self, rng, n):
        probs, truths = classified(rng, n, 8)
        rows = recorded_rows(probs, truths)
        return [row | {"answer": sorted({row["answer"], int(rng.integers(8))})} for row in rows]

    def test_a_row_scores_as_its_best(self):
        rng = RNG(0)
        labelled, new = self.rows(rng, 199), self.rows(rng, 500)
        qa = MultipleChoice().calibrate(labelled, tune=False)
        scores = sorted(1 - max(row["probs"][at] for at in row["answer"]) for row in labelled)
        assert qa.rule.table[0, 0] == pytest.approx(scores[179]) and "holds a right option" in qa.guarantee
        hits = [bool(set(row["answer"]) & set(each.set)) for row, each in zip(new, qa.predict_many(new), strict=True)]
        assert qa.evaluate(new).coverage == pytest.approx(np.mean(hits))
        tops = [np.argmax(row["probs"]) in row["answer"] for row in new]
        assert Escalation().calibrate(labelled, 0.3).evaluate(new).accuracy == pytest.approx(np.mean(tops))

    def test_per_class_is_refused(self):
        with pytest.raises(InputError, match="several right options"):
            MultipleChoice(choices=list("stuvwxyz")).calibrate(self.rows(RNG(0), 50), per_class=True)
