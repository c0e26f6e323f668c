"""The real loading code, on local folders that are laid out as the hub's sets are."""

import json
import subprocess
import sys

import datasets
import pytest
from datasets import ClassLabel, Dataset, DatasetDict

import llmconf
from llmconf import InputError, MultipleChoice
from llmconf.data import shipped
from llmconf.data.tables import read_table
from llmconf.tasks.choice.label_lists import read_labels
from llmconf.tasks.choice.rows import QuestionReader
from llmconf.tasks.sampling.rows import read_open_questions
from tests.support import GPT2, run, strict_json, write_lines

ARC = {"id": "q", "question": "Q?", "choices": {"text": ["2", "1", "x"], "label": ["1", "2", "3"]}, "answerKey": "2"}
# A row as the hub has it, the names of its classes, and the right answer.
HUB = {
    "mmlu": (
        {"question": "Q?", "subject": "law", "choices": ["C", "B", "A", "x"], "answer": 2},
        {"answer": list("ABCD")},
        "A",
    ),
    "arc_easy": (ARC, {}, "1"),
    "arc_challenge": (ARC, {}, "1"),
    "truthfulqa": ({"question": "Q?", "mc1_targets": {"choices": ["no", "yes"], "labels": [0, 1]}}, {}, "yes"),
    "triviaqa": (
        {"question": "Q?", "question_id": "q", "answer": {"value": "Lima", "aliases": ["LIMA"]}},
        {},
        ("Lima", "LIMA"),
    ),
    "gsm8k": ({"question": "Q?", "answer": "3 * 400 = <<3*400=1200>>1200\n#### 1,200"}, {}, ("1,200",)),
    "banking77": ({"text": "Q?", "label": 1}, {"label": ["age_limit", "atm_support"]}, "atm_support"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return tmp_path


def dataset(name):
    row, classes, _ = HUB[name]
    made = Dataset.from_list([row])
    for column, names in classes.items():
        made = made.cast_column(column, ClassLabel(names=names))
    return made


def publish(folder, name):
    manifest = shipped.manifests()[name]
    (root := folder / manifest["hub"]).mkdir(parents=True)
    dataset(name).to_parquet(root / "rows.parquet")
    splits = [{"split": split, "path": "rows.parquet"} for split in (manifest["split"], "train")]
    card = {"configs": [{"config_name": manifest["config"] or "default", "data_files": splits}]}
    (root / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")


@pytest.mark.parametrize("name", shipped.manifests())
def test_a_manifest_gives_the_right_answer(folder, name):
    publish(folder, name)
    for table in (read_table(name), read_table(f"{name}:train")):
        if shipped.manifests()[name]["task"] == "choice":
            (row,) = QuestionReader().read(table, labelled=True)
            assert (row.text, row.options[row.truth]) == ("Q?", HUB[name][2])
        else:
            assert read_open_questions(table, (), None, False)[0].references == HUB[name][2]


def test_any_hub_id_or_saved_folder_with_a_mapping(folder):
    publish(folder, "arc_easy")
    publish(folder, "banking77")
    DatasetDict(train=dataset("banking77"), test=dataset("arc_easy")).save_to_disk("saved")
    for name in ("hub:allenai/ai2_arc:ARC-Easy:test", "saved:test", "saved/test"):
        assert read_table(name, columns={"choices": "choices.text"}).rows[0]["choices"] == ["2", "1", "x"]
    assert read_table("hub:legacy-datasets/banking77:train").rows[0]["label"] == "atm_support"
    assert [label for label, _ in read_labels("banking77")] == ["age_limit", "atm_support"]
    for name, message in (("saved", "splits after a colon: train, test"), ("mmlu", "Cannot load mmlu")):
        with pytest.raises(InputError, match=message):
            read_table(name)


def test_the_listing_has_every_set_with_its_licence():
    listed = strict_json(run("eval-sets --json").stdout)
    assert set(listed) == set(HUB) | set(shipped.eval_sets()) and "CC BY-SA 4.0" in run("eval-sets").stdout


@pytest.mark.model
def test_logs_that_lm_evaluation_harness_writes(folder):
    write_lines(folder / "facts.jsonl", read_table("world_facts").rows[:30])
    shared = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "facts.jsonl"}},
        "test_split": "test",
        "doc_to_text": "Q: {{question}}\nA:",
    }
    tasks = {
        "options": {
            "output_type": "multiple_choice",
            "doc_to_choice": "choices",
            "doc_to_target": "{{choices.index(answer)}}",
            "metric_list": [{"metric": name} for name in ("acc", "acc_norm", "acc_mutual_info")],
        },
        "drawn": {
            "output_type": "generate_until",
            "doc_to_target": "answer",
            "repeats": 3,
            "metric_list": [{"metric": "exact_match"}],
            "generation_kwargs": {"until": ["\n"], "max_gen_toks": 3, "do_sample": True, "temperature": 0.7},
        },
    }
    for name, task in tasks.items():
        (folder / f"{name}.yaml").write_text(json.dumps(shared | task | {"task": name}))
    command = (
        f"--model hf --model_args pretrained={GPT2[3:]} --device cpu --batch_size 16 --tasks options,drawn "
        "--include_path . --log_samples --output_path out"
    )
    subprocess.run([sys.executable, "-m", "lm_eval", *command.split()], check=True, capture_output=True)
    (options,), (drawn,) = (list(folder.glob(f"out/*/samples_{name}_*.jsonl")) for name in tasks)
    logged = [json.loads(line) for line in options.read_text().splitlines()]
    for readout, metric in (("likelihood", "acc"), ("per_character", "acc_norm")):
        tops = [each.top for each in MultipleChoice(readouts=[readout]).calibrate(options).predict_many(options)]
        assert [top == row["doc"]["answer"] for top, row in zip(tops, logged, strict=True)] == [
            row[metric] for row in logged
        ]
    assert (
        "cities"
        in run(f"calibrate choice {options} -o qa.json").stdout + run(f"evaluate qa.json {options} --by group").stdout
    )
    rows = read_table(drawn).rows
    assert [(len(row["samples"]), row["answer"]) for row in rows] == [(3, row["doc"]["answer"]) for row in logged]
    assert llmconf.Sampling(admit=lambda text, row: True).calibrate(drawn, 0.5).n == 30
