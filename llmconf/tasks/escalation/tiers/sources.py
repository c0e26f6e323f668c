"""From what a user gives as a tier to its adapter, and from that to the tier."""

from collections.abc import Sequence
from typing import Any

from llmconf.backends import Pipeline
from llmconf.data.recorded import has_scores
from llmconf.data.tables import Table
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.choice import CalibratedChoice, MultipleChoice
from llmconf.tasks.choice import rows as choice_rows
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.escalation.adapter import ConfidenceAdapter
from llmconf.tasks.escalation.rows import Case, views_of
from llmconf.tasks.escalation.spec import ConfidenceSpec
from llmconf.tasks.escalation.tiers import AnyTier, ChoiceTier, RecordedTier, SamplingTier
from llmconf.tasks.escalation.tiers.extraction import ExtractionTier
from llmconf.tasks.extraction import CalibratedExtraction, Extraction
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.recognising import shows_objects
from llmconf.tasks.pipelines import has_inputs_named_like_options
from llmconf.tasks.reading import Reading
from llmconf.tasks.sampling import CalibratedSampling, Sampling
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.tasks.splits import Method

# What gives a tier its answers: a task, a calibration of one, a pipeline, the name of a recorded tier, or the rows.
TierSource = (
    MultipleChoice
    | Sampling
    | Extraction
    | CalibratedChoice
    | CalibratedSampling
    | CalibratedExtraction
    | Pipeline
    | str
    | None
)


def task_for(source: TierSource, table: Table) -> TierSource:
    """Where no task is given, the rows say what they have recorded."""
    if isinstance(source, Pipeline):
        return _one_call_of(source, table)
    if source is None and not table.has("confidence") and shows_objects(table):
        return Extraction()
    if not isinstance(source, str | None) or any(name.startswith("confidence") for name in table.rows[0]):
        return source
    if any(has_scores(row, choice_rows.SCORE_FIELDS) for row in table.rows):
        return MultipleChoice(readouts=None if source is None else [source])
    return Sampling() if table.has("samples") and source is None else source


def _one_call_of(pipeline: Pipeline, table: Table) -> MultipleChoice | Sampling | Extraction:
    """Give the task that judges a pipeline's replies to such rows."""
    if any(map(choice_rows.gives_options, table.rows)) and not has_inputs_named_like_options(table):
        return MultipleChoice(pipeline)
    return Extraction(pipeline, max_samples=1) if shows_objects(table) else Sampling(pipeline, max_samples=1)


def adapter_of(source: TierSource, table: Table, seed: int, reading: Reading) -> Adapter[Any, Any]:
    assert not isinstance(source, Pipeline)  # task_for has put it in a task
    if source is None or isinstance(source, str):
        return ConfidenceAdapter(ConfidenceSpec(task="confidence", model=None, name=source, depends_on={}))
    if isinstance(source, MultipleChoice | Sampling | Extraction):
        return source.adapter_for(table, seed, reading)
    source.adapter.check_source(table)
    return source.adapter


def readouts_of(source: TierSource, adapter: Adapter[Any, Any], cases: Sequence[Case], tier: int) -> list[str]:
    """What a calibrated task learnt is learnt anew, since it may have seen these very rows."""
    if not isinstance(adapter, ChoiceAdapter):
        return []
    task = source if isinstance(source, MultipleChoice) else MultipleChoice()
    return task.readouts_for(adapter, views_of(cases, tier))


def learn_tier(
    adapter: Adapter[Any, Any],
    tier: int,
    readouts: Sequence[str],
    tuning: Sequence[Case],
    rows: Sequence[Case],
    method: Method,
) -> AnyTier:
    if isinstance(adapter, ChoiceAdapter):
        return ChoiceTier.learn(
            adapter, readouts, views_of(tuning, tier), views_of(rows, tier), method.alpha, method.seed, method
        )
    if isinstance(adapter, Sampler):
        return SamplingTier.for_calibration(adapter, views_of(rows, tier), method)
    if isinstance(adapter, Extractor):
        return ExtractionTier(adapter)
    assert isinstance(adapter, ConfidenceAdapter)
    return RecordedTier(adapter)
