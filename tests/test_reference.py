"""The API reference leaves nothing out. `make docs` checks that it builds."""

import inspect
import re
import runpy
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

import pytest

import llmconf
from llmconf import backends, core, estimators, routing

ROOT = Path(__file__).parents[1]
SITE = runpy.run_path(str(ROOT / "docs/conf.py"))
PAGES = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/reference/*.rst"))
FROM_DOCSTRINGS = [resolve_name(name) for name in re.findall(r"^\.\. auto\w+:: (\S+)", PAGES, re.MULTILINE)]
NAMES = set(re.findall(r"^\.\. \w+:: (?:\S+\.)?(\w+)", PAGES, re.MULTILINE))


def methods_of(kind):
    members = {name: inspect.getattr_static(kind, name) for name in dir(kind) if not name.startswith("_")}
    shown = [
        member for name, member in members.items() if not SITE["is_hidden"](None, "class", name, member, False, {})
    ]
    return [SITE["function_of"](member) for member in shown]


@pytest.mark.parametrize("package", [llmconf, core, backends, estimators, routing], ids=lambda each: each.__name__)
def test_it_has_every_public_name(package):
    assert set(package.__all__) - {"core"} - NAMES == set()


def test_it_has_every_class_that_is_returned():
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("llmconf/**/*.py"))
    classes = set(re.findall(r"^class (\w+)", sources, re.MULTILINE))
    functions = [each for each in FROM_DOCSTRINGS if inspect.isfunction(each)]
    functions += [method for each in FROM_DOCSTRINGS if inspect.isclass(each) for method in methods_of(each)]
    returned = {name for each in functions for name in re.findall(r"\w+", str(each.__annotations__.get("return")))}
    explained_by_a_base = {"Calibration", "EscalationEvaluation"}
    of_no_use_to_callers = {"DecisionRequest", "Output", "PointEstimator", "Shape"}
    assert (returned & classes) - NAMES - explained_by_a_base - of_no_use_to_callers == set()


def test_it_shows_inherited_methods():
    names = {method.__name__ for kind in (llmconf.Pairwise, llmconf.CalibratedClaims) for method in methods_of(kind)}
    assert {"calibrate", "score", "sweep", "predict", "predict_many", "evaluate", "save", "guarantee"} <= names


def test_it_explains_every_reason():
    assert set(get_args(llmconf.Reason)) == set(re.findall(r"^   ``(\w+)``  ", PAGES, re.MULTILINE))


def test_no_docstring_explains_an_argument_that_is_gone():
    documented = [
        *FROM_DOCSTRINGS,
        *(each for kind in FROM_DOCSTRINGS if inspect.isclass(kind) for each in methods_of(kind)),
    ]
    for each in documented:
        section = re.search(r"^Args:\n((?: .*\n?)+)", inspect.getdoc(each) or "", re.MULTILINE)
        if section and each.__doc__:
            explained = set(re.findall(r"^    (\w+):", section[1], re.MULTILINE))
            assert explained <= inspect.signature(each).parameters.keys(), each.__qualname__


def test_the_site_loads_no_picture_from_another_host():
    for page in (path for pattern in SITE["include_patterns"] for path in ROOT.glob(pattern) if path.is_file()):
        assert not re.search(r"(!\[[^\]]*\]\(|src=\\?\")(https?:)?//", page.read_text(encoding="utf-8")), page
