"""The model's side of a labelling: it learns from rows outside the pool, answers the pool, and is judged by labels."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from llmconf.core.arrays import Floats
from llmconf.core.risk.planning import ROWS_TO_PLAN_BY, Outlook, pilot_rows
from llmconf.data.bad_rows import BadRowsError
from llmconf.errors import FingerprintError, InputError
from llmconf.storage.documents import as_stored
from llmconf.storage.fingerprints import require_match
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.layout import AnswerPositions
from llmconf.tasks.choice.teaching import most_instructive
from llmconf.tasks.escalation.budget.draw import Draw, Scored
from llmconf.tasks.escalation.fit import EscalationMethod, TieredRows, make_tier, outputs_of, trials_of
from llmconf.tasks.escalation.proposals import carry_proposals, carry_whole_calls
from llmconf.tasks.escalation.rows import Case, views_of
from llmconf.tasks.escalation.tiers import AnyTier, ChoiceTier
from llmconf.tasks.escalation.tiers.rating import with_tolerance
from llmconf.tasks.escalation.tuning import is_taught
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.text.json_replies import storable

_LAST_DIGITS = 1e-3  # by which a model's confidences differ between machines and batches
_FIRST_CALLS = 20


def tier_without_a_sample(read: TieredRows, training: Sequence[Case], method: EscalationMethod) -> AnyTier:
    """Make a gate's tier where no random rows have a label. It learns from `training` alone."""
    adapter = read.adapter.tiers[0]
    shown: Sequence[Case] = []
    if isinstance(adapter, Sampler):  # which looks at the kinds of scores that its draws have, and at no label
        shown = read.cases[:_FIRST_CALLS] if adapter.live else read.cases
    return make_tier(adapter, 0, read.readouts[0], training, shown, method)


