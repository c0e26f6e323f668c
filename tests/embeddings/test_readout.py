"""`MultipleChoice` and `Escalation` over a simulated embedding model."""

import json
import pickle
import re

import numpy as np
import pytest

import llmconf
from llmconf import Backend, Escalation, FingerprintError, InputError, LlmconfWarning, MultipleChoice
from llmconf.tasks.choice import teaching
from llmconf.tasks.evaluating import labelled_rows
from tests.embedded import TOPICS, TopicEmbedder, messages, texts_of, topic_task
from tests.support import softmax

RNG = np.random.default_rng
NEW = messages(RNG(100), 400)


class Reader(Backend):
    """A language model that sees a message's topic through noise of its own. `prompts` has those that it was given."""

    deterministic = True

    def __init__(self, skill=3.0):
        super().__init__(cache=False)
        self.skill, self.prompts = skill, []

    @property
    def fingerprint(self):
        return {"model": "reader", "revision": str(self.skill)}

    def supports(self, kind):
        return kind == "labels"

    def compute(self, requests):
        for request in requests:
            self.prompts.append(prompt := request.context.messages[-1].content)
            topic, number = re.search(r"Text: (\w+) (\d+)", prompt).groups()
            noise = RNG([7, int(number)]).normal(size=len(TOPICS))
            scores = [noise[TOPICS.index(option)] + self.skill * (option == topic) for option in request.options]
            yield {request: np.log(softmax(np.array(scores))).tolist()}


def beside(reader, **settings):
    return MultipleChoice(reader, choices=TOPICS, embedder=TopicEmbedder(), readouts=["letter"], **settings)


def sets_of(calibrated, rows=NEW):
    return [each.set for each in calibrated.predict_many(rows)]


def learnt(calibrated):
    stored = calibrated.to_dict()
    return stored["tiers"][0]["embedding"] if "tiers" in stored else stored["embedding"]


def with_other_answers(calibrated, rows, hashes):
    read = labelled_rows(calibrated, rows, {})
    return [
        row | {"answer": "fees"} if own.short_hash() in hashes else row for row, own in zip(rows, read, strict=True)
    ]


def test_without_delta_every_label_trains_and_calibrates():
    rows = messages(RNG(0), 120)
    full, halves = topic_task().calibrate(rows), topic_task().calibrate(rows, delta=0.5)
    assert (full.n, full.method) == (120, "sets of the likeliest options (full conformal LAC), from embedding scores")
    assert (halves.n, halves.method) == (60, "sets of the likeliest options (LAC), from embedding scores")
    assert sets_of(full.at(0.3)) == sets_of(topic_task().calibrate(rows, 0.3)) != sets_of(full)
    with pytest.raises(InputError, match="calibrate again"):
        full.at(delta=0.1)


def test_full_conformal_sets_do_not_depend_on_the_order_of_the_rows():
    rows = messages(RNG(1), 80)
    assert sets_of(topic_task().calibrate(rows, seed=1)) == sets_of(topic_task().calibrate(rows[::-1], seed=2))


def test_each_row_in_turn_is_missed_at_most_alpha_of_the_time():
    """The proof of full conformal prediction, through the public interface, with unlabelled and chosen rows."""
    rows, traffic = messages(RNG(2), 30), texts_of(messages(RNG(3), 210))
    chosen = [row | {"drawn": "chosen"} for row in messages(RNG(4), 5)]
    task = topic_task(unlabelled=traffic)
    sets = [
        task.calibrate(rows[:at] + rows[at + 1 :] + chosen, 0.2).predict(row["question"]).set
        for at, row in enumerate(rows)
    ]
    assert sum(row["answer"] not in kept for row, kept in zip(rows, sets, strict=True)) == 6


