"""The next calibration of a claim filter has the rule of the present one."""

import numpy as np
import pytest

from llmconf import ClaimFilter
from llmconf.monitoring.refitting import refitted
from llmconf.tasks.reading import table_of


def responses(count):
    rng = np.random.default_rng(count)
    labels = (rng.random((count, 3)) < 0.7).tolist()
    return [
        {"claims": [{"label": label, "scores": {name: rng.normal(label) for name in "ab"}} for label in own]}
        for own in labels
    ]


@pytest.mark.parametrize(
    ("settings", "audits", "product"),
    [
        ({"rule": "threshold"}, 200, False),
        ({"rule": "product", "promise": "false_share"}, 200, True),
        ({"rule": "product"}, 30, False),
    ],
)
def test_the_rule_is_kept_where_the_audits_allow_it(settings, audits, product):
    present = ClaimFilter().calibrate(responses(180), **settings)
    made = refitted(present, table_of(responses(audits), present.adapter.fields, {}), 0.1, None)
    assert made.rule.product is product
