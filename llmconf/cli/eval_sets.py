import click

from llmconf.cli import options
from llmconf.cli.output import show, show_json


@click.command("eval-sets")
@options.as_json
def command(as_json: bool) -> None:
    """List the data sets that can be named in place of a file.

    Add :SPLIT for another split of a public set. Any other set on the hub is hub:ID[:CONFIG]:SPLIT, with --column.
    """
    from llmconf.data import shipped

    sets = shipped.catalogue()
    if as_json:
        show_json(sets)
        return
    for name, about in sets.items():
        source = f"{about['hub']}, split {about['split']}" if "hub" in about else "ships with llmconf"
        show(f"{name} ({about['task']}; {source}; {about['licence']})\n  {about['description']}\n  {about['citation']}")
