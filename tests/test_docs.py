import re
from pathlib import Path

import pytest

from llmconf.data import shipped

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=page.name, marks=[pytest.mark.model] * bool(re.search("hf:|country_profiles", samples(page)))
        )
        for page in PAGES
        if samples(page)
    ],
)
def test_a_pages_python_runs(page, tmp_path, monkeypatch, capsys):
    shorter = {name: tmp_path / path.name for name, path in shipped.eval_sets().items()}
    for name, path in shipped.eval_sets().items():
        shorter[name].write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:120]))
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
