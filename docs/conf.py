"""The manual as a site, which `make docs` builds. Its source folder is the repository, so that relative links hold."""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from typing import Literal, TypeVar, get_origin

from pygments.lexers import BashLexer, TextLexer

import llmconf

NAVIGATION = {
    "Start": "self concepts tutorial choosing",
    "Guides": "pipelines labelling escalation budget multiple-choice embeddings sampling claims extraction agents "
    "evals judges regression /notebooks/README",
    "Production": "routing serving report production online scale",
    "Models and data": "local-backend api-backend writing-a-backend data /eval_sets/README files",
    "Reference": "python api commands guarantees proofs benchmarks architecture /CHANGELOG",
}
# The pages that another page lists, and that the sidebar folds under it.
INDEXES = {"docs/api": r"\]\((reference/\w+)\.rst\)", "notebooks/README": r"\]\((\w+)\.ipynb\)"}
# Members that other parts of llmconf call, and that a user has no need of; and their namesakes that users do call.
INTERNAL = """
    adapter_for asked_as audit_revision audited_table by_pattern cache_scope calls_a_pipeline calls_left cells
    cheapest_alpha check checked decide decision_model field_table format_version from_dict hides_object intake loss
    measure note_handled of outcomes position_of prefers_batches preview readouts_for require_calibrated row_of
    sentence series strata sync table text_column usual_confidences worst_slices
"""
NOT_INTERNAL = {"CoverageLaw.of", "CoverageTable.of", "Labelling.decide", "Online.from_dict"}

project = "llmconf"
release = llmconf.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/reference/*.rst", "eval_sets/*.md", "notebooks/*"]
exclude_patterns = [".*", "build"]

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4
nb_execution_mode = "off"  # the notebooks hold their outputs
smartquotes_action = "D"  # only dashes: the quotes in a docstring are Python's

default_role = "py:obj"
autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # see `signature_as_written`
napoleon_numpy_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_search_summary = False  # a browser may not fetch those from a folder
html_copy_source = html_show_copyright = html_show_sphinx = False


def add_navigation(app, page, source):
    """Add the sidebar's entries here, since in the repository they would show as code."""

    def toctree(pages, *options):
        return "\n".join(["\n\n```{toctree}", ":hidden:", *options, *pages, "```"])

    if page == root_doc:
        for caption, names in NAVIGATION.items():
            pages = [name if name.startswith("/") else f"docs/{name}" for name in names.split() if name != "self"]
            source[0] += toctree(["Overview <self>"] * ("self" in names) + pages, f":caption: {caption}")
    elif page in INDEXES:
        source[0] += toctree(dict.fromkeys(re.findall(INDEXES[page], source[0])))


def function_of(member):
    """The function behind a method or a property."""
    return getattr(member, "fget", None) or getattr(member, "func", None) or getattr(member, "__func__", member)


def is_hidden(app, what, name, member, skip, options):
    """Show only llmconf's own methods and properties. A class's docstring explains its fields."""
    function = function_of(member)
    if skip or not inspect.isfunction(function) or not function.__module__.startswith("llmconf"):
        return True
    return name in INTERNAL.split() and function.__qualname__ not in NOT_INTERNAL


def signature_as_written(app, what, name, documented, options, signature, returned):
    """Take a signature from the source, where types have their short names, such as `Data`."""
    if signature is None:  # a property, or a class without a constructor of its own
        return None
    if not inspect.isclass(documented):
        function = function_of(documented)
    elif "Args:" not in documented.__doc__:  # a result, which users do not make themselves
        return "", None
    elif hasattr(documented, "__match_args__"):  # a dataclass or a named tuple, which has no such source
        return None
    else:
        function = documented.__init__

    def spelt_out(name):
        """A list of allowed values, a default and a type variable's bound say more than their names."""
        value = function.__globals__.get(name[0])
        if isinstance(value, TypeVar) and inspect.isclass(value.__bound__):
            return value.__bound__.__name__
        return repr(value) if get_origin(value) is Literal or isinstance(value, str | int | float) else name[0]

    def shown(part):
        return re.sub(r"\b_?[A-Z]\w+", spelt_out, ast.unparse(part))

    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    arguments = re.sub(r"^(self|cls)\b(, )?", "", shown(definition.args))
    return f"({arguments})", None if inspect.isclass(documented) else shown(definition.returns).strip("'")


def keep_colons(app, what, name, documented, options, lines):
    """Napoleon takes whatever stands before a property's first colon for its type, so give it an empty one."""
    if what == "property" and lines:
        lines[0] = f": {lines[0]}"


def link_by_last_name(app, environment, reference, text):
    """Link a name such as `Sweep` or `core.plan` from any module, if only one thing is called so."""
    target = reference["reftarget"]
    if reference["refdomain"] != "py" or not re.match(r"[A-Z]|\w+\.", target):
        return None
    python = environment.domains["py"]
    found = [name for name, entry in python.objects.items() if name.endswith(f".{target}") and not entry.aliased]
    if len(found) != 1:
        return None
    return python.resolve_xref(environment, reference["refdoc"], app.builder, "obj", found[0], reference, text)


def write_index(app, error):
    if not error:
        Path(app.outdir, "index.html").write_bytes(Path(app.outdir, "README.html").read_bytes())


def setup(app):
    app.add_lexer("console", BashLexer)  # the commands have no prompt
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-skip-member", is_hidden)
    app.connect("autodoc-process-signature", signature_as_written)
    app.connect("autodoc-process-docstring", keep_colons, priority=400)
    app.connect("missing-reference", link_by_last_name)
    app.connect("build-finished", write_index)
