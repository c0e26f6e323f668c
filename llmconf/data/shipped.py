"""The prompts and eval sets that come with llmconf."""

import json
from pathlib import Path

from llmconf.storage.documents import Document

_PACKAGE = Path(__file__).parent.parent
# A wheel carries these folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent


def template(name: str) -> str:
    """The text of a shipped prompt."""
    return (_ROOT / "prompts" / f"{name}.jinja").read_text(encoding="utf-8")


def eval_sets() -> dict[str, Path]:
    """The files of the sets that ship with llmconf, by name."""
    return {path.stem: path for path in sorted((_ROOT / "eval_sets").glob("*.jsonl"))}


def tool_sets() -> dict[str, Path]:
    """The tools that the eval set of the same name chooses among."""
    return {path.name.partition(".")[0]: path for path in (_ROOT / "eval_sets").glob("*.tools.json")}


def schemas() -> dict[str, Path]:
    """The JSON schemas of the objects in the eval set of the same name."""
    return {path.name.partition(".")[0]: path for path in (_ROOT / "eval_sets").glob("*.schema.json")}


def catalogue() -> dict[str, Document]:
    """Every named set, with its task, licence and citation."""
    return dict(json.loads((_ROOT / "eval_sets" / "manifests.json").read_text(encoding="utf-8")))


def manifests() -> dict[str, Document]:
    """The public sets, which `datasets` loads."""
    return {name: about for name, about in catalogue().items() if "hub" in about}