@pytest.mark.parametrize("settings", [{"group_by": "group"}, {"per_class": True}])
def test_full_conformal_sets_cover_within_strata_after_loading(settings, tmp_path):
    def grouped(rows):
        return [row | {"group": "ab"[row["answer"] < "g"]} for row in rows]

    topic_task().calibrate(grouped(messages(RNG(5), 600)), 0.2, **settings).save(tmp_path / "sets.json")
    loaded, new = llmconf.load(tmp_path / "sets.json", TopicEmbedder()), grouped(messages(RNG(6), 1200))
    column = "group" if "group_by" in settings else "answer"
    covered = np.array([row["answer"] in kept for row, kept in zip(new, sets_of(loaded, new), strict=True)])
    values = np.array([row[column] for row in new])
    assert "full conformal" in loaded.method
    assert [covered[values == each].mean() for each in set(values)] == pytest.approx([0.8] * len(set(values)), abs=0.15)


@pytest.mark.parametrize(
    "calibrate",
    [
        lambda rows: topic_task().calibrate(rows, delta=0.1),
        lambda rows: Escalation(topic_task()).calibrate(rows, 0.4),
        lambda rows: beside(Reader(), nearest=2).calibrate(rows),
    ],
    ids=["sets with delta", "gate", "beside a language model"],
)
@pytest.mark.filterwarnings("ignore:Nothing could be certified")
def test_labels_that_set_a_threshold_teach_nothing(calibrate):
    rows = messages(RNG(7), 200)
    before = calibrate(rows)
    setting, training = set(before.provenance.row_hashes), set(before.provenance.tuning_hashes)
    same, moved = (calibrate(with_other_answers(before, rows, part)) for part in (setting, training))
    assert len(setting) + len(training) == 200 and not setting & training
    assert learnt(same) == learnt(before) != learnt(moved)


@pytest.mark.parametrize("delta", [None, 0.1])
def test_labelled_rows_are_taken_out_of_the_unlabelled_ones(delta):
    rows, others = messages(RNG(8), 100), texts_of(messages(RNG(9), 300))
    apart, among = (
        topic_task(unlabelled=each).calibrate(rows, delta=delta) for each in (others, texts_of(rows) + others)
    )
    assert learnt(among) == learnt(apart) != learnt(topic_task().calibrate(rows, delta=delta))


def test_bare_texts_go_with_labelled_rows_whose_columns_are_named():
    rows, traffic = messages(RNG(8), 30), texts_of(messages(RNG(9), 30))
    renamed = [{"text": row["question"], "intent": row["answer"]} for row in rows]
    task = topic_task(unlabelled=traffic)
    assert learnt(task.calibrate(renamed, columns={"question": "text", "answer": "intent"})) == learnt(
        task.calibrate(rows)
    )


def test_rows_of_a_labelled_unit_are_taken_out_too():
    rows = [row | {"user": at} for at, row in enumerate(messages(RNG(8), 60))]
    theirs, others = (
        [row | {"user": first + at % 60} for at, row in enumerate(messages(RNG(first), 220))] for first in (0, 60)
    )
    apart, among = (topic_task(unlabelled=each).calibrate(rows, unit="user") for each in (others, theirs + others))
    assert learnt(among) == learnt(apart)


def test_chosen_rows_train_and_never_calibrate():
    rows, chosen = messages(RNG(10), 40), [row | {"drawn": "chosen"} for row in messages(RNG(11), 150)]
    alone, helped = topic_task().calibrate(rows), topic_task().calibrate(rows + chosen)
    assert alone.n == helped.n == 40 and alone.evaluate(NEW).accuracy < helped.evaluate(NEW).accuracy


def test_without_tuning_the_names_alone_score():
    rows = messages(RNG(12), 50)
    calibrated = topic_task().calibrate(rows, tune=False)
    assert calibrated.n == 50 and learnt(calibrated) == learnt(topic_task().calibrate(NEW, tune=False))


def test_names_are_embedded_as_words_with_their_descriptions():
    embedder, rows = TopicEmbedder(), [{"question": "fees 1", "answer": "hidden_fees"}] * 9
    MultipleChoice(embedder, choices={"hidden_fees": "Charges.", "lostCard": "About cards."}).calibrate(rows)
    assert embedder.seen == ["fees 1", "hidden fees: Charges.", "lost Card: About cards."]


