import json
import subprocess
import sys
from pathlib import Path

import pytest

import hf_ner
from hf_ner.cli.settings import SettingsParser
from hf_ner.cli.spelling import declared_settings
from hf_ner.taggers.zero_shot import ZeroShotOptions
from hf_ner.training import runs
from hf_ner.training.settings import DistillSettings
from tests import tiny


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.jsonl").write_text("".join(json.dumps(tiny.example(text)) + "\n" for text in tiny.sentences("crf") * 2))


@pytest.fixture
def settings_of(cli, encoder, monkeypatch):
    """The model's config and the arguments that a command would train with."""

    def stop(model, args, **splits):
        raise StopIteration(model.config, args)

    def parse(*words):
        monkeypatch.setattr(runs, "NerTrainer", stop)
        with pytest.raises(StopIteration) as stopped:
            assert cli("train", *words, "--encoder", encoder, "--train", "data.jsonl", "--output_dir", "out") is None
        return stopped.value.args

    return parse


def test_the_reloaded_model_gives_the_f1_that_training_printed(cli, encoder):
    flags = ["--encoder", encoder, "--train", "data.jsonl", "--test", "data.jsonl", "--output_dir", "out"]
    status, output, errors = cli("train", *flags, "--num_train_epochs", 6, "--logging_steps", 3)
    assert status == 0
    assert "holding out 2 of 18" in errors
    assert "Epoch" in errors
    assert ("\nStep 3 of 6: loss" in errors, "\r" in errors) == (True, False)
    assert "Epoch" not in output
    printed = output.split("Scores on the test split")[1].split("micro")[1].split()[2]
    scores = json.loads(cli("evaluate", "out", "data.jsonl", "--json", "--html", "report.html")[1])
    assert 0 < scores["f1"] < 1
    assert (f"{100 * scores['f1']:.2f}", scores["support"]) == (printed, 26)
    assert "<svg" in Path("report.html").read_text()

    Path("found.jsonl").write_text(cli("predict", "out", "data.jsonl")[1])
    assert json.loads(cli("score", "data.jsonl", "found.jsonl", "--json")[1])["f1"] == scores["f1"]
    status, _, errors = cli("train", *flags)
    assert status == 2
    assert "--overwrite_output_dir" in errors


def test_a_hierarchy_file_gives_scores_per_level(cli, encoder):
    Path("tree.yaml").write_text("name: [PER, ORG]\nother:\n  - LOC\n  - DATE\n")
    flags = ["--model", "hierarchical", "--hierarchy", "tree.yaml", "--max_steps", 2]
    assert cli("train", "--encoder", encoder, "--train", "data.jsonl", "--output_dir", "out", *flags)[0] == 0
    assert hf_ner.load("out").model.config.schema.parents == {
        "PER": "name",
        "ORG": "name",
        "LOC": "other",
        "DATE": "other",
    }
    assert {"by_level", "by_frequency"} <= json.loads(cli("evaluate", "out", "data.jsonl", "--json")[1]).keys()


