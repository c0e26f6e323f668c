"""Write commands.md from the commands themselves.

python docs/make_commands.py
"""

from pathlib import Path

import click

from llmconf.cli import main, options, tasks

SHARED = {
    "Reading": options.reading,
    "Model": options.model,
    "Prompt": options.prompt,
    "Judge": options.judge,
    "Later tiers": options.later_tiers,
    "Calibrating": options.method,
    "Level": options.level,
    "Engine": options.engine,
    "Choice scoring": tasks.CHOICE.settings,
    "Choice method": tasks.CHOICE.method,
    "Sampling scoring": tasks.SAMPLING.settings,
    "Sampling method": tasks.SAMPLING.method,
    "Claims scoring": tasks.CLAIMS.settings,
    "Claims method": tasks.CLAIMS.method,
    "Escalation tiers": tasks.ESCALATION.settings,
    "Regression method": tasks.REGRESSION.method,
}
OPENING = """# Commands

`make_commands.py` writes this page from what `--help` shows. Results go to stdout, and progress and warnings to stderr.
The exit code is 1 for an error, 2 for a wrong use, 3 at `--max-calls`, 4 for an alarm of `monitor`, and 5
where it cannot judge.
"""


def table(parameters, context):
    records = [parameter.get_help_record(context) for parameter in parameters if isinstance(parameter, click.Option)]
    lines = [f"| `{name}` | {about} |" for name, about in ((n.replace("|", "\\|"), a) for n, a in records)]
    return ["| Option | |", "|---|---|", *lines, ""] if lines else []


def described(name, command, with_help=True):
    context, groups = (
        click.Context(command),
        [title for title, group in SHARED.items() if set(group.options) <= set(command.params)],
    )
    own = [parameter for parameter in command.params if not any(parameter in SHARED[title].options for title in groups)]
    links = ", ".join(f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in groups)
    usage = " ".join(["llmconf", name, *command.collect_usage_pieces(context)[1:]])
    about = " ".join((command.help if with_help else command.short_help).split())
    return [f"### {usage}", "", about + f" It also takes: {links}." * bool(links), "", *table(own, context)]


def page():
    lines = [OPENING]
    for name, command in main.commands.items():
        if not isinstance(command, click.Group):
            lines += described(name, command)
            continue
        lines += [f"### llmconf {name}", "", " ".join(command.help.split()), ""]
        for part, own in command.commands.items():
            first, *rest = described(f"{name} {part}", own, with_help=not own.short_help)
            lines += [f"#{first}", *rest]
    lines += ["## Shared options", ""]
    for title, group in SHARED.items():
        lines += [f"### {title}", "", *table(group.options, click.Context(main))]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(page(), encoding="utf-8")
