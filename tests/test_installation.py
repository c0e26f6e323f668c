"""A wheel, used outside the checkout by someone who has none of the extras."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.fake import FakeServer

WITHOUT_EXTRAS = """
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
EXTRAS = ("torch", "transformers", "sentence_transformers", "peft", "ray", "fastapi", "uvicorn", "prometheus_client")
PathFinder.find_spec = lambda name, *more: None if name in EXTRAS else find(name, *more)
import llmconf.cli
assert "site" in llmconf.__file__.split("/")
llmconf.cli.main()
"""


@pytest.mark.model
def test_a_wheel_without_the_extras(tmp_path):
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site", Path(__file__).parents[1]]
    subprocess.run([sys.executable, *install], check=True)

    def llmconf(arguments):
        command = [sys.executable, "-c", WITHOUT_EXTRAS, *arguments.split()]
        done = subprocess.run(command, cwd=tmp_path / "site", capture_output=True, text=True)
        return done.stdout + done.stderr

    assert "`local` extra" in llmconf("demo") and "cais/mmlu" in llmconf("eval-sets")
    with FakeServer() as server:
        model = f"--model openai:adder --base-url {server.url}"
        assert "Wrote the" in llmconf(f"calibrate choice tool_routing --tools tool_routing {model} -o qa.json")
        assert "Wrote the report" in llmconf(f"evaluate qa.json tool_routing {model} --html report.html")
        assert "`ray` extra" in llmconf(f"predict qa.json tool_routing {model} --engine ray -o out")
        assert "`serve`" in llmconf(f"serve qa.json {model}")
