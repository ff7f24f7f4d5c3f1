"""Real processes: two ranks on loopback, and runs that are really killed."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from accelerate.commands.config.config_args import load_config_from_file
from accelerate.commands.launch import launch_command_parser

from tests import tiny
from tests.training.two_ranks import HEADLINE_HEADS, TEXTS, one_step

ROOT = Path(__file__).parents[2]


def launch(processes, *words):
    """Starts a script, on one process or under `accelerate launch` with the two-process CPU config."""
    launcher = []
    if processes == 2:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        config = ROOT / "configs/accelerate/cpu.yaml"
        launcher = ["-m", "accelerate.commands.launch", "--config_file", config, "--main_process_port", port]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    command = [str(word) for word in (sys.executable, *launcher, *words)]
    # Where the tests run as a background job, the child would inherit a deaf ear to Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    finally:
        signal.signal(signal.SIGINT, previous)


def finish(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        kill(process)
    assert process.returncode == 0, errors
    return output, errors


def kill(process):
    if process.poll() is None:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            member.kill()
        process.communicate()


def write_jsonl(path, marked):
    path.write_text("".join(json.dumps(tiny.example(text)) + "\n" for text in marked))
    return path


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    encoder = tiny.save_encoder(folder / "encoder", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    write_jsonl(folder / "train.jsonl", TEXTS)
    write_jsonl(folder / "validation.jsonl", [f"{'x ' * count}[Oslo|LOC]" for count in range(5)])
    finish(launch(2, Path(__file__).with_name("two_ranks.py"), encoder, folder))
    return encoder, folder, [torch.load(folder / f"rank-{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("head", HEADLINE_HEADS)
def test_two_ranks_equal_one_process(ranks, head):
    encoder, folder, results = ranks
    alone = one_step(head, encoder, folder, processes=1)
    for result in results:
        torch.testing.assert_close(result[head]["gradients"], alone["gradients"])
        assert result[head]["scores"] == alone["scores"]
        assert result[head]["scores"]["validation"]["support"] == result[head]["gold"] == 5


def test_only_the_first_rank_prepares_and_writes(ranks):
    first, second = ranks[2]
    assert first["prepared"] > second["prepared"] == 0
    assert any(path.endswith("README.md") for path in first["written"])
    # Its own random state, in a checkpoint, is all that the other rank has to save.
    assert [path for path in second["written"] if not path.endswith("rng_state_1.pth")] == []


def training_command(encoder, folder):
    data = str(write_jsonl(folder / "data.jsonl", tiny.sentences("crf")))
    config = {"encoder": encoder, "train": data, "validation": data, "learning_rate": 5e-3, "save_steps": 3}
    config |= {"num_train_epochs": 12, "per_device_train_batch_size": 2, "early_stopping_patience": 0}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return ROOT / "scripts/train.py", folder / "config.yaml", "--output_dir"


def wait_for_a_later_save(process, output_dir):
    """Returns while a checkpoint is being written, once another is whole."""
    while not (any(output_dir.glob("checkpoint-*")) and (output_dir / ".saving-checkpoint").exists()):
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


@pytest.mark.parametrize(("processes", "how"), [(1, "interrupt"), (2, "kill")])
def test_running_the_same_command_again_resumes(encoder, tmp_path, cli, processes, how):
    command = training_command(encoder, tmp_path)
    if processes == 1:
        assert cli("train", *command[1:], tmp_path / "whole")[0] == 0
    else:
        finish(launch(processes, *command, tmp_path / "whole"))
    process = launch(processes, *command, tmp_path / "cut")
    wait_for_a_later_save(process, tmp_path / "cut")
    if how == "kill":
        kill(process)
    else:
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
        assert process.returncode == 130
        assert "Run the same command again" in errors
        assert "Traceback" not in errors

    output, errors = finish(launch(processes, *command, tmp_path / "cut"))
    assert errors.count("Resuming from") == output.count("Scores on the validation split") == 1
    assert (tmp_path / "cut/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()


# A thread of the process group that lives on into the exit aborts it, now and then.
MAIN_LEAVING_NO_THREADS = """
import pathlib, sys
from hf_ner.cli.main import main

status = main()
threads = [name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")]
sys.exit(status or [name for name in threads if "gloo" in name] or 0)
"""


def test_predict_shards_and_keeps_the_order(trained, tmp_path, cli):
    (tmp_path / "texts.txt").write_text("".join(f"{'x ' * (line % 7)}Oslo {line}\n" for line in range(1001)))
    (tmp_path / "main.py").write_text(MAIN_LEAVING_NO_THREADS)
    sharded, _ = finish(launch(2, tmp_path / "main.py", "predict", trained(), tmp_path / "texts.txt"))
    alone = cli("predict", trained(), tmp_path / "texts.txt")[1]

    def found(output):
        return [(row["text"], tiny.triples(row["entities"])) for row in map(json.loads, output.splitlines())]

    assert len(found(alone)) == 1001
    assert found(sharded) == found(alone)


# What docs/scaling.md says of each: its kind, precision, machines, and processes on each machine.
LAUNCHERS = {
    "cpu": ("MULTI_GPU", "no", 1, 2),
    "ddp": ("MULTI_GPU", "bf16", 1, 2),
    "ddp_fp16": ("MULTI_GPU", "fp16", 1, 2),
    "fsdp": ("FSDP", "bf16", 1, 2),
    "multi_node": ("MULTI_GPU", "bf16", 2, 8),
    "one_gpu": ("NO", "bf16", 1, 1),
}


def test_the_launcher_configs_do_what_the_docs_say():
    configs = {path.stem: load_config_from_file(str(path)) for path in (ROOT / "configs/accelerate").glob("*.yaml")}
    assert {
        name: (c.distributed_type, c.mixed_precision, c.num_machines, c.num_processes / c.num_machines)
        for name, c in configs.items()
    } == LAUNCHERS
    # Loading lets any key through here, and the launcher would pass over a misspelt one.
    fsdp = configs["fsdp"].fsdp_config
    parsed = launch_command_parser().parse_args([*(f"--{key}={value}" for key, value in fsdp.items()), "train.py"])
    assert (parsed.fsdp_version, parsed.fsdp_state_dict_type) == ("2", "FULL_STATE_DICT")
