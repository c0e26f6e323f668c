"""Write commands.md from the commands themselves.

python docs/make_commands.py
"""

from pathlib import Path

import click

from llmconf.cli import main, options
from llmconf.cli.task_options import task_options
from llmconf.tasks.registry import TASKS

SHARED = {
    "Reading": options.reading,
    "Model": options.model,
    "Judge": options.judge,
    "Embedder": options.embedder,
    "Later tiers": options.later_tiers,
    "Calibrating": options.method,
    "Level": options.level,
    "Engine": options.engine,
    **{
        f"{name.title()} {part}": group
        for name in TASKS
        for part, group in (("settings", task_options(name).settings), ("method", task_options(name).method))
        if group.options
    },
}
OPENING = """# Commands

`make_commands.py` writes this page from what `--help` shows. Results go to stdout, and progress and warnings to stderr.
The exit code is 1 for an error, 2 for a wrong use, 3 at `--max-calls`, 4 for an alarm of `monitor`, 5 where it cannot
judge, 6 where a `--check` fails, and 7 where it cannot tell.
"""


def table(parameters, context):
    records = [parameter.get_help_record(context) for parameter in parameters if isinstance(parameter, click.Option)]
    lines = [f"| `{name}` | {about} |" for name, about in ((n.replace("|", "\\|"), a) for n, a in records)]
    return ["| Option | |", "|---|---|", *lines, ""] if lines else []


def names(parameters):
    return {parameter.name for parameter in parameters}


def takes(command, title):
    """A task's settings count by name, since escalation has those of two tasks and they share some."""
    group = SHARED[title].options
    return set(group) <= set(command.params) or (title.endswith("settings") and names(group) <= names(command.params))


def described(name, command, with_help=True):
    context = click.Context(command)
    groups = [title for title in SHARED if takes(command, title)]
    shared = names(option for title in groups for option in SHARED[title].options)
    usage = " ".join(["llmconf", name, *command.collect_usage_pieces(context)[1:]])
    about = " ".join((command.help if with_help else command.short_help).split())
    if groups:
        links = ", ".join(f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in groups)
        about += f" It also takes: {links}."
    own = [parameter for parameter in command.params if parameter.name not in shared]
    return [f"### {usage}", "", about, "", *table(own, context)]


def page():
    lines = [OPENING]
    context = click.Context(main)
    for name, command in main.commands.items():
        if not isinstance(command, click.Group):
            lines += described(name, command)
            continue
        lines += [f"### llmconf {name}", "", " ".join(command.help.split()), "", *table(command.params, context)]
        for part in command.list_commands(context):
            subcommand = command.get_command(context, part)
            first, *rest = described(f"{name} {part}", subcommand, with_help=not subcommand.short_help)
            lines += [f"#{first}", *rest]
    lines += ["## Shared options", ""]
    for title, group in SHARED.items():
        lines += [f"### {title}", "", *table(group.options, context)]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(page(), encoding="utf-8")
