"""The command line. Its modules import the library inside their commands, which keeps --help instant."""

import gc
import os
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from llmconf import __version__
from llmconf.cli.endings import cleaning_up_when_stopped, hide_further_lack_of_memory, out_of_memory_message
from llmconf.cli.output import note
from llmconf.errors import BackendError, LlmconfError, LlmconfWarning, is_out_of_memory
from llmconf.terminal import printable

_COMMANDS = (
    "demo score label calibrate sweep predict evaluate estimate compare "
    "serve review monitor recalibrate online coverage plan eval_sets cache"
)


class _Commands(click.Group):
    """Turns llmconf's errors and warnings into short messages on stderr."""

    def invoke(self, context: click.Context) -> Any:
        gc.set_threshold(200_000)  # rows hold no cycles, and looking for some would take 40% of reading a large file
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        with warnings.catch_warnings(), cleaning_up_when_stopped():
            warnings.simplefilter("default", LlmconfWarning)
            warnings.showwarning = lambda message, *where, **more: note(f"Warning: {message}")
            try:
                return super().invoke(context)
            except BrokenPipeError:
                raise  # click ends quietly, as `| head` expects
            except Exception as error:
                if lacks_memory := is_out_of_memory(error):
                    hide_further_lack_of_memory()
                if lacks_memory and not isinstance(error, BackendError):  # a model has its own remedies
                    message = out_of_memory_message(context.invoked_subcommand, error)
                elif isinstance(error, LlmconfError | OSError):
                    message = str(error)
                else:
                    raise
        raise click.ClickException(printable(message))  # only here has the error let go of the command's memory

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="llmconf")
def main() -> None:
    """Put a statistical guarantee on what a language model says. Start with `llmconf demo`."""


for _name in _COMMANDS.split():
    main.add_command(import_module(f"llmconf.cli.{_name}").command)
