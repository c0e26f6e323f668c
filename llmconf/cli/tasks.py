"""Commands that have a subcommand for each task. A task is imported only when its subcommand is used."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial

import click

from llmconf.cli import options
from llmconf.tasks.registry import TASKS

Decorator = Callable[[click.Command], click.Command]


class _ByTask(click.Group):
    def __init__(self, function: Callable[..., None], own: Sequence[Decorator], calibrates: bool) -> None:
        name = function.__module__.rpartition(".")[2]
        super().__init__(
            name,
            help=inspect.getdoc(function),
            epilog=f"`llmconf {name} TASK --help` lists the options.",
            options_metavar="",
            subcommand_metavar="TASK DATA ...",
        )
        self._function = function
        self._own = own
        self._calibrates = calibrates

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name, task in TASKS.items() if self._calibrates or task.calls_a_model]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Tasks"):
            formatter.write_dl([(name, TASKS[name].summary) for name in self.list_commands(ctx)])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        from llmconf.cli.task_options import task_options

        task = task_options(cmd_name)
        command = click.Command(
            cmd_name,
            callback=partial(self._function, task),
            params=[click.Argument(["data"])],
            help=self.help,
            short_help=TASKS[cmd_name].summary,
        )
        calibrating = (task.method, options.method) if self._calibrates else ()
        for add in (*self._own, *calibrating, task.settings, *task.shared, options.seed, options.reading):
            add(command)
        return command


def for_each_task(*own: Decorator, calibrates: bool = True) -> Callable[[Callable[..., None]], click.Group]:
    """Make a command of `function(task_options, **arguments)`, with a subcommand for each task."""
    return partial(_ByTask, own=own, calibrates=calibrates)
