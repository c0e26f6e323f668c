"""`score` and `predict` on Ray Data. Each worker opens the model once, and takes the rows a shard at a time."""

import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import Any, Unpack

from llmconf.api import from_document
from llmconf.backends import Usage
from llmconf.backends.protocol import check_count
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, LlmconfError, LlmconfWarning, warn
from llmconf.storage.documents import json_lines
from llmconf.storage.files import PathLike, new_folder, replacing
from llmconf.storage.fingerprints import Fingerprint
from llmconf.tasks.calibrated import CalibratedTask
from llmconf.tasks.model_task import ModelTask
from llmconf.tasks.reading import Reading

Job = Callable[[Table], list[Row]]
_COUNTED = ("calls", "cached", "input_tokens", "output_tokens", "retries")
# A Ray that llmconf starts listens on loopback alone, and reports to nobody.
_OWN_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@dataclass(frozen=True)
class RayEngine:
    """Uses the Ray that is running or that RAY_ADDRESS names, or else starts one on this machine.

    The output is a new folder of JSON Lines shards in input order, which every command reads as one file. It appears
    only when it is whole. `model_options` are what `llmconf.load` would be given, since a worker opens its own model.
    """

    workers: int = 2
    gpus_per_worker: float = 0
    shard_rows: int = 1024

    def __post_init__(self) -> None:
        check_count("workers", self.workers)
        check_count("shard_rows", self.shard_rows)
        if not find_spec("ray"):
            raise LlmconfError(
                "This needs Ray. Install llmconf with its `ray` extra: pip install '.[ray]' in a checkout."
            )

    def predict(
        self,
        calibrated: CalibratedTask[Any, Any],
        data: Any,
        output: PathLike,
        model_options: Mapping[str, Any] | None = None,
        **reading: Unpack[Reading],
    ) -> int:
        """The number of rows."""
        if getattr(calibrated, "selects", False):
            raise InputError("A batch is decided as a whole, so it cannot be spread over workers.")
        opener = partial(_predicting, calibrated.to_dict(), getattr(calibrated, "rewrites", False))
        return self._run(opener, calibrated.parts(data, reading, self.shard_rows), output, model_options or {})

    def score(
        self,
        task: ModelTask[Any, Any],
        data: Any,
        output: PathLike,
        model_options: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> int:
        """The first shard settles the fingerprint."""
        if not isinstance(task, ModelTask):
            raise InputError("Score with the task that calls the model: choice, sampling or claims.")
        first = next(parts := task.parts(data, reading, self.shard_rows))
        scorer = task.live_scorer_for(first, seed, reading)
        opener = partial(_scoring, type(scorer), scorer.fingerprint, reading.get("answer_format"))
        return self._run(opener, chain([first], parts), output, model_options or {})

    def _run(
        self, opener: Callable[..., Job], parts: Iterable[Table], output: PathLike, given: Mapping[str, Any]
    ) -> int:
        options = dict(given)
        if options.get("max_calls") is not None or options.get("dry_run"):
            raise InputError("max_calls and dry_run count in one process. Use them without Ray.")
        usage, rows, warned = options.pop("usage", Usage()), 0, set[str]()
        with new_folder(output) as folder, _ray() as ray:
            shards = [ray.put(part) for part in parts]
            for result in self._results(ray, partial(opener, **options), shards):
                if result["error"]:
                    raise LlmconfError(result["error"])
                with replacing(folder / f"part-{result['id']:06}.jsonl") as file:
                    file.write(result["lines"])
                rows, warned = rows + result["lines"].count("\n"), warned | set(result["warnings"].split("\0"))
                usage.add(Usage(**{name: result[name] for name in _COUNTED}))
        for message in sorted(warned - {""})[:10]:
            warn(message)
        return rows

    def _results(self, ray: Any, opener: Callable[..., Job], shards: list[Any]) -> Iterator[Row]:
        have = ray.cluster_resources()
        if have.get("GPU", 0) < self.workers * self.gpus_per_worker or have.get("CPU", 0) < self.workers:
            raise InputError(
                f"Ray has {have.get('CPU', 0):g} CPUs and {have.get('GPU', 0):g} GPUs, too few for "
                f"{self.workers} workers."
            )
        numbers = ray.data.from_items([{"id": at} for at in range(len(shards))], override_num_blocks=len(shards))
        cores = sorted(
            node["Resources"]["CPU"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
        )
        done = numbers.map(
            _Worker,
            fn_constructor_args=(opener, shards),
            compute=ray.data.ActorPoolStrategy(size=self.workers, max_tasks_in_flight_per_actor=2),
            num_cpus=max(1, cores[0] // math.ceil(self.workers / len(cores))),
            num_gpus=self.gpus_per_worker,
        )
        yield from done.iter_rows()


class _Worker:
    """Ray starts it again if it dies, and gives the new one the shards that it had not finished."""

    def __init__(self, opener: Callable[..., Job], shards: list[Any]) -> None:
        self._opener, self._shards, self._usage = opener, shards, Usage()
        self._job: Job | None = None

    def __call__(self, shard: Row) -> Row:
        import ray

        before, lines, error = {name: getattr(self._usage, name) for name in _COUNTED}, "", ""
        with warnings.catch_warnings(record=True, action="always", category=LlmconfWarning) as caught:
            try:
                self._job = self._job or self._opener(usage=self._usage)
                lines = "".join(json_lines(self._job(ray.get(self._shards[shard["id"]]))))
            except LlmconfError as failure:
                error = str(failure)
        told = "\0".join(str(each.message) for each in caught or () if each.category is LlmconfWarning)
        spent = {name: getattr(self._usage, name) - count for name, count in before.items()}
        return {"id": shard["id"], "lines": lines, "error": error, "warnings": told, **spent}


def _predicting(document: Mapping[str, Any], rewrites: bool, **options: Any) -> Job:
    calibrated = from_document(document, "the calibration", **options)
    calibrated = calibrated.rewriting() if rewrites else calibrated
    return lambda table: [prediction.to_dict() for prediction in calibrated.predict_part(table)]


def _scoring(kind: Any, fingerprint: Fingerprint, answer_format: str | None, **options: Any) -> Job:
    options.pop("depends_on", None)  # which is in the fingerprint
    scorer = kind(fingerprint, **options)

    def records(table: Table) -> list[Row]:
        scorer.check_source(table)
        return list(scorer.records(table, answer_format))

    return records


@contextmanager
def _ray() -> Iterator[Any]:
    if not os.environ.get("RAY_ADDRESS") and "ray" not in sys.modules:
        os.environ.update(_OWN_RAY | {name: os.environ[name] for name in _OWN_RAY if name in os.environ})
    import ray
    import ray.data

    if ray.is_initialized():
        yield ray
        return
    with redirect_stdout(sys.stderr):
        ray.init(include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        ray.data.DataContext.get_current().enable_progress_bars = sys.stderr.isatty()
        try:
            yield ray
        finally:
            ray.shutdown()