def test_a_row_that_the_embedder_fails_on_gets_the_full_set_or_is_escalated():
    rows = [*messages(RNG(13), 300), *[{"question": "blocked", "answer": "fees"}] * 5]
    with pytest.warns(LlmconfWarning, match="failed on"):
        sets, gate = topic_task().calibrate(rows), Escalation(topic_task()).calibrate(rows, 0.3)
    assert sets.n == 300 and (sets.predict("blocked").set, sets.predict("blocked").reason) == (TOPICS, "filtered")
    assert gate.predict("blocked").escalate and gate.predict("blocked").reason == "filtered"


@pytest.mark.parametrize("delta", [None, 0.1])
def test_a_file_and_a_pickle_hold_numbers_and_no_text(delta):
    rows, traffic = messages(RNG(14), 60), texts_of(messages(RNG(15), 250))
    embedder = TopicEmbedder()
    calibrated = MultipleChoice(embedder, choices=TOPICS, unlabelled=traffic).calibrate(rows, delta=delta)
    embedder.seen.clear()
    stored = json.dumps(calibrated.to_dict()).encode() + pickle.dumps(calibrated)
    assert not any(text.encode() in stored for text in texts_of(rows) + traffic)
    assert sets_of(pickle.loads(pickle.dumps(calibrated))) == sets_of(calibrated)


def test_score_records_calibrate_as_their_rows_do():
    rows, embedder = messages(RNG(16), 60), TopicEmbedder()
    records = topic_task().score(rows)
    assert np.mean([np.argmax(each["logits"]["embedding"]) == each["answer"] for each in records]) > 0.3
    assert sets_of(MultipleChoice(embedder).calibrate(records)) == sets_of(topic_task().calibrate(rows))


def test_another_embedder_is_refused(tmp_path):
    beside(Reader()).calibrate(messages(RNG(17), 60)).save(tmp_path / "both.json")
    topic_task().calibrate(messages(RNG(17), 60)).save(tmp_path / "alone.json")
    with pytest.raises(FingerprintError):
        llmconf.load(tmp_path / "alone.json", TopicEmbedder("other")).predict("fees 1")
    with pytest.raises(FingerprintError):
        llmconf.load(tmp_path / "both.json", Reader(), embedder=TopicEmbedder("other"))


@pytest.mark.parametrize(
    "calibrate",
    [lambda rows: topic_task().calibrate(rows, 0.25), lambda rows: Escalation(topic_task()).calibrate(rows, 0.25)],
)
def test_monitor_and_evaluate_agree(calibrate):
    calibrated, new = calibrate(messages(RNG(18), 400)), [row | {"id": at} for at, row in enumerate(NEW)]
    log = [each.to_dict() for each in calibrated.predict_many(new)]
    assert 0.65 < calibrated.evaluate(new).coverage == pytest.approx(llmconf.monitor(calibrated, log, new).coverage)


def test_a_language_model_is_combined_with_the_embeddings_only_if_it_helps():
    rows = messages(RNG(19), 400)
    alone = topic_task().calibrate(rows, delta=0.5).evaluate(NEW)
    helped = beside(Reader(skill=2.0)).calibrate(rows)
    assert helped.readouts == ["embedding", "letter"] and helped.evaluate(NEW).mean_size < 0.75 * alone.mean_size
    useless = Reader(skill=0.0)
    unhelped = beside(useless).calibrate(rows)
    assert sets_of(unhelped) and unhelped.readouts == ["embedding"] and len(useless.prompts) == 200


