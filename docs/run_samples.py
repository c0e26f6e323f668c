"""Runs the samples of the manual, and writes what they print into their pages.

    python docs/run_samples.py docs/tutorial.md

A page's blocks run in order, in one empty folder. Every `python` block runs. A `text` block that directly follows a
`python` or `console` block is its output, and a `console` block runs only if it has one. A comment above a block
changes that: `<!-- saved as NAME -->` writes the block to a file, and `<!-- left running -->` starts its server.
`<!-- typing A|B -->` answers a command's questions with the lines A and B, and shows the whole dialogue.
"""

import io
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, chdir, redirect_stdout
from pathlib import Path

from click.testing import CliRunner

from llmconf.cli import main

BLOCK = re.compile(
    r"^(?:<!-- (?:saved as (?P<file>\S+)|(?P<server>left running)|typing (?P<typed>[^\n]*)) -->\n+)?"
    r"```(?P<language>\w*)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
SHOWN_ADDRESS = "localhost:8000"
WIDTH = 100
ERROR_CODES = (1, 2)  # higher exit codes are verdicts


def is_run(block: re.Match[str]) -> bool:
    if block["file"]:
        return False
    has_output = block["output"] is not None
    return block["language"] == "python" or bool(block["server"]) or (block["language"] == "console" and has_output)


def commands_in(code: str) -> list[list[str]]:
    """Split a `console` block into its commands, and give the arguments of each."""
    commands = [words for line in code.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]
    if any(words[0] != "llmconf" for words in commands):
        raise ValueError(f"Only llmconf's commands can be run, and not: {code}")
    return [words[1:] for words in commands]


def run_command(arguments: list[str]) -> None:
    try:
        main(arguments, prog_name="llmconf")
    except SystemExit as ending:
        if ending.code in ERROR_CODES:
            raise RuntimeError(f"This failed: llmconf {shlex.join(arguments)}") from None


def dialogue(arguments: list[str], typed: str) -> str:
    """Run a command that asks questions, and return what a terminal would show."""
    result = CliRunner().invoke(main, arguments, input=typed.replace("|", "\n") + "\n", prog_name="llmconf")
    if result.exit_code:
        raise RuntimeError(f"This failed: llmconf {shlex.join(arguments)}\n{result.output}")
    return result.output


def folded(line: str) -> str:
    """Fold a long line of prose, as a terminal would. The rows of a table stay whole."""
    if len(line) <= WIDTH or "  " in line.strip():
        return line
    return textwrap.fill(line, WIDTH, break_long_words=False, break_on_hyphens=False)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class PageRun(ExitStack):
    """The variables and the server that the samples of one page share."""

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[str, object] = {"__name__": "__main__"}
        self.port = free_port()  # in place of the one that is shown, which another program may have

    def refreshed(self, block: re.Match[str]) -> str:
        """Run a block, and return it with what it printed."""
        if block["file"]:
            Path(block["file"]).write_text(block["code"], encoding="utf-8")
        elif block["server"]:
            self.start_server(*commands_in(block["code"]))
        elif is_run(block):
            printed = self.printed_by(block)
            if block["output"] is not None:
                return f"{block.string[block.start() : block.start('output')]}{printed}```\n"
        return block[0]

    def start_server(self, arguments: list[str]) -> None:
        command = [sys.executable, "-m", "llmconf", *arguments, "--port", str(self.port)]
        server = self.enter_context(subprocess.Popen(command))
        self.callback(server.terminate)
        while not is_listening(self.port):
            if server.poll() is not None:
                raise RuntimeError(f"This did not start: llmconf {shlex.join(arguments)}")
            time.sleep(0.05)

    def printed_by(self, block: re.Match[str]) -> str:
        with io.TextIOWrapper(io.BytesIO(), encoding="utf-8") as stdout, redirect_stdout(stdout):
            if block["language"] == "python":
                exec(block["code"].replace(SHOWN_ADDRESS, f"localhost:{self.port}"), self.variables)
            elif block["typed"]:
                print(dialogue(*commands_in(block["code"]), block["typed"]), end="")
            else:
                for arguments in commands_in(block["code"]):
                    run_command(arguments)
            stdout.seek(0)
            return "".join(f"{folded(line.rstrip())}\n" for line in stdout)


def with_outputs(page: str) -> str:
    """Run a page's samples in the current folder, and return the page with what they printed."""
    with PageRun() as run:
        return BLOCK.sub(run.refreshed, page)


if __name__ == "__main__":
    for path in [Path(name).resolve() for name in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            path.write_text(with_outputs(path.read_text(encoding="utf-8")), encoding="utf-8")
