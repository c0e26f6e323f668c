"""Figures as `estimate` and `compare` write them."""

import math


def figure(value: float | None, is_rate: bool) -> str:
    """Write a rate as a percentage, and any other mean with a few digits.

    >>> figure(0.8012, True), figure(3.14159, False), figure(math.nan, True)
    ('80.1%', '3.14', '-')
    """
    if value is None or math.isnan(value):
        return "-"
    if is_rate:
        return f"{value:.1%}"
    value = round(value, 12) + 0.0  # rounding errors, and their sign, are no digits
    if 0 < abs(value) < 0.01:
        return f"{value:.2g}"
    return f"{value:,.2f}" if abs(value) >= 1 else f"{value:,.3f}"


def change(value: float | None, is_rate: bool) -> str:
    """Write a difference with its sign. That of two rates is in percentage points.

    >>> change(0.049, True), change(-0.25, False)
    ('+4.9 points', '-0.250')
    """
    if value is None or math.isnan(value):
        return "-"
    sign = "-" if round(value, 12) < 0 else "+"
    return f"{sign}{100 * abs(value):.1f} points" if is_rate else sign + figure(abs(value), False)


def change_between(lower: float, upper: float, is_rate: bool) -> str:
    """Write the interval of a difference.

    >>> change_between(-0.01, 0.05, True)
    '-1.0 to +5.0 points'
    """
    return f"{change(lower, is_rate).removesuffix(' points')} to {change(upper, is_rate)}"
