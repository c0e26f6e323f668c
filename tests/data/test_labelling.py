import copy
import pickle

import pytest

from llmconf import InputError, Labelling


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_labelling_has_verdicts_of_its_own(duplicate):
    labelling = Labelling({"response": text} for text in ["One is. Two is."])
    first, second = labelling.open_items()
    labelling.decide(first.key, True)
    twin = duplicate(labelling)
    twin.decide(duplicate(second).key, False)
    assert twin.counts == {"true": 1, "false": 1, "unknown": 0, "open": 0}
    assert labelling.counts == {"true": 1, "false": 0, "unknown": 0, "open": 1}


def test_a_verdict_needs_the_key_of_a_claim():
    with pytest.raises(InputError, match="No claim has the key"):
        Labelling([{"response": "One is."}]).decide("k1", True)
