import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

from llmconf.cli import main
from llmconf.data import shipped

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


SAMPLES = SimpleNamespace(**runpy.run_path(str(ROOT / "docs/run_samples.py")))


def samples(page):
    return [block for block in SAMPLES.BLOCK.finditer(page.read_text(encoding="utf-8")) if SAMPLES.is_run(block)]


def needs_a_model(page):
    return any(re.search("hf:|embed:|country_profiles", block["code"]) for block in samples(page))


def name(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page) and not needs_a_model(page)], ids=name)
@pytest.mark.filterwarnings("ignore:.*got no object that fits")  # the small model of invoice_draws often fails
def test_a_pages_samples_print_what_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    assert SAMPLES.with_outputs(text) == text, f"Run: python docs/run_samples.py docs/{page.name}"


@pytest.mark.model
@pytest.mark.parametrize("page", [page for page in PAGES if needs_a_model(page)], ids=name)
@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")  # the shortened sets may be too few for a gate
def test_a_pages_samples_run_on_a_real_model(page, tmp_path, monkeypatch):
    """A model's figures differ a little between processors, so the outputs are not compared."""
    is_slow = any("hf:" in block["code"] for block in samples(page))
    kept_rows = {"world_facts": 170, "tool_routing": 200 if is_slow else None}
    shorter = {eval_set: tmp_path / path.name for eval_set, path in shipped.eval_sets().items()}
    for eval_set, path in shipped.eval_sets().items():
        shorter[eval_set].write_bytes(b"".join(path.read_bytes().splitlines(True)[: kept_rows.get(eval_set, 120)]))
    monkeypatch.setattr(shipped, "eval_sets", lambda: shorter)
    monkeypatch.chdir(tmp_path)
    outputs = [block["output"] for block in SAMPLES.BLOCK.finditer(SAMPLES.with_outputs(page.read_text("utf-8")))]
    assert "" not in outputs


@pytest.mark.parametrize("page", PAGES, ids=name)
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


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_commands_take_the_options_that_it_shows(page):
    for line in re.findall(
        r"^llmconf ([^#>\n]*)", "".join(re.findall(r"```console\n(.*?)```", page.read_text("utf-8"), re.S)), re.M
    ):
        command, words = main, line.split()
        while hasattr(command, "get_command") and words and not words[0].startswith("-"):
            command = command.get_command(None, words.pop(0))
        assert {word for word in words if word.startswith("-")} <= {
            option for each in command.get_params(click.Context(command)) for option in each.opts
        }


@pytest.mark.model
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_plots(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(path, 4), cwd=str(tmp_path), startup_timeout=300, iopub_timeout=120)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any(kind.startswith("image/") for output in outputs for kind in output.get("data", ()))
