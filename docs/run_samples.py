"""Runs the samples of the manual, and writes what they print into their pages.

    python docs/run_samples.py docs/tutorial.md

A page's blocks run in order, in one empty folder. Every `python` block runs. A `text` block that directly follows a
`python` or `console` block is its output, and a `console` block runs only if it has one. The comment
`<!-- saved as NAME -->` above a block writes it to that file instead.
"""

import io
import re
import shlex
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

from llmconf.cli import main

BLOCK = re.compile(
    r"^(?:<!-- saved as (?P<file>\S+) -->\n+)?"
    r"```(?P<language>\w*)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)


def is_run(block: re.Match[str]) -> bool:
    if block["file"]:
        return False
    return block["language"] == "python" or (block["language"] == "console" and block["output"] is not None)


def commands_in(code: str) -> list[list[str]]:
    """Split a `console` block into its commands, and each into its words."""
    commands = [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()]
    return [words for words in commands if words]


def run_command(words: list[str]) -> None:
    if words[0] != "llmconf":
        raise ValueError(f"Only llmconf's commands can be run, and not: {shlex.join(words)}")
    try:
        main(words[1:], prog_name="llmconf")
    except SystemExit as ending:
        if ending.code and "--check" not in words:  # a check gives its verdict as the exit code
            raise RuntimeError(f"This ended with exit code {ending.code}: {shlex.join(words)}") from None


def printed_by(block: re.Match[str], namespace: dict[str, object]) -> str:
    with io.TextIOWrapper(io.BytesIO(), encoding="utf-8") as stdout, redirect_stdout(stdout):
        if block["language"] == "python":
            exec(block["code"], namespace)
        else:
            for words in commands_in(block["code"]):
                run_command(words)
        stdout.seek(0)
        return "".join(f"{line.rstrip()}\n" for line in stdout)


def with_outputs(page: str) -> str:
    """Run a page's samples in the current folder, and return the page with what they printed."""
    namespace: dict[str, object] = {"__name__": "__main__"}

    def refreshed(block: re.Match[str]) -> str:
        if block["file"]:
            Path(block["file"]).write_text(block["code"], encoding="utf-8")
        if not is_run(block):
            return block[0]
        printed = printed_by(block, namespace)
        if block["output"] is None:
            return block[0]
        return f"{page[block.start() : block.start('output')]}{printed}```\n"

    return BLOCK.sub(refreshed, page)


if __name__ == "__main__":
    for path in [Path(name).resolve() for name in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            path.write_text(with_outputs(path.read_text(encoding="utf-8")), encoding="utf-8")
