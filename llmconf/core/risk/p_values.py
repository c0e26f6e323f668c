"""P-values of the hypothesis that a rule's mean loss is above alpha."""

import math

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Floats


def binomial_p(losses: ArrayLike, n: ArrayLike, alpha: float) -> Floats:
    """Give the exact p-value of "the rate is above alpha", from whole counts. It is 1 where n is 0.

    >>> binomial_p([29], [100], 0.4).round(4)
    array([0.0148])
    """
    from scipy.special import bdtr

    return np.asarray(bdtr(np.asarray(losses, dtype=np.int64), np.asarray(n, dtype=np.int64), alpha))


def hoeffding_bentkus_p(total_loss: ArrayLike, n: int, alpha: float) -> Floats:
    """Give a p-value of "the mean is above alpha" for any loss in [0, 1]:

    min(exp(-n KL(min(mean, alpha), alpha)), e BinomialCDF(ceil(total); n, alpha))
    """
    from scipy.special import rel_entr

    total = np.asarray(total_loss, dtype=np.float64)
    mean = np.minimum(total / max(n, 1), alpha)
    hoeffding = np.exp(-n * (rel_entr(mean, alpha) + rel_entr(1 - mean, 1 - alpha)))
    return np.asarray(np.minimum(hoeffding, math.e * binomial_p(np.ceil(total.round(9)), n, alpha)))