CONFIG = """\
# 配置 for a run
model: span
learning_rate: 3e-5
language: no
eval_strategy: no
num_train_epochs: 4
load_best_model_at_end: false
max_span_width: 7
validation:
lr_scheduler_kwargs: {num_cycles: 2}
"""


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode(),
        CONFIG.encode("utf-8-sig"),
        CONFIG.replace("\n", "\r\n\r\n").encode("utf-16"),
        CONFIG.replace("learning_rate", "Learning-Rate").replace("span\n", "SPAN\n").replace("false", "FALSE").encode(),
    ],
)
def test_flags_override_the_yaml(settings_of, content):
    Path("run.yaml").write_bytes(content)
    config, args = settings_of("run.yaml", "--num-train-epochs=2", "--pooling", "mean", "--keep_checkpoints")
    assert (config.model_type, config.max_span_width, config.pooling) == ("hf-ner-span", 7, "mean")
    assert (args.learning_rate, args.language, args.eval_strategy, args.num_train_epochs) == (3e-5, "no", "no", 2)
    assert (args.load_best_model_at_end, args.keep_checkpoints) == (False, True)
    assert args.lr_scheduler_kwargs == {"num_cycles": 2}


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("configs/*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_hold_only_known_settings(cli, path, monkeypatch):
    monkeypatch.setenv("HF_NER_CORPORA", "/absent")
    status, _, errors = cli("train", path)
    assert status == 2
    assert errors.startswith("hf-ner: error: /absent/")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--lerning_rate 1e-4", "--lerning_rate is not a setting. Did you mean learning_rate?"),
        ("--warmup_ratio 0.1", "Did you mean warmup_steps?"),
        ("--learning_rate fast", "--learning_rate must be a number, not 'fast'"),
        ("--learning_rate", "needs a value"),
        ("--max_steps 1 2", "takes one value"),
        ("--seed 1 --seed 2", "--seed given twice"),
        ("--output-dir other", "--output_dir given twice"),
        ("--calibrate --no_calibrate", "--no_calibrate given twice"),
        ("-x 1", "-x is not a setting"),
        ("--num_train_epochs 0", "more than 0"),
        ("--bf16 maybe", "true or false"),
        ("--lr_scheduler_type wavy", "wavy"),
        ("--train_sampling_strategy sorted", "train_sampling_strategy must be"),
        ("--report_to nowhere", "nowhere"),
        ('--lr_scheduler_type cosine --lr_scheduler_kwargs {"turns":2}', "do not suit cosine"),
        ("--resume_from_checkpoint true", "no whole checkpoint"),
        ("--model lstm", "Choose from crf"),
        ("--max_span_width 5", "applies only to --model span, generative, fragments"),
        ("--model hierarchical --hierarchy none.yaml", "none.yaml is not a file"),
        ("--encoder data.jsonl", "data.jsonl is a file"),
        ("--encoder ./nowhere/at/all", "not a model's folder"),
        ("--train missing.conll", "missing.conll"),
    ],
)
def test_a_mistake_gives_one_message(cli, encoder, words, message):
    Path("run.yaml").write_text(f"encoder: {encoder}\ntrain: data.jsonl\n")
    status, output, errors = cli("train", "run.yaml", "-o", "out", *words.split())
    assert (status, output) == (2, "")
    assert message in errors.splitlines()[-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train: data.jsonl\nepochs: 3\n", "run.yaml: epochs is not a setting. Did you mean num_train_epochs?"),
        ("seed: 1\nseed: 2\n", "run.yaml:2: seed is given twice"),
        ("seed: [1, 2]\n", 'run.yaml: seed takes one value, not ["1", "2"]'),
        ("Seed: one\n", "run.yaml: Seed must be a whole number, not 'one'"),
        ("My run\nseed: 1\n", "run.yaml:2:"),
        ("train: data.jsonl\n", "--output_dir is required"),
    ],
)
def test_mistakes_in_the_yaml(cli, content, message):
    Path("run.yaml").write_text(content)
    assert message in cli("train", "run.yaml")[2]


def test_files_add_up_and_the_function_does_what_the_command_does(cli, encoder):
    tiny.dataset("We [met|ACT]").to_json("more.jsonl")
    flags = ["--encoder", encoder, "--max_steps", 2, "--validation_share", 0, "--test", "data.jsonl"]
    assert cli("train", "--train", "data.jsonl", "--train", "more.jsonl", *flags, "-o", "a")[0] == 0
    settings = {"encoder": encoder, "max_steps": 2, "validation_share": 0, "test": "data.jsonl"}
    result = hf_ner.train(train=["data.jsonl", Path("more.jsonl")], output_dir=Path("b"), **settings)
    assert (result.output_dir, result.scores["test"]["support"]) == (Path("b"), 26)
    assert Path("a/model.safetensors").read_bytes() == Path("b/model.safetensors").read_bytes()
    counts = hf_ner.load("a").model.config.label_counts
    assert (counts["LOC"], counts["ACT"]) == (16, 1)
    with pytest.raises(hf_ner.NerError, match="Did you mean learning_rate"):
        hf_ner.train(train="data.jsonl", output_dir="c", lerning_rate=1)


def test_every_setting_is_listed(cli):
    output = cli("train", "--help_all")[1]
    assert all(f"--{name}" in output for name in ("encoding", "focal_gamma", "layerwise_lr_decay", "adam_beta1"))


def test_the_settings_read_from_the_source_are_those_of_the_parser():
    assert declared_settings() == SettingsParser().types.keys()
    assert declared_settings(with_teachers=True) == SettingsParser(DistillSettings, ZeroShotOptions).types.keys()


def test_help_and_misspelt_settings_do_not_import_torch():
    Path("run.yaml").write_text("adam_beta: 0.9\n")
    program = """
import contextlib, sys
from hf_ner.cli.main import COMMANDS, main
for line in ("train -o out --no-calibrate --seed -1 --lr=1", "train run.yaml", "distill teacher --confidense 0.9"):
    assert main(line.split()) == 2
for words in ([], *([command] for command in COMMANDS)):
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
print({"torch", "transformers", "datasets"} & sys.modules.keys())
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "--output_dir" in output
    assert output.endswith("set()\n")
