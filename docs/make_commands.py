"""Write commands.md from the commands themselves.

python docs/make_commands.py
"""

import re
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

<!-- make_commands.py writes this page. -->

This page has what `llmconf COMMAND --help` shows. Options that several commands take are
[at its end](#shared-options). Results go to stdout, and progress and warnings to stderr.
"""
EXIT_CODES = """## Exit codes

| Code | Meaning |
|---|---|
| 0 | The command did its work. |
| 1 | There was an error, which the message names. |
| 2 | The command or an option was used wrongly. |
| 3 | The limit of `--max-calls` was reached. Run the command again to go on. |
| 4 | `monitor` raised an alarm. |
| 5 | `monitor` had nothing that it could judge. |
| 6 | A `--check` failed. |
| 7 | A `--check` could not tell. |
"""


def as_markdown(text):
    """Put a help text on one line, with the options that it names as code."""
    prose_and_code = " ".join(text.split()).split("`")
    prose_and_code[::2] = [re.sub(r"(?<![\w-])(--[a-z][\w-]*|-o\b)", r"`\1`", prose) for prose in prose_and_code[::2]]
    return "`".join(prose_and_code)


def link(title):
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def option_row(option, context):
    """A list of values would make the first column too wide, so it goes with the meaning."""
    usage = option.get_help_record(context)[0].removesuffix(" RANGE")
    meaning = [as_markdown(option.help or "")]
    if isinstance(option.type, click.Choice) and usage.endswith("]"):
        usage = usage[: usage.index("[")] + "NAME"
        meaning.append(f"One of {', '.join(f'`{choice}`' for choice in option.type.choices)}.")
    extra = option.get_help_extra(context)
    if "default" in extra:
        meaning.append(f"Default: {extra['default']}.")
    if "required" in extra:
        meaning.append("Required.")
    cells = [f"`{usage}`", " ".join(meaning).strip()]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def table(parameters, context):
    rows = [option_row(parameter, context) for parameter in parameters if isinstance(parameter, click.Option)]
    return ["| Option | Meaning |", "|---|---|", *rows, ""] if rows else []


def names(parameters):
    return {parameter.name for parameter in parameters}


def takes(command, title):
    """A task's settings count by name, since escalation has those of two tasks and they share some."""
    group = SHARED[title].options
    return set(group) <= set(command.params) or (title.endswith("settings") and names(group) <= names(command.params))


def described(heading, name, command, about):
    context = click.Context(command)
    groups = [title for title in SHARED if takes(command, title)]
    shared = names(option for title in groups for option in SHARED[title].options)
    usage = " ".join(["llmconf", name, *command.collect_usage_pieces(context)])
    own = [parameter for parameter in command.params if parameter.name not in shared]
    lines = [f"{heading} {name}", "", f"`{usage}`", "", as_markdown(about), "", *table(own, context)]
    if groups:
        lines += [f"It also takes these shared options: {', '.join(link(title.lower()) for title in groups)}.", ""]
    return lines


def page():
    lines = [OPENING, "| Command | What it does |", "|---|---|"]
    for name, command in main.commands.items():
        lines.append(f"| {link(name)} | {as_markdown(command.get_short_help_str(limit=200))} |")
    lines.append("")
    context = click.Context(main)
    for name, command in main.commands.items():
        lines += described("##", name, command, command.help)
        for part in command.list_commands(context) if isinstance(command, click.Group) else ():
            subcommand = command.get_command(context, part)
            lines += described("###", f"{name} {part}", subcommand, subcommand.short_help or subcommand.help)
    lines += ["## Shared options", ""]
    for title, group in SHARED.items():
        lines += [f"### {title}", "", *table(group.options, context)]
    return "\n".join([*lines, EXIT_CODES])


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(page(), encoding="utf-8")
