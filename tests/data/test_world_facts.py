import runpy
from collections import Counter
from pathlib import Path

from llmconf.data.tables import read_table
from llmconf.tasks.choice.label_lists import read_tools

ROWS = read_table("world_facts").rows


def test_the_committed_script_makes_the_committed_set():
    script = runpy.run_path(str(Path(__file__).parents[2] / "eval_sets" / "make_world_facts.py"))
    for name, make in script["SETS"].items():
        assert make() == read_table(name).rows


def test_the_tool_routing_script_makes_its_set():
    script = runpy.run_path(str(Path(__file__).parents[2] / "eval_sets" / "make_tool_routing.py"))
    assert script["messages"]() == read_table("tool_routing").rows
    assert read_tools(script["tools"]()) == read_tools("tool_routing")


def test_questions_are_many_distinct_and_evenly_keyed():
    assert len({row["question"] for row in ROWS}) == len(ROWS) >= 1500
    assert all(len(set(row["choices"])) == 4 for row in ROWS)
    assert min(Counter(row["choices"].index(row["answer"]) for row in ROWS).values()) > 0.22 * len(ROWS)
    assert min(Counter(row["group"] for row in ROWS).values()) >= 50
