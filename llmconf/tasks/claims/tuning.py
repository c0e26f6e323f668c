"""What is learnt on the tuning rows: which scorers are worth their cost, and how to weigh them."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from llmconf.core.arrays import Bools, Floats
from llmconf.core.logistic import fit_logistic
from llmconf.core.risk.claims import Claims
from llmconf.data.identities import short_hashes
from llmconf.tasks.claims.batch import ClaimBatcher, false_among
from llmconf.tasks.claims.rows import Claim, Response
from llmconf.tasks.claims.scorers import cost_rank
from llmconf.tasks.claims.spec import GROUNDING
from llmconf.text.grounding import FIXED_WEIGHTS, GroundingWeights, Signs

_FEWEST_OF_EACH_LABEL = 10
_FOLDS = 5
# The share of the log loss that a dear scorer must take away. A model is a hundred times as slow as grounding alone,
# so it has to do more where the user did not ask for it.
_LEAST_GAIN = 0.02
_LEAST_GAIN_OF_A_DEFAULT_MODEL = 0.1
# Penalties on the squared weights. Signs and terms are many, so they stay near the fixed weights until labels insist.
_SCORE_PENALTY = 1.0
_SIGN_PENALTY = 50.0
_TERM_PENALTY = 20.0
_INTERCEPT_PENALTY = 1e-6
_FEWEST_QUESTIONS_WITH_A_TERM = 3  # a rarer one would learn a topic by heart, and not a habit of the model
_LEAST_SPREAD_OF_A_SIGN = 0.05
_FIXED_ENTAILMENT_WEIGHT = 2.0  # so a sure verdict of the checker moves the log-odds by 1, up or down
# Fixed weights leave some doubt about every claim. Multiplied as it is, that would cut short a long, sound answer.
_SHARPNESS_OF_FIXED_WEIGHTS = 2.0


class Weighing(NamedTuple):
    """How scores become a confidence.

    weights    those of `Claims.confidences`, or None where `ClaimRule` is to find scales
    intercept  what makes their sum the log-odds of a claim's being true, or None if it is no such thing
    grounding  the weights within the scorer of that name
    sharpness  what the log-odds are multiplied by in a running product
    """

    scorers: list[str]
    weights: list[float] | None
    intercept: float | None = None
    grounding: GroundingWeights | None = None
    sharpness: float = 1.0


def fixed_weighing(names: Sequence[str], grounds: bool) -> Weighing:
    """Give the weighing that needs no labels. `grounds` says that llmconf works out the scorer grounding."""
    if not grounds:
        return Weighing(list(names), [1.0] if len(names) == 1 else None)
    known = {GROUNDING: 1.0, "entailment": _FIXED_ENTAILMENT_WEIGHT}
    if not known.keys() >= set(names):
        return Weighing(list(names), None, grounding=FIXED_WEIGHTS)
    intercept = -_FIXED_ENTAILMENT_WEIGHT / 2 if "entailment" in names else 0.0
    return Weighing(list(names), [known[name] for name in names], intercept, FIXED_WEIGHTS, _SHARPNESS_OF_FIXED_WEIGHTS)


def learn_weighing(rows: Sequence[Response], batcher: ClaimBatcher, live: bool, named: bool) -> Weighing | None:
    """Fit a logistic regression, or give None where a label is too rare to learn from.

    `live` scores are paid for again at each prediction. So each scorer, from the dearest, is then left out unless it
    clearly lowers the cross-validated log loss. `named` says that the user chose the scorers.
    """
    claims, scored, _ = batcher.claims_of(rows)
    false = false_among(scored)
    if min(false.sum(), (~false).sum()) < _FEWEST_OF_EACH_LABEL:
        return None
    chosen = list(batcher.names)
    learner = _Learner(claims, scored, short_hashes(rows), chosen)
    dear = [name for name in chosen if live and name != GROUNDING]
    for name in sorted(dear, key=cost_rank, reverse=True):
        others = [other for other in chosen if other != name]
        least_gain = _LEAST_GAIN_OF_A_DEFAULT_MODEL if others == [GROUNDING] and not named else _LEAST_GAIN
        if others and not _clearly_less(learner.losses(chosen), learner.losses(others), least_gain):
            chosen = others
    return learner.fit(chosen, np.ones(len(false), dtype=np.bool_))[0]


def _clearly_less(losses: Floats, others: Floats, least_gain: float) -> bool:
    """Tell whether the responses' losses fall by that share, and by more than their standard error."""
    gains = others - losses
    return bool(gains.mean() > max(least_gain * others.mean(), gains.std() / np.sqrt(len(gains))))


