import errno

import numpy as np
import pyarrow
import pytest

from llmconf import InputError
from llmconf.errors import is_out_of_memory
from llmconf.storage.files import replacing
from tests.support import run, write_lines

TOO_MUCH = 2**60


def in_torch():
    import torch

    torch.empty(TOO_MUCH, dtype=torch.uint8)


def mistaken_for_a_bad_file():
    raise InputError("Cannot read rows.parquet as Parquet.") from MemoryError()


@pytest.mark.parametrize(
    "work",
    [
        lambda: bytearray(TOO_MUCH),
        lambda: np.empty(TOO_MUCH, dtype=np.uint8),
        lambda: pyarrow.allocate_buffer(TOO_MUCH),
        pytest.param(in_torch, marks=pytest.mark.model),
        mistaken_for_a_bad_file,
    ],
)
def test_a_command_that_runs_out_of_memory_says_so_and_keeps_the_earlier_output(tmp_path, monkeypatch, work):
    def write_half(self, path):
        with replacing(path) as file:
            file.write("half")
            work()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("llmconf.storage.calibrations.Calibration.save", write_half)
    write_lines(tmp_path / "rows.jsonl", [{"prediction": 0, "y": y} for y in range(20)])
    (tmp_path / "out.json").write_text("earlier")
    message = run("calibrate regression rows.jsonl --alpha 0.1 -o out.json", 1).stderr
    assert "ran out of memory" in message and "random sample" in message
    assert (tmp_path / "out.json").read_text() == "earlier"


def test_other_errors_are_not_taken_for_a_lack_of_memory():
    assert is_out_of_memory(RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"))
    assert is_out_of_memory(OSError(errno.ENOMEM, "")) and not is_out_of_memory(OSError(errno.ENOSPC, ""))
    assert not is_out_of_memory(InputError("line 3: the answer 'out of memory' is none of the choices."))
    assert not is_out_of_memory(KeyError("out of memory"))
