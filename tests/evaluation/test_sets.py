import numpy as np
import pytest

from llmconf import LlmconfWarning, MultipleChoice, Regression, core

# The threshold keeps options of probability 0.3 or more.
QA = MultipleChoice().calibrate([{"probs": [0.3, 0.7], "answer": "AB"[n % 2]} for n in range(20)])
ROWS = [
    {"probs": [0.9, 0.1], "answer": "A", "topic": "<b>x</b>"},
    {"probs": [0.9, 0.1], "answer": "B", "topic": "<b>x</b>"},
    {"probs": [0.4, 0.6], "answer": "A", "topic": "\x1b[31m"},
    {"probs": [0.28, 0.24, 0.24, 0.24], "answer": "A", "topic": "\x1b[31m"},
]


def test_figures_counted_by_hand():
    figures = QA.evaluate(ROWS, by="topic")
    assert (figures.n, figures.coverage, figures.mean_size, figures.accuracy) == (4, 0.5, 1.0, 0.5)
    assert (figures.singleton_rate, figures.error_among_singletons, figures.empty_rate) == (0.5, 0.5, 0.25)
    assert figures.coverage_interval == core.wilson_interval(2, 4)
    assert figures.slices["\x1b[31m"].error_among_singletons is None


def test_repeats_narrow_the_interval_unless_they_are_one_unit():
    rows = [row | {"question": f"Question {n}"} for n, row in enumerate(ROWS)]
    assert QA.evaluate(rows * 10).effective_n == 40
    by_question = MultipleChoice().calibrate(
        [row | {"question": f"Old {n}"} for n, row in enumerate(ROWS * 9)], unit="question"
    )
    assert by_question.evaluate(rows * 10).coverage_interval == pytest.approx(
        by_question.evaluate(rows).coverage_interval
    )


def test_tables_show_users_text_as_text():
    figures = QA.evaluate(ROWS, by="topic")
    assert "\x1b" not in str(figures) and "50.0%" in str(figures)
    assert "&lt;b&gt;x" in figures._repr_html_()


def test_overlap_shows_although_some_rows_are_equal_by_chance():
    old, new = (
        [{"prediction": 0, "y": y} for y in part] for part in np.random.default_rng(0).normal(0, 9, (2, 300)).round(2)
    )
    intervals = Regression().calibrate(old)
    assert intervals.evaluate(new).overlap == 0
    with pytest.warns(LlmconfWarning, match="300 of these 300"):
        intervals.evaluate(old)
