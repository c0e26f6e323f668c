"""The log-probability of each field of a reply, from those of its tokens."""

import math
from bisect import bisect_left, bisect_right

from llmconf.backends import Generation
from llmconf.tasks.extraction.calls import CALLS
from llmconf.tasks.extraction.paths import path_of
from llmconf.tasks.extraction.rows import Logprobs
from llmconf.text.json_replies import value_spans, written_json


def field_logprobs(drawn: Generation, calls: bool) -> Logprobs:
    """Sum the tokens that spell each value. Those that close a list stand for its completeness.

    >>> field_logprobs(Generation('{"a": 12}', token_logprobs=[[5, -0.1], [7, -1.0], [8, -0.5], [9, -0.2]]), False)
    {'a': -1.5}
    """
    if not drawn.token_logprobs or (written := written_json(drawn.text)) is None:
        return drawn.logprob
    ends = [end for end, _ in drawn.token_logprobs]
    found = {}
    for steps, start, end in value_spans(drawn.text, written.start):
        tokens = drawn.token_logprobs[bisect_right(ends, start) : bisect_left(ends, end) + 1]
        path = path_of(steps[1:] if calls and steps[:1] == (CALLS,) else steps)
        found[path] = math.fsum(logprob for _, logprob in tokens)
    return found
