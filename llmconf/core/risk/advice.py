"""What to tell the user when nothing could be certified."""

import math
from collections.abc import Sequence

import numpy as np

from llmconf.core.arrays import Bools, Floats
from llmconf.core.partitions import few
from llmconf.core.ranks import describe_level, labels_needed
from llmconf.core.risk.p_values import binomial_p
from llmconf.core.risk.walks import first_test
from llmconf.errors import option, warn

_FEWEST_TO_JUDGE_BY = 20
_MOST_GROWTH = 64
_START_ANEW = "A second try on these labels would break the guarantee, so label other traffic into a new file"


def advice(confidences: Floats, wrong: Bools, alpha: float, delta: float, tries: int) -> str:
    """Say what would let a failed walk pass, without spending delta a second time on these labels."""
    n = len(wrong)
    needed = labels_needed(alpha, delta / tries)
    if n < needed:
        return f"{n} labelled rows are too few: {needed} are needed, so at least {needed - n} more."
    rates = wrong[np.argsort(-confidences, kind="stable")].cumsum() / np.arange(1, n + 1)
    for total in np.unique(np.geomspace(n + max(n / 10, 10), _MOST_GROWTH * n, 60).astype(int)).tolist():
        start = first_test(total, alpha, delta / tries)
        rate = rates[min(max(start * n // total, _FEWEST_TO_JUDGE_BY), n) - 1]
        if binomial_p(math.ceil(rate * start), start, alpha) <= delta / tries:
            enough = f"It would take about {float(f'{total:.2g}'):,.0f} rows like these."
            if tries > 1:
                return f"{enough} You may add to them and calibrate again, up to {tries} times in all."
            return (
                f"{enough} Label a new sample and calibrate on it alone: trying again with these rows would break "
                f"the guarantee. To calibrate repeatedly as it grows, fix the number of times with {option('tries')}."
            )
    if (overall := rates[-1]) < alpha:  # so the top few were unlucky, or the confidence is no guide
        return (
            f"The most confident answers are {rate:.0%} wrong, and all of them {overall:.0%}. Check that a higher "
            "confidence means a likelier answer, then calibrate on a larger, new sample."
        )
    return f"Even the most confident answers are {rate:.0%} wrong, so more labels will hardly help: raise alpha."


def warn_of_shut(
    confidences: Floats,
    wrong: Bools,
    alpha: float,
    delta: float,
    tries: int,
    condition: str,
    groups: Sequence[str] = (),
) -> None:
    """Warn that everything is escalated, with advice on what would change that.

    If that is so in some `groups` only, the largest comes first, and the rows are its own.
    """
    hint = advice(confidences, wrong, alpha, delta, tries)
    if not groups:
        warn(f"{_shut(alpha, delta, condition)} {hint}")
    elif len(groups) == 1:
        warn(f"{_shut(alpha, delta, f' for group {groups[0]}{condition}', ' there')} {hint}")
    else:
        shut = _shut(alpha, delta, f" for {len(groups):,} groups{condition}", " in them")
        warn(f"{shut} They are {few(groups)}. Take the largest, {groups[0]}: {hint}")


def warn_of_shut_pool(wrong: Bools, rows: int, alpha: float, delta: float, may_open: bool) -> None:
    """Warn that everything is escalated, for a pool of `rows` whose labels from the top were `wrong` or not.

    `may_open` says whether further labels of this pool could still certify something.
    """
    needed = labels_needed(alpha, delta)
    found = f"{int(wrong.sum()):,} of the {len(wrong):,} most confident answers were wrong or skipped."
    if rows < needed:
        cause = (
            f"Of the rows set aside to find the threshold, the model can answer {rows:,}, and {needed:,} are needed. "
            "The budget is too small, or there is too little traffic."
        )
    elif not len(wrong):
        cause = (
            f"The budget is too small: it takes {needed:,} labels or more, and rows with equal confidence must be "
            "labelled together."
        )
    elif wrong.mean() >= alpha:
        cause = f"{found} More labels will hardly help. {_START_ANEW}, and raise alpha or improve the model."
    elif may_open:
        cause = f"{found} The budget ran out before that was enough for a guarantee. Continue with a larger one."
    else:
        cause = (
            f"{found} That is too near alpha for a guarantee, and more labels of these rows cannot help. "
            f"{_START_ANEW}, and raise alpha or the budget."
        )
    warn(f"{_shut(alpha, delta)} {cause}")


def _shut(alpha: float, delta: float, where: str = "", there: str = "") -> str:
    return (
        f"Nothing could be certified{where} at {describe_level(alpha, delta)}: the labels do not show that any "
        f"threshold keeps the promise. So everything{there} is escalated."
    )
