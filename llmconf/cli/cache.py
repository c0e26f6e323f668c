import shutil

import click

from llmconf.cli import options
from llmconf.cli.output import note, show, show_json
from llmconf.terminal import text_table


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@click.option("--model", metavar="NAME", help="Clear only the results of this model, as `llmconf cache` names it.")
@options.as_json
def command(action: str, model: str | None, as_json: bool) -> None:
    """Show or clear the cache of model calls.

    It is in the folder that LLMCONF_CACHE_DIR names, or else in the user's cache folder.
    """
    from llmconf.backends.cache import CallCache

    cache = CallCache()
    if model is not None and model not in cache.entries():
        known = ", ".join(cache.entries()) or "none"
        raise click.ClickException(f"The cache has nothing of {model!r}. Its models are: {known}.")
    if action == "clear":
        cache.clear(model)
        if model is None:
            shutil.rmtree(cache.path.with_name("monitor"), ignore_errors=True)  # where `monitor` keeps its place
        note(f"Cleared {model or 'everything'} from {cache.path}.")
        return
    entries = {name: count for name, count in cache.entries().items() if model in (None, name)}
    size = cache.path.stat().st_size if cache.path.exists() else 0
    if as_json:
        show_json({"path": str(cache.path), "bytes": size, "max_bytes": cache.max_bytes, "entries": entries})
    else:
        show(f"{cache.path}: {size / 2**20:.1f} of at most {cache.max_bytes / 2**20:,.0f} MiB")
        show(
            text_table(["model", "results"], [[name, f"{n:,}"] for name, n in entries.items()]) if entries else "Empty."
        )
