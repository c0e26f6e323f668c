from contextlib import nullcontext
from copy import copy
from functools import cached_property
from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, note
from llmconf.cli.serve import access_for, listening

_TASKS = ("choice", "sampling", "claims", "extraction", "pairwise", "rating", "escalation", "regression")


class _WithOptionsOfAGate(click.Command):
    """Also takes the options that describe a gate's model. They are not listed, and are loaded only for a run."""

    @cached_property
    def of_a_gate(self) -> options.Options:
        from llmconf.cli.task_options import task_options

        escalation = task_options("escalation")
        groups = (escalation.method, escalation.settings, *escalation.shared)
        left_out = {each.name for each in (*self.params, *options.later_tiers.options)} | {"tries", "costs"}
        unlisted = {each.name: copy(each) for group in groups for each in group.options if each.name not in left_out}
        for each in unlisted.values():
            each.hidden = True
        return options.Options(*unlisted.values())

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *self.of_a_gate.options]


@listening
@options.reading
@options.model
@options.seed
@click.command("label", cls=_WithOptionsOfAGate)
@click.argument("data")
@click.option("-o", "--output", metavar="FILE", help="The labelled rows. Labels that it already holds are kept.")
@click.option("--budget", type=click.IntRange(1), help="The most rows to label. Default: all.")
@click.option("--task", type=click.Choice(_TASKS), help="What the labels are for. Default: by the columns.")
@click.option("--choices", metavar="FILE", help="The list of labels to choose from.")
@click.option("--tools", metavar="FILE", help="The tools to choose from, as JSON.")
@click.option("--schema", metavar="FILE", help="The JSON schema of the objects to fill in.")
@click.option("--truth", metavar="COLUMN", help="Add this column, with a verdict or a rating, for `llmconf estimate`.")
@click.option("--show", multiple=True, metavar="COLUMN", help="Show the labeller this column too. May be repeated.")
@click.option("--unit", metavar="COLUMN", help="Sample by the values of this column, such as a customer, not by row.")
@click.option("--language", metavar="CODE", help="The responses' language, such as de, to split them into sentences.")
@click.option("--web", is_flag=True, help="Ask on a page in the browser, where several people can label at once.")
@click.option("--export", "export_to", metavar="SHEET", help="Write an .xlsx or .csv file to fill in.")
@click.option("--import", "import_from", metavar="SHEET", help="Read the labels back from that file.")
@click.option("--import-encoding", metavar="NAME", help="The text encoding of that file, if it is not UTF-8.")
@click.option("--judge", metavar="SPEC", help="Have this model give the labels, of claims or for a gate.")
@click.option("--judge-base-url", metavar="URL", help="The judge's server.")
@click.option("--judge-api-key-env", metavar="NAME", help="The environment variable that holds the judge's key.")
@click.option(
    "--alpha", type=options.RATE, help="Label for a gate that may get this share of answers wrong. Default: 0.1."
)
@click.option(
    "--delta", type=options.RATE, help="The chance that unlucky labels break the gate's promise. Default: 0.1."
)
@click.option(
    "--pool",
    type=click.IntRange(1),
    help="How many rows to set aside for finding the threshold. Default: planned from the budget.",
)
@click.option("--tune/--no-tune", default=None, help="Let a gate's model learn from some labels (the default).")
def command(export_to: str | None, import_from: str | None, web: bool, **arguments: Any) -> None:
    """Label the rows of DATA: here, in a browser (--web), or in a spreadsheet (--export, then --import).

    You are asked about a random sample, or about the claims of rows that have a response. With --model or --alpha,
    you are asked about the rows that get most out of the budget for a gate, and the model is described by the same
    options as for `llmconf calibrate escalation`. Run it again with the same -o to go on.
    """
    from llmconf.cli.label_jobs import LabelJob
    from llmconf.labelling.prompts import label_in_terminal
    from llmconf.labelling.sessions import sole_writer
    from llmconf.labelling.sheets import SKIP

    output = arguments["output"]
    if not (output or (export_to and not import_from)):
        raise click.UsageError("Give -o FILE for the labelled rows.")
    if arguments["import_encoding"] and not import_from:
        raise click.UsageError("--import-encoding is for --import.")
    context = click.get_current_context()
    if not web:
        listening.refuse(arguments, "is for --web")
    access = access_for(arguments) if web else None
    job = LabelJob(arguments, context.command.get_params(context))
    if job.judge and (export_to or import_from):
        raise click.UsageError("A judge gives the labels itself, so it takes neither --export nor --import.")
    if web and (job.judge or export_to or import_from):
        raise click.UsageError("--web asks people in a browser, so it takes no judge, --export or --import.")
    job.check_output([export_to, import_from])
    with sole_writer(output) if output else nullcontext(), counting_calls(arguments) as usage:
        session = job.judged(usage) if job.judge else job.session(usage)
        if import_from:
            session.from_sheet(import_from, arguments["import_encoding"])
            session.save()
        is_finished = import_from and not session.open_rows()
        if export_to and not is_finished and (rows := session.to_sheet(export_to)):
            session.save()
            note(f"Wrote {rows:,} {session.noun}s to {export_to}. Fill it in, and run this again with --import.")
            if session.counts_skips:
                note(f"Write {SKIP} where no answer is right. {session.skipping}")
            return
        if access:
            from llmconf.server import label_in_browser

            label_in_browser(session, access)
        elif not (export_to or import_from or job.judge):
            label_in_terminal(session)
        note(session.summary())
        if output and session.is_usable:
            session.save()
            note(f"They are in {output}. Next: {job.next_command()}")