def test_a_prompt_lists_the_shortlist_and_the_nearest_examples(tmp_path):
    rows, reader = messages(RNG(20), 300), Reader()
    calibrated = beside(reader, shortlist=3, nearest=2).calibrate(rows, 0.02)
    for prompt in reader.prompts:
        examples = re.findall(r"^- (\w+ \d+) => (\w+)$", prompt, re.MULTILINE)
        assert len(re.findall(r"^[A-Z]\. ", prompt, re.MULTILINE)) == 3 and len(examples) == 2
        assert all(text.startswith(label) and f"Text: {text}" not in prompt for text, label in examples)
    sets = sets_of(calibrated)
    assert max(map(len, sets)) > 3, "a label that is not on the shortlist can still be in a set"
    assert np.mean([row["answer"] in kept for row, kept in zip(NEW, sets, strict=True)]) > 0.95
    calibrated.save(tmp_path / "both.json")
    assert sets_of(llmconf.load(tmp_path / "both.json", Reader(), embedder=TopicEmbedder())) == sets


def test_a_cascade_asks_the_language_model_only_about_what_the_embeddings_pass_on(tmp_path):
    reader = Reader(skill=4.0)
    tiers = [topic_task(), MultipleChoice(reader, choices=TOPICS, readouts=["letter"])]
    cascade = Escalation(tiers, costs=[1, 50]).calibrate(messages(RNG(21), 900), 0.1)
    reader.prompts.clear()
    predictions = cascade.predict_many(NEW)
    by_embeddings = sum(each.tier == 0 for each in predictions)
    wrong = [each.answer != row["answer"] for each, row in zip(predictions, NEW, strict=True) if not each.escalate]
    assert by_embeddings > 100 and 0 < len(reader.prompts) <= 400 - by_embeddings and np.mean(wrong) < 0.12
    cascade.save(tmp_path / "cascade.json")
    assert llmconf.load(tmp_path / "cascade.json", TopicEmbedder(), then=[reader]).predict_many(NEW) == predictions


def test_training_rows_come_in_three_rounds_and_none_repeats(monkeypatch):
    rounds, pick = [], teaching.instructive_rows
    monkeypatch.setattr(teaching, "instructive_rows", lambda *given: rounds.append(given[2]) or pick(*given))
    traffic = texts_of(messages(RNG(22), 250)) * 3
    asked = []
    gate = Escalation(topic_task()).calibrate_from(
        traffic, lambda row: asked.append(row["question"]) or row["question"].split()[0], budget=200, alpha=0.25
    )
    assert rounds == pytest.approx([sum(rounds) / 2, sum(rounds) / 4, sum(rounds) / 4], abs=1)
    assert len(set(asked[: sum(rounds)])) == sum(rounds) and gate.evaluate(NEW).automated > 0.3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: topic_task(system="Be brief."), "system.* is for a language model"),
        (lambda: topic_task(shortlist=3), "shortlist.* is for a language model"),
        (lambda: topic_task(readouts=["letter"]), "must be among embedding"),
        (lambda: topic_task(unlabelled=[]), "unlabelled.* has no rows"),
        (lambda: topic_task(unlabelled=[""]), "In --unlabelled.*row 1: the question is empty"),
        (lambda: MultipleChoice(TopicEmbedder()), "needs one label list"),
        (lambda: MultipleChoice("embed:", choices=TOPICS), "names no model"),
        (lambda: MultipleChoice("embed:x", choices=TOPICS, base_url="http://127.0.0.1"), "write embed:openai:NAME"),
        (lambda: MultipleChoice(Reader(), choices=TOPICS, nearest=2), "nearest.* needs --embedder"),
        (lambda: MultipleChoice(Reader(), choices=TOPICS, unlabelled=["fees 1"]), "Only an embedding model"),
        (lambda: MultipleChoice(Reader(), choices=TOPICS, embedder="hf:x"), "takes embed:NAME"),
        (lambda: beside(Reader(), shortlist=1), "shortlist"),
        (lambda: beside(Reader(), nearest=-1), "nearest"),
        (lambda: beside(Reader(), nearest=2, template="{{ choices }} {{ question }}"), "context"),
        (lambda: llmconf.Sampling(TopicEmbedder()), "needs a language model"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(make, message):
    with pytest.raises(llmconf.LlmconfError, match=message):
        make().calibrate(messages(RNG(23), 30))
