import re
import runpy
from pathlib import Path

import click
import pytest

from llmconf.cli import main
from llmconf.data import shipped

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page,
            id=page.name,
            marks=[pytest.mark.model] * bool(re.search("hf:|embed:|country_profiles", samples(page))),
        )
        for page in PAGES
        if samples(page)
    ],
)
@pytest.mark.filterwarnings("ignore:.*got no object that fits")  # the small model of invoice_draws often fails
def test_a_pages_python_runs(page, tmp_path, monkeypatch, capsys):
    shorter = {name: tmp_path / path.name for name, path in shipped.eval_sets().items()}
    for name, path in shipped.eval_sets().items():
        shorter[name].write_bytes(
            b"".join(path.read_bytes().splitlines(keepends=True)[: 200 if name == "tool_routing" else 120])
        )
    monkeypatch.setattr(shipped, "eval_sets", lambda: shorter)
    monkeypatch.chdir(tmp_path)
    exec(samples(page), {})
    assert capsys.readouterr().out or "assert " in samples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_command_reference_is_up_to_date():
    assert runpy.run_path(str(ROOT / "docs/make_commands.py"))["page"]() == (ROOT / "docs/commands.md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_take_the_options_that_it_shows(page):
    for line in re.findall(
        r"^llmconf ([^#>\n]*)", "".join(re.findall(r"```console\n(.*?)```", page.read_text("utf-8"), re.S)), re.M
    ):
        command, words = main, line.split()
        while hasattr(command, "get_command") and words and not words[0].startswith("-"):
            command = command.get_command(None, words.pop(0))
        assert {word for word in words if word.startswith("-")} <= {
            name for each in command.get_params(click.Context(command)) for name in each.opts
        }


@pytest.mark.model
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_plots(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(path, 4), cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any(kind.startswith("image/") for output in outputs for kind in output.get("data", ()))
