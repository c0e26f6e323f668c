"""The public API is one that an editor can check and explain."""

import inspect
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import click
import pytest

import llmconf
from llmconf.cli import main

ROOT = Path(__file__).parents[1]
SOURCES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "llmconf").rglob("*.py")}


def test_mypy_catches_each_slip_and_nothing_else():
    slips = Path("tests/typing/slips.py")
    found = subprocess.run([sys.executable, "-m", "mypy", str(slips)], cwd=ROOT, capture_output=True, text=True).stdout
    flagged = set(map(int, re.findall(r"slips\.py:(\d+): error", found)))
    lines = (ROOT / slips).read_text(encoding="utf-8").splitlines()
    assert flagged == {number for number, line in enumerate(lines, 1) if line.endswith("# slip")}, found


def documented(kind, name):
    """Here or in a base class."""
    return any(getattr(vars(base).get(name), "__doc__", None) for base in kind.__mro__ if name in vars(base))


@pytest.mark.parametrize("name", [name for name in llmconf.__all__ if name != "Reason"])
def test_each_public_name_and_its_members_have_a_docstring(name):
    public = getattr(llmconf, name)
    assert re.match(r"[A-Z][a-z]* ", public.__doc__)
    members = {each: getattr(public, each) for each in dir(public) if each[0] != "_"} if inspect.isclass(public) else {}
    ours = {
        each: member
        for each, member in members.items()
        if getattr(getattr(member, "fget", member), "__module__", "").startswith("llmconf")
        and not inspect.isclass(member)
    }
    assert [each for each, member in ours.items() if not documented(public, each)] == []


def test_no_two_classes_share_a_name():
    names = Counter(name for source in SOURCES.values() for name in re.findall(r"^class (\w+)", source, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []


def test_any_is_rare():
    assert sum(len(re.findall(r"\bAny\b", source)) for source in SOURCES.values()) < 400


def flags(*words):
    command = main
    for word in words:
        command = command.get_command(click.Context(command), word)
    return {flag for parameter in command.params for flag in parameter.opts}


@pytest.mark.parametrize("task", ["", "choice", "sampling", "claims", "regression", "escalation"])
def test_a_tasks_messages_name_only_options_that_its_command_has(task):
    """What all tasks share may name only what all have, except what is for tasks with a model."""
    folder = ROOT / "llmconf" / "tasks" / task
    sources = "".join(source for path, source in SOURCES.items() if path.parent == folder)
    named = {"--" + name.replace("_", "-") for name in re.findall(r"option\('(\w+)'\)", sources)}
    assert named <= flags("calibrate", task or "regression") | (set() if task else {"--model", "--votes", "--scoring"})
