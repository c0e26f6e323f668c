"""Turns several scores per option into one probability: a conditional logit, fitted on the tuning rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.stored import to_fields

# For each source of scores, its named features, each (rows, options). The first is a log-probability.
Features = Mapping[str, Mapping[str, Floats]]

_FOLDS = 5
_LEAST_GAIN = 0.01  # in log loss per row: less is not worth a model call
_RIDGE = {"weights": 1.0, "offsets": 1.0, "slopes": 4.0}
# Rounding hides the last bits, which differ between batches and machines and would break ties one way.
_DECIMALS = 12


@dataclass(frozen=True)
class Combiner:
    """A conditional logit: logit(option) = sum of weight * feature, with the weights shared by all options.

    Where positions have a meaning, position k adds offsets[k] + slopes[k] * the option's mean log-probability.
    """

    weights: Mapping[str, Mapping[str, float]]
    offsets: Sequence[float] = ()
    slopes: Sequence[float] = ()

    @property
    def sources(self) -> list[str]:
        """The sources of scores that it uses."""
        return list(self.weights)

    def probabilities(self, features: Features, present: Bools) -> Floats:
        """Give each option's probability, which is zero where `present` says that a row has no such option."""
        return np.exp(log_softmax(self._logits(features, present), present)).round(_DECIMALS)

    def _logits(self, features: Features, present: Bools) -> Floats:
        logits = np.zeros(present.shape)
        for source in sorted(self.weights):
            for name, weight in sorted(self.weights[source].items()):
                logits += weight * features[source][name]
        if known := min(len(self.offsets), present.shape[1]):
            anchor = _anchor(features, self.sources, present)[:, :known]
            logits[:, :known] += np.array(self.offsets[:known]) + np.array(self.slopes[:known]) * anchor
        return logits

    def to_dict(self) -> dict[str, object]:
        """Give the fields as JSON values."""
        return to_fields(self)

    @classmethod
    def fit(cls, features: Features, present: Bools, truths: Ints, by_position: bool = False) -> Self:
        """Fit by maximum likelihood with a ridge penalty, on features scaled to unit spread."""
        from scipy.optimize import minimize

        names = [(source, name) for source in features for name in features[source]]
        stacked = np.stack([_centred(features[source][name], present) for source, name in names])
        scales = np.array([_spread(feature, present) for feature in stacked])
        stacked /= scales[:, None, None]
        anchor = _anchor(features, list(features), present)
        anchor_scale = _spread(anchor, present)
        anchor /= anchor_scale
        width = present.shape[1] if by_position else 0
        ridge = np.repeat(list(_RIDGE.values()), [len(names), width, width])
        rows = np.arange(len(truths))

        def loss(parameters: Floats) -> tuple[float, Floats]:
            weights, offsets, slopes = np.split(parameters, [len(names), len(names) + width])
            logits = np.einsum("f,fro->ro", weights, stacked) + (offsets + slopes * anchor if width else 0)
            logs = log_softmax(logits, present)
            errors = np.exp(logs)
            errors[rows, truths] -= 1
            by_positions = [errors.sum(axis=0), (errors * anchor).sum(axis=0)] if width else []
            gradient = np.concatenate([np.einsum("fro,ro->f", stacked, errors), *by_positions])
            return ridge @ parameters**2 / 2 - logs[rows, truths].sum(), gradient + ridge * parameters

        # More probability from a source must not count against an option.
        bounds = [(0 if name == "logprob" else None, None) for _, name in names]
        bounds += [(None, None) for _ in range(2 * width)]
        found = minimize(
            loss, np.zeros(len(ridge)), jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}
        ).x
        shared, offsets, slopes = np.split(found, [len(names), len(names) + width])
        weights: dict[str, dict[str, float]] = {source: {} for source in features}
        for (source, name), weight in zip(names, (shared / scales).tolist(), strict=True):
            weights[source][name] = weight
        return cls(weights, tuple(offsets.tolist()), tuple((slopes / anchor_scale).tolist()))

    @classmethod
    def select(cls, features: Features, present: Bools, truths: Ints, positions_allowed: bool) -> Self:
        """Fit on the sources that earn their place, by cross-validated log loss.

        `features` lists the sources from the cheapest, and a dearer one has to be clearly better.
        """

        def losses(sources: Sequence[str], by_position: bool) -> Floats:
            folds = np.arange(len(truths)) % _FOLDS
            result = np.empty(len(truths))
            for held in (folds == fold for fold in range(_FOLDS)):
                fitted = cls.fit(_part(features, sources, ~held), present[~held], truths[~held], by_position)
                logs = log_softmax(fitted._logits(_part(features, sources, held), present[held]), present[held])
                result[held] = -logs[np.arange(held.sum()), truths[held]]
            return result

        chosen = list(features)
        current = np.empty(0)
        if len(features) > 1 or positions_allowed:
            chosen = []
            while remaining := [source for source in features if source not in chosen]:
                trials = {source: losses([*chosen, source], positions_allowed) for source in remaining}
                least = min(trials.values(), key=np.mean)
                best = next(source for source in remaining if not _clearly_less(least, trials[source]))
                if chosen and not _clearly_less(trials[best], current):
                    break
                chosen.append(best)
                current = trials[best]
        by_position = positions_allowed and _clearly_less(current, losses(chosen, False))
        return cls.fit({source: features[source] for source in chosen}, present, truths, by_position)


def log_softmax(logits: Floats, present: Bools) -> Floats:
    """Give log-probabilities over the options that are present, and -inf elsewhere. Every row needs one."""
    # Options on the first axis: NumPy reduces short rows slowly.
    shifted = np.where(present, logits, -np.inf).T.copy()
    shifted -= shifted.max(axis=0)
    shifted -= np.log(np.exp(shifted).sum(axis=0))
    return shifted.T


def _clearly_less(losses: Floats, others: Floats) -> bool:
    gains = others - losses
    return bool(gains.mean() > max(_LEAST_GAIN, gains.std() / math.sqrt(len(gains))))


def _part(features: Features, sources: Sequence[str], rows: Bools) -> Features:
    return {source: {name: values[rows] for name, values in features[source].items()} for source in sources}


def _centred(values: Floats, present: Bools) -> Floats:
    return np.where(present, values - values.mean(axis=1, where=present, keepdims=True), 0.0)


def _spread(centred: Floats, present: Bools) -> float:
    spread = float(centred.std(where=present))
    return spread if spread > 1e-9 else 1.0


def _anchor(features: Features, sources: Sequence[str], present: Bools) -> Floats:
    return _centred(np.mean([next(iter(features[source].values())) for source in sources], axis=0), present)
