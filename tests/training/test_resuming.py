import errno
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

import hf_ner
from hf_ner import NerError
from hf_ner.training import checkpoints
from hf_ner.training.callbacks import LossWatch
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
EPOCHS, STEPS_PER_EPOCH = 3, 3


class Killed(BaseException):
    pass


class At(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, model, **kwargs):
        if state.global_step == self.step:
            self.action(model)


def throw(error):
    def action(*args, **kwargs):
        raise error

    return action


def start(encoder, folder, data=None, **arguments):
    validation = tiny.dataset(*tiny.sentences("crf"))
    settings = {"num_train_epochs": EPOCHS, "per_device_train_batch_size": 3, "learning_rate": 1e-2} | arguments
    return tiny.trainer("crf", encoder, folder, data, validation, **settings)


def killed_at(step, encoder, folder, **arguments):
    run = start(encoder, folder, **arguments)
    run.add_callback(At(step, throw(Killed)))
    with pytest.raises(Killed):
        run.train()


def finish(encoder, folder, **arguments):
    """The weights that the run ends with, and how many steps that took."""
    run, steps = start(encoder, folder, **arguments), []
    run.model.register_forward_hook(lambda model, *_: (model.training and steps.append(1)) or None)
    run.train()
    return (folder / "model.safetensors").read_bytes(), len(steps)


@pytest.fixture(scope="module")
def uninterrupted(encoder, tmp_path_factory):
    return finish(encoder, tmp_path_factory.mktemp("whole"))[0]


@pytest.mark.parametrize(
    ("step", "arguments", "steps_left"),
    [(1, {}, 9), (4, {}, 6), (5, {"save_steps": 2}, 5), (3, {"save_steps": 1}, 6), (8, {"save_steps": 2}, 1)],
)
def test_a_killed_run_ends_with_the_same_weights(encoder, tmp_path, uninterrupted, step, arguments, steps_left):
    killed_at(step, encoder, tmp_path, **arguments)
    assert not (tmp_path / "config.json").exists()
    assert finish(encoder, tmp_path, **arguments) == (uninterrupted, steps_left)
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == []


def test_a_kill_in_the_middle_of_a_save(encoder, tmp_path, uninterrupted, monkeypatch):
    run = start(encoder, tmp_path)
    run.add_callback(At(4, lambda _: monkeypatch.setattr(checkpoints, "write_manifest", throw(Killed))))
    with pytest.raises(Killed):
        run.train()
    monkeypatch.undo()
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-3"]
    assert finish(encoder, tmp_path) == (uninterrupted, 6)


@pytest.mark.parametrize("arguments", [{}, {"max_steps": 7}])
def test_a_kill_after_the_last_step(encoder, tmp_path, monkeypatch, arguments):
    expected, _ = finish(encoder, tmp_path / "whole", **arguments)
    run = start(encoder, tmp_path / "killed", **arguments)
    monkeypatch.setattr(run, "create_model_card", throw(Killed))
    with pytest.raises(Killed):
        run.train()
    assert finish(encoder, tmp_path / "killed", **arguments) == (expected, 0)


def test_a_damaged_checkpoint_is_passed_over_in_a_moved_folder(encoder, tmp_path, uninterrupted):
    killed_at(7, encoder, tmp_path / "first")
    folder = shutil.move(tmp_path / "first", tmp_path / "moved")
    (folder / "checkpoint-6" / "optimizer.pt").write_bytes(b"cut")
    assert finish(encoder, folder) == (uninterrupted, 6)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"data": tiny.dataset(*tiny.sentences("crf")[:-1])}, "other train data"),
        ({"data": tiny.dataset("[Oslo|CITY]")}, "labels"),
        ({"learning_rate": 1e-5}, "other learning_rate"),
    ],
)
def test_another_run_may_not_resume(encoder, tmp_path, change, reason):
    killed_at(4, encoder, tmp_path)
    with pytest.raises(NerError, match=reason):
        start(encoder, tmp_path, **change).train()
    assert (tmp_path / "checkpoint-3").exists()
    assert start(encoder, tmp_path, **change, overwrite_output_dir=True, max_steps=1).train().global_step == 1


def test_another_encoder_may_not_resume(encoder, trained, tmp_path):
    killed_at(4, encoder, tmp_path)
    with pytest.raises(NerError, match="other encoder"):
        start(trained(), tmp_path).train()


def test_training_again_after_an_interrupt(encoder, tmp_path, uninterrupted):
    run = start(encoder, tmp_path)
    run.add_callback(interrupt := At(4, throw(KeyboardInterrupt)))
    with pytest.raises(KeyboardInterrupt, match="Run the same command again"):
        run.train()
    run.remove_callback(interrupt)
    run.train()
    assert (tmp_path / "model.safetensors").read_bytes() == uninterrupted


