"""A whole task in one file: a ceiling on how long a job takes, as a multiple of its estimate."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from llmconf.backends import JOB
from llmconf.checks import one_of
from llmconf.core.thresholds import Thresholds
from llmconf.data.cells import number
from llmconf.data.examples import COMMON_FIELDS, Example, read_examples
from llmconf.data.recorded import as_record
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.calibrated import CalibratedTask, common_fields
from llmconf.tasks.evaluation import IntervalEvaluation, Outcome
from llmconf.tasks.loss import LoggedLoss, Loss
from llmconf.tasks.model_task import ModelTask
from llmconf.tasks.predictions import Prediction
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.spec import Spec
from llmconf.tasks.splits import Method, split
from llmconf.tasks.task import Fitted

Rounding = Literal["none", "whole_hours"]


@dataclass
class Job(Example):
    estimate: float | None
    hours: float | None


def read_jobs(table):
    def parse(row, common):
        values = {name: None if row.get(name) is None else number(row[name], name) for name in ("estimate", "hours")}
        return Job(**common, **values)

    return read_examples(table, JobAdapter.fields, (), parse)


class JobSpec(Spec):
    recorded_fields = ("rounding",)

    task: str = "toy"
    rounding: Rounding = "none"


class JobAdapter(Adapter):
    fields = COMMON_FIELDS | {"estimate", "hours"}
    score_fields = ("estimate",)

    def _read(self, table, labelled, answer_format):
        return read_jobs(table)

    def estimates(self, jobs):
        unscored = [job for job in jobs if job.estimate is None]
        replies = self.backend().sample([job.text for job in unscored]) if unscored else []
        for job, (reply,) in zip(unscored, replies, strict=True):
            job.estimate = float(reply.text)
        return np.array([job.estimate for job in jobs])

    def records(self, table, answer_format):
        jobs = self.read(table, labelled=False)
        self.estimates(jobs)
        return [as_record(job.row_with(estimate=job.estimate, hours=job.hours), self.spec.dump()) for job in jobs]


class Overrun(Loss):
    truth_field = "hours"
    logged_field = "ceiling"

    def of(self, rows, given):
        return [float(job.hours > ceiling) for job, ceiling in zip(rows, given, strict=True)]

    def given_in(self, logged, place):
        return number(logged["ceiling"], place)

    def of_log(self, table, given, answer_format):
        return list(map(LoggedLoss, self.of(read_jobs(table), given)))


@dataclass(frozen=True, slots=True)
class Ceiling(Prediction):
    id: object
    ceiling: float
    calibration_id: str
    escalate: bool = False
    reason: None = None
    answer = property(lambda self: self.ceiling)
    candidates = property(lambda self: [])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedJobs(CalibratedTask):
    task = "toy"
    evaluation_type = IntervalEvaluation
    method = "a multiple of the estimate"
    loss = Overrun()

    def predict(self, question=None, **fields):
        return self.predict_row(self.row_of(question, **fields))

    def row_of(self, question=None, **fields):
        return self._row({"question": question}, fields)

    def decide(self, rows, run):
        ceilings = self.adapter.estimates(rows) * self.rule.table[0, 0]
        ceilings = np.ceil(ceilings) if self.adapter.spec.rounding == "whole_hours" else ceilings
        return [Ceiling(job.name, top, self.calibration_id) for job, top in zip(rows, ceilings.tolist(), strict=True)]

    def outcomes(self, rows):
        ceilings = [each.ceiling for each in self.decide(rows, JOB)]
        return [Outcome(not loss, top, False) for loss, top in zip(self.loss.of(rows, ceilings), ceilings, strict=True)]

    def _promise(self, subject):
        return self.rule.guarantee("the job ends in time", subject)

    def _stored(self):
        return self.rule.to_dict()

    @classmethod
    def from_dict(cls, document, model=None, **options):
        adapter = JobAdapter(JobSpec.read(document["fingerprint"], "the calibration"), model, **options)
        rule = Thresholds.from_dict(document, document["alpha"], document["delta"])
        return cls(adapter=adapter, rule=rule, **common_fields(document))


class Jobs(ModelTask):
    """A task that gives a ceiling on a job's hours.

    Args:
        rounding: How a ceiling is rounded up.
    """

    calibrated_type = CalibratedJobs
    adapter_type = JobAdapter
    _spec_type = JobSpec
    _method_type = Method

    def __init__(self, model=None, *, rounding: Rounding | None = None, **backend_options):
        super().__init__(model, backend_options)
        self._rounding = rounding and one_of("rounding", rounding, Rounding)

    def calibrate(self, data, alpha=0.1, **method):
        return self._calibrate(data, Method(alpha=alpha, **method), {})

    def _settings(self, base, reading):
        return {"rounding": self._rounding}

    def _for_model(self, spec, table, seed):
        return spec

    def _fit_rows(self, adapter, table, method, reading):
        parts = split(adapter.read(table, labelled=True), (), method)
        scores = np.array([job.hours for job in parts.kept]) / adapter.estimates(parts.kept)
        calibrated = CalibratedJobs(
            adapter=adapter,
            rule=Thresholds(scores, method.alpha, method.delta).checked(),
            seed=method.seed,
            provenance=Provenance.of(method, reading, parts, {}, parts.kept, ()),
        )
        return Fitted(calibrated, parts.held_out)
