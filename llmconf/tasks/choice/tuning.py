"""What is learnt on the tuning rows, and what stands in for it when there are too few."""

from collections.abc import Sequence

import numpy as np

from llmconf.core.sets.combiner import Combiner
from llmconf.core.sets.label_scores import LabelScore
from llmconf.data.columns import column_of, ints_of, truthy, where
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.answer_keys import OUTSIDE
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.layout import AnswerPositions
from llmconf.tasks.choice.questions import failures_of
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.splits import FEWEST_TUNING_ROWS

_MOST_UNEVENNESS = 0.1
_CELLS_TO_PAD_FREELY = 500_000
_MOST_PADDING = 10  # times the options that the rows have
# Letters are sharp on a strong model and text on a weak one, so their product serves both.
_PLAIN_TEXT = {"logprob": 0.5, "prior": -0.25}


def plain_combiner(sources: Sequence[str], live: bool) -> Combiner:
    """Needs no labels: the geometric mean of recorded prompts, or letters and text in fixed proportion."""
    if not live:
        return Combiner({source: {"logprob": 1 / len(sources)} for source in sources})
    used = [source for source in sources if source != "rotated" or "letter" not in sources]
    return Combiner({source: _PLAIN_TEXT if source == "text" else {"logprob": 1.0} for source in used})


def without_the_very_wide(rows: Sequence[Question]) -> Sequence[Question]:
    """Leave out a few rows with so many options that nearly all the work would go on padding the others to them.

    Any rows may tune, so the guarantee does not depend on this.
    """
    widths = ints_of(rows, "width")
    if not rows or len(rows) * widths.max() <= max(_CELLS_TO_PAD_FREELY, _MOST_PADDING * widths.sum()):
        return rows
    return where(rows, widths <= _MOST_PADDING * np.median(widths))


def learn(
    adapter: ChoiceAdapter,
    tuning: Sequence[Question],
    sources: Sequence[str],
    score: LabelScore,
    alpha: float,
    seed: int,
) -> tuple[Combiner, LabelScore]:
    """The combiner, and the score's penalty if it has one."""
    usable = where(tuning, (ints_of(tuning, "truth") != OUTSIDE) & ~truthy(failures_of(tuning, sources)))
    usable = without_the_very_wide(usable)
    already_fitted = adapter.learns_from_labels and len(sources) == 1
    if len(usable) < FEWEST_TUNING_ROWS // 2:
        return plain_combiner(sources, adapter.live), score
    one_width = len(set(column_of(usable, "width"))) == 1
    # Where the answers favour a position, this would learn the sheet's layout and not the model's taste.
    even = not adapter.live and one_width and AnswerPositions.of(usable).unevenness <= _MOST_UNEVENNESS
    batch = Batch(usable, adapter.live)
    truths = batch.truths(batch.probabilities(plain_combiner(sources, adapter.live)))
    if already_fitted:
        combiner = plain_combiner(sources, adapter.live)
    else:
        combiner = Combiner.select(batch.features(sources), batch.present, truths, even or bool(adapter.reader.labels))
    probs = batch.probabilities(combiner)
    return combiner, score.tuned(probs, batch.truths(probs), batch.draws(score, RowDraws(seed)), alpha)
