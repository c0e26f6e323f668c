import pytest

import llmconf
from llmconf.data.tables import read_table
from tests.support import FLAN, GPT2, SMOL

pytestmark = pytest.mark.model
FACTS = read_table("world_facts").rows


def test_a_sheet_with_every_answer_first_covers_shuffled_questions(tmp_path):
    sheet = [row | {"choices": sorted(row["choices"], key=row["answer"].__ne__), "answer": "A"} for row in FACTS[:500]]
    qa = llmconf.MultipleChoice(SMOL).calibrate(sheet)
    qa.save(tmp_path / "qa.json")
    figures = llmconf.load(tmp_path / "qa.json").evaluate(FACTS[500:1200])
    assert figures.coverage == pytest.approx(0.9, abs=0.05)
    assert figures.mean_size < 2.2


def test_classification_by_prompt_per_class():
    labels = {"capitals": "capital cities", "element symbols": "chemistry", "calling codes": "telephone numbers"}
    rows = [{"question": row["question"], "answer": row["group"]} for row in FACTS if row["group"] in labels]
    qa = llmconf.MultipleChoice(FLAN, choices=labels).calibrate(rows[:300], per_class=True)
    figures = qa.evaluate(rows[300:], by="answer")
    assert min(part.coverage for part in figures.slices.values()) > 0.78
    assert figures.mean_size < 1.3


def test_forty_options_with_examples_on_a_base_model():
    capitals = [row for row in FACTS if row["group"] == "capitals"][:40]
    rows = [row | {"choices": [other["answer"] for other in capitals]} for row in capitals]
    with pytest.warns(llmconf.LlmconfWarning, match="letters hold only"):
        llmconf.MultipleChoice(GPT2, readouts=["letter"]).score(rows[:2])
    qa = llmconf.MultipleChoice(GPT2, few_shot=rows[:3], readouts=["text"]).calibrate(rows[3:25], 0.2)
    assert qa.evaluate(rows[25:]).accuracy > 0.3


def test_a_prompt_beyond_the_context_is_refused_before_any_call():
    model = llmconf.backend(GPT2)
    with pytest.raises(llmconf.InputError, match=r"row 201: the prompt has 1,\d+ tokens.* takes 1,024"):
        llmconf.MultipleChoice(model).calibrate([*FACTS[:200], FACTS[200] | {"context": "word " * 1100}], holdout=0.5)
    assert model.usage.calls == 0
