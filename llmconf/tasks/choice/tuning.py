"""What is learnt on the tuning rows, and what stands in for it when there are too few."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from llmconf.adapters.options import OptionScorer
from llmconf.core.combiner import Combiner
from llmconf.core.label_scores import LabelScore
from llmconf.data.answer_keys import OUTSIDE
from llmconf.data.cells import letters
from llmconf.data.questions import Question
from llmconf.errors import warn
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.splits import FEWEST_TUNING_ROWS

_MOST_UNEVENNESS = 0.1
_USUAL_POSITIONS = 4
# Letters are sharp on a strong model and text on a weak one, so their product serves both.
_PLAIN_TEXT = {"logprob": 0.5, "prior": -0.25}


def plain_combiner(sources: Sequence[str], live: bool) -> Combiner:
    """Needs no labels: the geometric mean of recorded prompts, or letters and text in fixed proportion."""
    if not live:
        return Combiner({source: {"logprob": 1 / len(sources)} for source in sources})
    used = [source for source in sources if source != "rotated" or "letter" not in sources]
    return Combiner({source: _PLAIN_TEXT if source == "text" else {"logprob": 1.0} for source in used})


def learn(
    scorer: OptionScorer, tuning: Sequence[Question], sources: Sequence[str], score: LabelScore, alpha: float, seed: int
) -> tuple[Combiner, LabelScore]:
    """The combiner, and the score's penalty if it has one."""
    usable = [question for question in tuning if question.truth != OUTSIDE and not question.failure(sources)]
    if len(usable) < FEWEST_TUNING_ROWS // 2:
        return plain_combiner(sources, scorer.live), score
    one_width = len({question.width for question in usable}) == 1
    by_position = scorer.reader.labels is not None or (not scorer.live and one_width and not lopsided(usable))
    batch = Batch(usable, scorer.live)
    combiner = Combiner.select(batch.features(sources), batch.present, batch.truths, by_position)
    return combiner, score.tuned(batch.probabilities(combiner), batch.truths, batch.draws(score, seed), alpha)


def lopsided(questions: Sequence[Question]) -> bool:
    """Whether the answers favour some positions, as on a sheet where the author wrote the right one first.

    Past the fourth, trailing positions that are never right count as fillers, such as "I don't know".
    """
    counts = np.bincount([question.truth or 0 for question in questions])
    positions = max(len(counts), min(questions[0].width, _USUAL_POSITIONS))
    shares = np.pad(counts, (0, positions - len(counts))) / len(questions)
    return bool(np.abs(shares - 1 / positions).sum() / 2 > _MOST_UNEVENNESS)


def warn_of_lopsided_keys(questions: Sequence[Question]) -> None:
    """Recorded scores cannot be shuffled, so their model's taste for a position is in the threshold."""
    inside = [question for question in questions if question.truth != OUTSIDE]
    if len(inside) >= FEWEST_TUNING_ROWS:
        position, count = Counter(question.truth or 0 for question in inside).most_common(1)[0]
        even = np.mean([1 / question.width for question in inside])
        if count / len(inside) > (1 + even) / 2:
            warn(
                f"{count / len(inside):.0%} of the answers are option {letters(position)}. The guarantee holds for "
                "questions that are laid out alike. If the positions are fixed classes, name them with --choices "
                "(choices= in Python); if not, shuffle the options before you score them."
            )