def test_resuming_into_another_folder(encoder, tmp_path, uninterrupted):
    killed_at(7, encoder, tmp_path / "first")
    killed_at(4, encoder, tmp_path / "taken", seed=7)
    checkpoint = str(tmp_path / "first/checkpoint-6")
    with pytest.raises(NerError, match="other seed"):
        finish(encoder, tmp_path / "taken", resume_from_checkpoint=checkpoint)
    assert finish(encoder, tmp_path / "second", resume_from_checkpoint=checkpoint) == (uninterrupted, 3)


@pytest.mark.parametrize(
    "name",
    ["checkpoint-500/model.safetensors", "checkpoint-3/run.json", "model.py", "tokenizer.json", "config.json",
     "training_history.json"],
)  # fmt: skip
def test_the_users_own_files_stop_a_run_before_it_starts(encoder, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"run": "mine"}')
    run = start(encoder, tmp_path, overwrite_output_dir=True)
    with pytest.raises(NerError, match=name.split("/")[0] + ".* did not write"):
        run.train()
    assert (run.state.global_step, (tmp_path / name).read_text()) == (0, '{"run": "mine"}')


def test_other_files_in_the_folder_stay(encoder, tmp_path):
    names = ["model-00001-of-00002.safetensors", "checkpoint-notes/a.txt", ".saving-money/plan.txt", "adapter/b.txt"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    for _ in range(2):
        start(encoder, tmp_path, max_steps=4, overwrite_output_dir=True).train()
    assert [(tmp_path / name).read_text() for name in names] == ["mine"] * 4


def test_the_next_run_finishes_a_clean_up_that_was_killed(encoder, tmp_path, monkeypatch):
    run = start(encoder, tmp_path)
    real = shutil.rmtree

    def dying(path, **options):
        return (
            throw(Killed)()
            if "checkpoint-9" in str(path) and (tmp_path / "config.json").exists()
            else real(path, **options)
        )

    monkeypatch.setattr(shutil, "rmtree", dying)
    with pytest.raises(Killed):
        run.train()
    monkeypatch.undo()
    assert list(tmp_path.glob(".*/optimizer.pt"))
    with pytest.raises(NerError, match="already holds a model"):
        hf_ner.train(train="data.jsonl", output_dir=tmp_path)
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == []


def test_the_precision_that_ran_is_recorded(encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    killed_at(4, encoder, tmp_path / "launched")
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    with pytest.raises(NerError, match=r"other mixed_precision.* with --bf16"):
        finish(encoder, tmp_path / "launched", bf16=False)
    assert finish(encoder, tmp_path / "launched") == (finish(encoder, tmp_path / "whole", bf16=True)[0], 6)
    assert "| `mixed_precision` | bf16 |" in (tmp_path / "launched/README.md").read_text()
    finish(encoder, tmp_path / "cpu", fp16=True, max_steps=1)
    assert "| `mixed_precision` | no |" in (tmp_path / "cpu/README.md").read_text()


def test_bf16_is_the_default_where_it_is_native_and_a_run_resumes_as_it_began(tmp_path, monkeypatch):
    encoder = tiny.save_encoder(tmp_path / "wide", hidden_size=256, num_hidden_layers=1)

    def precisions(folder, is_native, **arguments):
        monkeypatch.setattr("hf_ner.training.arguments.has_native_bf16", lambda device: is_native)
        run, seen = start(encoder, tmp_path / folder, num_train_epochs=2, **arguments), {}
        for part in run.model.encoder.encoder.layer[0].intermediate, run.model.classifier:
            part.register_forward_hook(
                lambda part, _, output: seen.update({part: output.dtype} if part.training else {})
            )
        run.train()
        return list(seen.values())

    assert precisions("native", True, keep_checkpoints=True) == [torch.bfloat16, torch.float32]
    assert precisions("refused", True, bf16=False) == [torch.float32] * 2
    assert precisions("plain", False, keep_checkpoints=True) == [torch.float32] * 2
    for folder, is_native in ("native", False), ("plain", True):
        precisions("moved-" + folder, is_native, resume_from_checkpoint=str(tmp_path / folder / "checkpoint-3"))
        moved, whole = (tmp_path / name / "model.safetensors" for name in ("moved-" + folder, folder))
        assert moved.read_bytes() == whole.read_bytes()


def test_losses_that_were_not_read_are_checked_before_a_save(encoder, tmp_path, monkeypatch):
    """As on a GPU, where they are read in bulk."""
    monkeypatch.setattr(LossWatch, "add", lambda self, loss, state: self.unread.append((state.global_step + 1, loss)))
    run = start(encoder, tmp_path, eval_strategy="no")
    run.add_callback(At(4, lambda model: model.classifier.output.bias.data.fill_(torch.nan)))
    with pytest.raises(NerError, match="NaN or infinite at step 5"):
        run.train()
    assert [path.name for path in checkpoints.checkpoints_in(tmp_path)] == ["checkpoint-3"]


@pytest.mark.parametrize("bad_steps", [{4}, set(range(4, 99))], ids=["once", "for good"])
def test_the_gradient_scaler_gets_past_an_overflow(encoder, tmp_path, bad_steps):
    """Accelerate makes a scaler only for a GPU, so this gives it torch's scaler for the CPU."""
    run = start(encoder, tmp_path, fp16=True, max_steps=27, save_strategy="no", eval_strategy="no")
    run.accelerator.native_amp, run.accelerator.scaler = True, torch.amp.GradScaler("cpu", init_scale=4.0)
    run.model.encoder.encoder.layer[0].output.register_forward_hook(
        lambda module, _, states: states * torch.inf if module.training and run.state.global_step in bad_steps else None
    )
    if len(bad_steps) > 1:
        with pytest.raises(NerError, match="NaN or infinite at step 25"):
            run.train()
    else:
        assert run.train().global_step == 27
        assert run.accelerator.scaler.get_scale() == 2
        assert all(weight.isfinite().all() for weight in load_file(tmp_path / "model.safetensors").values())


def test_a_nan_loss_stops_and_keeps_the_best_checkpoint(encoder, tmp_path):
    run = start(encoder, tmp_path)
    run.add_callback(At(4, lambda model: model.classifier.output.bias.data.fill_(torch.nan)))
    with pytest.raises(NerError, match=r"NaN or infinite at step 5.*checkpoint-3"):
        run.train()
    assert hf_ner.load(tmp_path / "checkpoint-3").model.classifier.output.bias.isfinite().all()


def test_a_full_disk_stops_and_keeps_the_best_checkpoint(encoder, tmp_path, uninterrupted, monkeypatch):
    run = start(encoder, tmp_path)
    run.add_callback(At(4, lambda _: monkeypatch.setattr(torch, "save", throw(OSError(errno.ENOSPC, "No space")))))
    with pytest.raises(NerError, match="is the disk full"):
        run.train()
    monkeypatch.undo()
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-3"]
    assert finish(encoder, tmp_path) == (uninterrupted, 6)


def test_a_released_checkpoint_resumes_with_the_defaults_of_its_release(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "checkpoint-1", tmp_path / "run"))
    status, _, errors = cli("train", "run.yaml", "--layerwise_lr_decay", 1)
    assert (status, "with --layerwise_lr_decay 0.9." in errors) == (2, True)
    status, _, errors = cli("train", "run.yaml")
    assert (status, "Resuming from out/checkpoint-3" in errors) == (0, True)
    assert_ends_as_released(atol=2e-3)


@pytest.mark.parametrize(("fixture", "tolerance"), [("checkpoint-2", 1e-4), ("checkpoint-2-bilstm", 1e-2)])
def test_a_checkpoint_of_0_2_resumes_with_its_optimizer(cli, tmp_path, monkeypatch, fixture, tolerance):
    """A span model with every kind of weight; and a BiLSTM, whose `[UNK]` and `[PAD]` that version left untrained."""
    for name in ("checkpoint-1/encoder", fixture):
        shutil.copytree(FIXTURES / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / fixture)
    status, _, errors = cli("train", "run.yaml")
    assert (status, "Resuming from out/checkpoint-3" in errors) == (0, True), errors
    assert_ends_as_released(atol=tolerance)


def test_a_released_checkpoint_resumes_into_another_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "checkpoint-1", tmp_path / "run"))
    Path("out").rename("earlier")
    status, _, errors = cli("train", "run.yaml", "--resume_from_checkpoint", "earlier/checkpoint-3")
    assert status == 0, errors
    assert_ends_as_released(atol=2e-3)


def assert_ends_as_released(atol):
    model = hf_ner.load("out").model
    now = {name: weight.clone() for name, weight in model.state_dict().items()}
    model.load_state_dict(load_file("uninterrupted.safetensors"))
    # A key's bias has no true gradient, so Adam only magnifies rounding there.
    then = {name: weight for name, weight in model.state_dict().items() if not name.endswith("key.bias")}
    torch.testing.assert_close({name: now[name] for name in then}, then, atol=atol, rtol=0)
