"""The cells in which a row holds the answer that was given about it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.escalation.adapter import ConfidenceAdapter
from llmconf.tasks.escalation.proposals import PROPOSED
from llmconf.tasks.escalation.rows import cell_of_tier
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.calls import is_whole_call, read_calls
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.text.json_replies import storable


def label_of(adapter: Adapter[Any, Any], row: Row, answer: object) -> Row:
    """Give the cells for an answer. Where a row brings its own answer, True or False is a verdict on that."""
    is_verdict = isinstance(answer, bool | np.bool_)
    if isinstance(adapter, ConfidenceAdapter):
        return _for_a_confidence(adapter.spec.name, row, answer, is_verdict)
    if isinstance(adapter, Extractor) and adapter.spec.origin != "draws" and is_verdict:
        return {"correct": answer}
    if isinstance(adapter, Sampler) and isinstance(answer, Mapping | BaseModel):
        raise InputError(
            "The answer is an object, and this gate compares texts. For objects, use Escalation(Extraction(model)), "
            "with max_samples=1 for a pipeline that gives its own confidence."
        )
    return {"answer": storable(answer)}


def _for_a_confidence(tier: str | None, row: Row, answer: object, is_verdict: bool) -> Row:
    _, prediction = cell_of_tier(row, "prediction", tier)
    verdict = f"correct_{tier.casefold()}" if tier else "correct"
    has_nothing_to_compare = prediction is None and PROPOSED not in row
    if has_nothing_to_compare or (is_verdict and not isinstance(prediction, bool)):
        return {verdict: answer}
    if is_whole_call(row.get(PROPOSED)):
        return {"answer": storable(answer), verdict: read_calls(answer) == read_calls(row[PROPOSED])}
    return {"answer": answer}