class _Learner:
    def __init__(self, claims: Claims, scored: Sequence[Claim], questions: Sequence[str], names: list[str]) -> None:
        self._owners = claims.owners
        self._features = claims.features()
        self._groundings = [claim.grounding for claim in scored if claim.grounding]
        self._names = names
        self._questions = [questions[owner] for owner in claims.owners.tolist()]
        self._true = ~false_among(scored)

    def losses(self, names: list[str]) -> Floats:
        """Give each response's log loss under weights that were learnt without it."""
        log_odds = np.empty(len(self._true))
        for fold in range(_FOLDS):
            held = self._owners % _FOLDS == fold
            log_odds[held] = self.fit(names, ~held)[1][held] if not held.all() else 0.0
        return np.bincount(self._owners, np.logaddexp(0, np.where(self._true, -log_odds, log_odds))).astype(np.float64)

    def fit(self, names: list[str], taught: Bools) -> tuple[Weighing, Floats]:
        """Learn from the `taught` claims, and give the log-odds of all."""
        columns = [self._names.index(name) for name in names]
        features = self._features[:, columns + [len(self._names) + column for column in columns]]
        if self._groundings and GROUNDING in names:
            return self._fit_with_grounding(names, features, taught)
        weights, intercept = fit_logistic(features[taught], self._true[taught])
        return Weighing(names, weights.tolist(), intercept), features @ weights + intercept

    def _fit_with_grounding(self, names: list[str], features: Floats, taught: Bools) -> tuple[Weighing, Floats]:
        """Learn a correction to the fixed weights of grounding, together with the weights of the other scorers."""
        from scipy import sparse

        own = names.index(GROUNDING)
        fixed = features[:, own].copy()
        features[:, len(names) + own] = 0  # its signs already hold its means over the response
        dense = np.column_stack([features, [each.signs for each in self._groundings]])
        centre = dense[taught].mean(axis=0)
        spread = dense[taught].std(axis=0)
        spread[features.shape[1] :] += _LEAST_SPREAD_OF_A_SIGN
        spread[np.ptp(dense[taught], axis=0) == 0] = np.inf

        terms, by_term = self._terms
        design = sparse.hstack([np.ones((len(dense), 1)), (dense - centre) / spread, by_term], format="csr")
        penalties = np.repeat(
            [_INTERCEPT_PENALTY, _SCORE_PENALTY, _SIGN_PENALTY, _TERM_PENALTY],
            [1, features.shape[1], len(Signs._fields), len(terms)],
        )
        fitted = _fit_correction(design[taught], fixed[taught], self._true[taught], penalties)

        of_dense = fitted[1 : 1 + len(spread)] / spread
        weights = of_dense[: features.shape[1]].tolist()
        of_signs = dict(zip(Signs._fields, of_dense[features.shape[1] :].tolist(), strict=True))
        of_terms = dict(zip(terms, fitted[1 + len(spread) :].tolist(), strict=True))
        grounding = FIXED_WEIGHTS.corrected(1 + weights[own], of_signs, of_terms)
        weights[own] = 1.0
        return Weighing(names, weights, float(fitted[0] - of_dense @ centre), grounding), design @ fitted + fixed

    @cached_property
    def _terms(self) -> tuple[list[int], Floats]:
        """The terms that are common enough to weigh, and a sparse matrix of which claim has which."""
        from scipy import sparse

        pairs = zip(self._questions, self._groundings, strict=True)
        counts = Counter(term for _, term in {(question, term) for question, each in pairs for term in each.terms})
        terms = sorted(term for term, count in counts.items() if count >= _FEWEST_QUESTIONS_WITH_A_TERM)
        column_of = {term: column for column, term in enumerate(terms)}
        present = [[column_of[term] for term in each.terms if term in column_of] for each in self._groundings]
        columns = [column for row in present for column in row]
        starts = np.cumsum([0, *map(len, present)])
        return terms, sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(len(present), len(terms)))


def _fit_correction(design: Floats, start: Floats, true: Bools, penalties: Floats) -> Floats:
    """Fit a penalised logistic regression whose log-odds are `start + design @ weights`."""
    from scipy.optimize import minimize
    from scipy.special import expit

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        log_odds = start + design @ weights
        loss = np.logaddexp(0, np.where(true, -log_odds, log_odds)).sum() + penalties @ weights**2 / 2
        return loss, (expit(log_odds) - true) @ design + penalties * weights

    return np.asarray(minimize(loss_and_gradient, np.zeros(len(penalties)), jac=True, method="L-BFGS-B").x)
