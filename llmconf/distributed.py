"""`score` and `predict` on Ray Data. Each worker opens the model once, and takes the rows a shard at a time."""

import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING, Any, Unpack

from llmconf.api import from_document
from llmconf.backends import Usage
from llmconf.backends.settings import check_count
from llmconf.data.examples import Example
from llmconf.data.json_columns import as_json_lines
from llmconf.data.tables import Data, Row, Table
from llmconf.errors import InputError, LlmconfError, LlmconfWarning, warn
from llmconf.storage.files import PathLike, new_folder, replacing
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.calibrated import AnyCalibrated, CalibratedTask
from llmconf.tasks.claims import CalibratedClaims
from llmconf.tasks.model_task import AnyModelTask, ModelTask, scoring_adapter
from llmconf.tasks.predicting import log_lines, parts_to_predict
from llmconf.tasks.reading import Reading, parts_of
from llmconf.tasks.spec import Spec

if TYPE_CHECKING:
    from ray import ObjectRef

Job = Callable[[Table], Sequence[Row]]
_COUNTED = ("calls", "cached", "input_tokens", "output_tokens", "retries")
# A Ray that llmconf starts listens on loopback alone, and reports to nobody.
_OWN_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@dataclass(frozen=True)
class RayEngine:
    """An engine that scores and predicts many rows on Ray workers.

    It uses the Ray that is running or that RAY_ADDRESS names, or else starts one on this machine. The output is a new
    folder of JSON Lines files in input order, which every command reads as one file. It appears only when it is whole.
    A worker opens its own model, so each method's `model_options` are what `llmconf.load` would be given.

    Args:
        workers: The number of workers, each with its own copy of the model.
        gpus_per_worker: The GPUs that each worker gets.
        shard_rows: The number of rows in each file of the output.
    """

    workers: int = 2
    gpus_per_worker: float = 0
    shard_rows: int = 1024

    def __post_init__(self) -> None:
        check_count("workers", self.workers)
        check_count("shard_rows", self.shard_rows)
        if not find_spec("ray"):
            raise LlmconfError(
                "This needs Ray. Install llmconf with its `ray` extra: "
                "pip install '.[ray]' in a checkout, or as the README shows for a git URL."
            )

    def predict(
        self,
        calibrated: AnyCalibrated,
        data: Data,
        output: PathLike,
        model_options: Mapping[str, object] | None = None,
        **reading: Unpack[Reading],
    ) -> int:
        """Predict every row of the data into the folder `output`, and return their number."""
        if calibrated.part_rows is None:
            raise InputError("A batch is decided as a whole, so it cannot be spread over workers.")
        opener = partial(
            _predicting, calibrated.to_dict(), isinstance(calibrated, CalibratedClaims) and calibrated.rewrites
        )
        parts = parts_to_predict(calibrated, data, reading, self.shard_rows)
        return self._run(opener, parts, output, model_options or {})

    def score(
        self,
        task: AnyModelTask,
        data: Data,
        output: PathLike,
        model_options: Mapping[str, object] | None = None,
        *,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> int:
        """Write the score records of every row into the folder `output`, and return their number."""
        if not isinstance(task, ModelTask):
            raise InputError("Score with the task that calls the model: choice, sampling or claims.")
        parts = parts_of(data, task.adapter_type.fields, reading, None, self.shard_rows)
        first = next(parts)
        adapter = scoring_adapter(task, first, seed, reading)
        opener = partial(_scoring, type(adapter), adapter.spec, reading.get("answer_format"))
        return self._run(opener, chain([first], parts), output, model_options or {})

    def _run(
        self, opener: Callable[..., Job], parts: Iterable[Table], output: PathLike, given: Mapping[str, object]
    ) -> int:
        options = dict(given)
        if options.get("max_calls") is not None or options.get("dry_run"):
            raise InputError("max_calls and dry_run count in one process. Use them without Ray.")
        usage = options.pop("usage", Usage())
        assert isinstance(usage, Usage)
        rows = 0
        warned: set[str] = set()
        with new_folder(output) as folder, _ray() as ray:
            shards = [ray.put(part) for part in parts]
            for result in self._results(ray, partial(opener, **options), shards):
                if result["error"]:
                    raise LlmconfError(result["error"])
                with replacing(folder / f"part-{result['id']:06}.jsonl") as file:
                    file.write(result["lines"])
                rows += result["lines"].count("\n")
                warned.update(result["warnings"].split("\0"))
                usage.add(Usage(**{name: result[name] for name in _COUNTED}))
        for message in sorted(warned - {""})[:10]:
            warn(message)
        return rows

    def _results(self, ray: Any, opener: Callable[..., Job], shards: list["ObjectRef[Table]"]) -> Iterator[Row]:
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
            _ShardWorker,
            fn_constructor_args=(opener, shards),
            compute=ray.data.ActorPoolStrategy(size=self.workers, max_tasks_in_flight_per_actor=2),
            num_cpus=max(1, cores[0] // math.ceil(self.workers / len(cores))),
            num_gpus=self.gpus_per_worker,
        )
        yield from done.iter_rows()


class _ShardWorker:
    """Ray starts it again if it dies, and gives the new one the shards that it had not finished."""

    def __init__(self, opener: Callable[..., Job], shards: list["ObjectRef[Table]"]) -> None:
        self._opener = opener
        self._shards = shards
        self._usage = Usage()
        self._job: Job | None = None

    def __call__(self, shard: Row) -> Row:
        import ray

        before = {name: getattr(self._usage, name) for name in _COUNTED}
        lines = error = ""
        with warnings.catch_warnings(record=True, action="always", category=LlmconfWarning) as caught:
            try:
                self._job = self._job or self._opener(usage=self._usage)
                lines = as_json_lines(self._job(ray.get(self._shards[shard["id"]])))
            except LlmconfError as failure:
                error = str(failure)
        warned = "\0".join(str(each.message) for each in caught or () if issubclass(each.category, LlmconfWarning))
        spent = {name: getattr(self._usage, name) - count for name, count in before.items()}
        return {"id": shard["id"], "lines": lines, "error": error, "warnings": warned, **spent}


def _predicting(document: Mapping[str, object], rewrites: bool, **options: object) -> Job:
    loaded = from_document(document, "the calibration", **options)
    assert isinstance(loaded, CalibratedTask)
    calibrated: AnyCalibrated = loaded.rewriting() if rewrites and isinstance(loaded, CalibratedClaims) else loaded
    return partial(log_lines, calibrated)


def _scoring(
    kind: Callable[..., Adapter[Example, Spec]], spec: Spec, answer_format: str | None, **options: object
) -> Job:
    options.pop("depends_on", None)  # which is in the spec
    adapter = kind(spec, **options)

    def records(table: Table) -> list[Row]:
        adapter.check_source(table)
        return adapter.records(table, answer_format)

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
