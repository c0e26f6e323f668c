"""The keywords that `sweep` passes on to a task's calibration."""

from typing import TYPE_CHECKING

from llmconf.tasks.reading import Reading

if TYPE_CHECKING:
    from llmconf.core.intervals.interval_scores import IntervalScoreName
    from llmconf.core.risk.claims import PromiseName
    from llmconf.core.risk.walks import Bound
    from llmconf.core.sets.label_scores import LabelScoreName
    from llmconf.core.sets.stopping import SetScoreName
    from llmconf.tasks.claims.fit import RuleName
    from llmconf.tasks.sampling.admission import Admit
    from llmconf.tasks.sampling.fit import MethodName, Preference
    from llmconf.tasks.sampling.sentences import SentenceScore


class SweepOptions(Reading, total=False):
    """The keywords of `calibrate`. A task refuses those that its own `calibrate` does not have."""

    delta: float | None
    group_by: str | None
    unit: str | None
    merge_repeats: bool | None
    tune: bool
    seed: int
    # Multiple choice and regression
    score: "LabelScoreName | IntervalScoreName | None"
    per_class: bool
    power: float | None
    lower_share: float | None
    # Escalation
    tries: int
    bound: "Bound"
    labelled_by: str | None
    tolerance: float | None
    # Sampling
    prefer: "Preference | None"
    abstain: bool
    method: "MethodName | None"
    set_score: "SetScoreName | None"
    sentence_alpha: float | None
    sentence_admit: "Admit | None"
    sentence_score: "SentenceScore | None"
    # Claims and extraction
    promise: "PromiseName | None"
    max_false: int | None
    rule: "RuleName | None"