class PoolScorer:
    """The tier of a draw, and what it makes of the rows."""

    def __init__(self, draw: Draw, read: TieredRows, method: EscalationMethod) -> None:
        self._draw = draw
        self._method = method
        self._rows = read
        self.adapter = read.adapter
        self.cases = read.cases
        self.guards = carry_proposals(read.cases)
        self.whole_calls = self.guards and carry_whole_calls(read.cases)
        tier = self.adapter.tiers[0]
        if is_taught(tier):
            tier.unlabelled = []  # which can only be the traffic again, with the pool in it
        given = tier.spec.dump() | {"depends_on": self.adapter.spec.depends_on}
        expected = draw.settings.fingerprint | {"depends_on": draw.settings.depends_on}
        require_match(expected, dict.fromkeys(expected) | given, "The model", f"the one that {draw.name} was drawn for")

    def forget_training(self) -> None:
        """Have the tier made anew, since a training label changes."""
        for name in ("_training", "tier"):
            vars(self).pop(name, None)

    @property
    def is_taught(self) -> bool:
        """Whether the model learns its answers from the training rows."""
        return bool(self._draw.settings.training) and is_taught(self.adapter.tiers[0])

    @cached_property
    def _training(self) -> list[Case]:
        return self._labelled(self._draw.positions("train"))

    @cached_property
    def tier(self) -> AnyTier:
        """The frozen model, which has seen no row of the pool."""
        adapter = self.adapter.tiers[0]
        if not (self.is_taught and is_taught(adapter)):
            return tier_without_a_sample(self._rows, self._training, self._method)
        untaught = [at for at in self._draw.positions("train", "spare") if not self._draw.rows[at].label]
        unlabelled = views_of([self.cases[at] for at in untaught], 0)
        tier = ChoiceTier.taught(
            adapter,
            self._rows.readouts[0],
            views_of(self._training, 0),
            unlabelled,
            self._method.alpha,
            self._method.seed,
        )
        return with_tolerance(tier, self._method.tolerance)

    def pick_training_rows(self, count: int) -> list[int]:
        """Give the positions of up to `count` spare rows whose labels would teach the model most."""
        spare = self._draw.positions("spare")
        unlabelled = views_of([self.cases[at] for at in spare], 0)
        labelled = views_of(self._labelled(self._draw.positions("train")), 0)
        adapter = self.adapter.tiers[0]
        assert is_taught(adapter)
        picks = most_instructive(adapter, unlabelled, count, self._method.seed, labelled)
        return [spare[pick] for pick in picks]

    def pick_pilot_rows(self, count: int) -> list[int]:
        """Give the positions of up to `count` spare rows whose labels would show how the error grows."""
        spare = self._draw.positions("spare")
        return sorted(spare[pick] for pick in pilot_rows(confidences_of(self.score(spare)), count).tolist())

    def score(self, positions: Sequence[int]) -> list[Scored]:
        """Run the model on the rows at these positions."""
        (outputs,) = outputs_of([self.tier], [self.cases[at] for at in positions], self.guards)
        return [
            Scored(
                answer=as_stored(storable(output.answer)),
                confidence=float(output.standing) if output.standing > -math.inf else None,
                **({"failure": output.failure} if output.failure else {}),
            )
            for output in outputs
        ]

    def check(self, positions: Sequence[int], kept: Sequence[Scored]) -> None:
        """Refuse scores from a file that this model does not give.

        A model that learnt nothing here is told by its fingerprint alone: it may be random, and its calls cost money.
        """
        if self.adapter.tiers[0].live and not self._draw.settings.training:
            return
        now = self.score(positions)
        differ = ~np.isclose(confidences_of(now), confidences_of(kept), rtol=0, atol=_LAST_DIGITS)
        if differ.any():
            raise FingerprintError(
                f"{self._draw.rows[positions[int(differ.argmax())]].place}: its confidence is not the one by which the "
                "pool was labelled. The model, a row or a training label was changed since. Restore it, or label a "
                "new pool."
            )

    def outlook(self) -> Outlook:
        """Guess how the error depends on the confidence, from rows outside the pool alone."""
        outside = self._draw.positions("pilot", "spare")[:ROWS_TO_PLAN_BY]
        if self.is_taught:  # teaching leaves each training row with the scores of a model that did not see it
            trials = trials_of([self.tier], self._training, outputs_of([self.tier], self._training, self.guards))
            return Outlook.of(confidences_of(self.score(outside)), trials.confidences[0], trials.wrong[0])
        scored = dict(zip(outside, self.score(outside), strict=True))
        pilot = self._draw.positions("pilot")
        of_pilot = [scored[at] for at in pilot]
        wrong = np.array(self.wrong(pilot, of_pilot), dtype=np.bool_)
        return Outlook.of(confidences_of(list(scored.values())), confidences_of(of_pilot), wrong)

    def layout(self) -> str | None:
        """Say how the labels favour a position, where recorded scores confine the bound to rows laid out alike."""
        adapter = self.adapter.tiers[0]
        labelled = self._labelled(self._draw.positions("pool"))
        if not (labelled and isinstance(adapter, ChoiceAdapter)):
            return None
        skew = AnswerPositions.if_skewed(adapter, views_of(labelled, 0))
        return skew.confine() if skew else None

    def check_label(self, position: int) -> None:
        """Refuse a label that could not be read. One that only the others can settle, such as an index, passes."""
        try:
            self._labelled([position])
        except BadRowsError:
            raise
        except InputError:
            return

    def wrong(self, positions: Sequence[int], scored: Sequence[Scored]) -> list[bool]:
        """Tell whether the model's answer to each of these labelled rows is wrong. A skipped row's is."""
        answers = {at: each.answer for at, each in zip(positions, scored, strict=True) if self._draw.rows[at].label}
        if not answers:
            return [True for _ in positions]
        losses = self.tier.losses(views_of(self._labelled(list(answers)), 0), list(answers.values()))
        by_position = dict(zip(answers, losses, strict=True))
        return [bool(by_position.get(at, 1.0)) for at in positions]

    def check_labels(self) -> None:
        """Refuse labels that no one reading fits, such as letters in one round and numbers in the next."""
        self._labelled(range(len(self._draw.rows)))

    def _labelled(self, positions: Sequence[int]) -> list[Case]:
        """Read those of these rows that have a label. If a few can be read in two ways, the others say which."""
        wanted = [at for at in positions if self._draw.rows[at].label]
        try:
            return self._read(wanted)
        except BadRowsError:
            raise
        except InputError:
            every = [at for at, row in enumerate(self._draw.rows) if row.label]
            cases = dict(zip(every, self._read(every), strict=True))
            return [cases[at] for at in wanted]

    def _read(self, positions: Sequence[int]) -> list[Case]:
        table = self._draw.table(positions, labelled=True)
        return list(self.adapter.read(table, True, self._draw.settings.answer_format)) if positions else []


def confidences_of(scored: Sequence[Scored]) -> Floats:
    """Give the confidences as an array, with -inf for each row that may not be answered."""
    return np.array([-math.inf if each.confidence is None else each.confidence for each in scored], dtype=np.float64)
