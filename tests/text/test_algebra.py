import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from llmconf import LlmconfError
from llmconf.text import algebra
from llmconf.text.answers import agree, read

TOO_LARGE = ["9^{9^{9^{9}}}", "((9^{999})^{999})^{999}", "(10^{9})!", "(a+b+c+x+y+z)^{99}", "2^{x+10^{99}}", "{" * 300]


@pytest.mark.parametrize("text", TOO_LARGE)
def test_a_huge_formula_is_refused_by_its_size_and_equals_only_itself(text):
    assert algebra.evaluate("1+1") == 2
    process = algebra._WORKER._process
    assert agree(read(text), read(text)) and read(text)[0].kind == "words"
    assert algebra._WORKER._process is process


@pytest.mark.skipif(sys.platform == "win32", reason="it has no CPU timer")
def test_an_endless_formula_is_stopped_from_a_thread_and_the_next_one_is_answered(monkeypatch):
    monkeypatch.setattr(algebra, "_CPU_SECONDS", 0.3)
    worker = algebra._AlgebraProcess()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(worker.ask, [r"\binom{99999999}{9999999}"]).result() is None
    assert worker._process is None
    monkeypatch.undo()
    assert worker.ask(["2"]) == {"fraction": ["0x2", "0x1"]}
    worker.stop()


def test_no_code_is_run(tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path / 'ran'}').touch()"
    for text in (code, f"2^{{{code}}}", rf"\frac{{1}}{{{code}}}", rf"\text{{{code}}}+1"):
        assert read(text)[0].kind == "words"
        algebra.evaluate(text)
    assert not (tmp_path / "ran").exists()


def test_threads_get_their_own_replies():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(algebra.evaluate, [f"{n}^2+0" for n in range(40)])) == [n * n for n in range(40)]


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_neither_waits_for_the_parents_lock_nor_ends_its_process():
    assert algebra.evaluate("3^2+0+0") == 9
    process = algebra._WORKER._process
    with algebra._WORKER._lock:
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        assert pool.apply_async(algebra.evaluate, ["2^{-3}+0"]).get(120) == Fraction(1, 8)
    assert algebra.evaluate("4^2+0+0") == 16 and algebra._WORKER._process is process


def test_a_broken_installation_is_an_error_and_not_a_verdict(tmp_path, monkeypatch):
    (tmp_path / "sympy.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LlmconfError, match="pip install math-verify"):
        algebra._AlgebraProcess().ask(["1"])


def test_plain_answers_need_neither_sympy_nor_a_process():
    program = """
import sys, llmconf
from llmconf.text.algebra import _WORKER
rows = [{"id": n, "samples": ["Lima", "3/4", "$5", "B-52", "1990-91"], "answer": "lima"} for n in range(20)]
llmconf.Sampling().calibrate(rows)
assert "sympy" not in sys.modules and _WORKER._process is None
"""
    subprocess.run([sys.executable, "-c", program], check=True)
