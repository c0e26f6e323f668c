"""Prompt templates, run in Jinja's sandbox."""

import re
from collections.abc import Mapping

from llmconf.data.cells import column_name
from llmconf.errors import InputError
from llmconf.storage.files import PathLike, read_text

_CLOSING_CUE = re.compile(r"(?:\n|(?<=%\}))([^\n{}]{1,40}:)\Z")
_DEFAULT_CUE = "Answer:"
_NEVER_SHOWN = ("answer", "answer_format", "probs", "logits", "mass", "id", "aliases", "samples", "correct")


def template_source(template: PathLike) -> str:
    """Return a template's text, given as itself or as a file."""
    inline = isinstance(template, str) and ("{{" in template or "{%" in template)
    lines = (str(template) if inline else read_text(template)).strip().splitlines()
    return "\n".join(line.rstrip() for line in lines)


class Template:
    """A template for the user's turn. A short last line that ends in a colon is the `cue` that opens the reply.

    >>> template = Template("Review: {{ question }}\\nSentiment:")
    >>> template.render({"question": "{{ 1 + 1 }}"}, "row 1"), template.cue
    ('Review: {{ 1 + 1 }}', 'Sentiment:')
    """

    def __init__(self, source: str) -> None:
        # Imported here, since recorded scores need no template.
        from jinja2 import TemplateSyntaxError, meta

        from llmconf.text.sandbox import SANDBOX

        self._source = source
        closing = _CLOSING_CUE.search(source)
        self.cue = closing.group(1).strip() if closing else _DEFAULT_CUE
        try:
            parsed = SANDBOX.parse(source[: closing.start()] if closing else source)
            self._columns = {name: column_name(name) for name in meta.find_undeclared_variables(parsed)}
            self._compiled = SANDBOX.from_string(parsed)
        except TemplateSyntaxError as error:
            raise InputError(f"The template is not valid Jinja, at line {error.lineno}: {error.message}") from error
        self.variables = frozenset(self._columns.values())
        if not self.variables:
            raise InputError("The template shows nothing of a row. Put {{ question }} where the question goes.")
        if hidden := self.variables.intersection(_NEVER_SHOWN):
            raise InputError(f"The template uses {min(hidden)!r}. A prompt never sees a row's id, labels or scores.")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._source,)  # compiled code cannot be pickled

    def render(self, values: Mapping[str, object], place: str, with_cue: bool = False) -> str:
        """Fill the template with a row's values. `place` names the row in an error."""
        named = {name: values[column] for name, column in self._columns.items() if column in values}
        try:
            return self._compiled.render(named).strip() + (f"\n{self.cue}" if with_cue else "")
        except Exception as error:  # a template is the user's code, and can fail in any way
            raise InputError(f"{place}: the template fails: {error}. It can use {', '.join(values)}.") from error
