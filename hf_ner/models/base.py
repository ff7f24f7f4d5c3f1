"""What hf-ner adds to every model of `modeling`: building it on an encoder, loading it whole, and saving it."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.dynamic_module_utils import get_relative_import_files, get_relative_imports

from hf_ner.kernels.cpu_layers import fast_cpu_layers
from hf_ner.kernels.encoders import encode_fast
from hf_ner.kernels.gpu_encoder import without_cudnn_attention
from hf_ner.kernels.packed import is_recording_hook
from hf_ner.modeling import bilstm
from hf_ner.modeling.chain import CRF
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import NerModel
from hf_ner.modeling.nesting import Observed
from hf_ner.modeling.spans import OUTSIDE
from hf_ner.modeling.subwords import PREFIXED, TextEncoder
from hf_ner.models.configuration import CheckedConfig
from hf_ner.models.loading import (
    MODEL_TYPE_PREFIX,
    download_options,
    load_whole,
    longest_window,
    quietly,
    read_config,
)
from hf_ner.models.migration import migrate_config, migrate_weight_name
from hf_ner.models.starting import (
    changed_settings,
    copy_leading,
    load_starting_point,
    rename_bert_crf_weights,
    split_labels,
)
from hf_ner.models.vocabulary import sort_vocabulary
from hf_ner.shipping.cards import CARD_NAME
from hf_ner.shipping.hub import push_model
from hf_ner.shipping.saving import save_tokenizer, writing_model

DEFAULT_ENCODER = "FacebookAI/xlm-roberta-base"
DEFAULT_WINDOW_SIZE = 256

# The tags, and the learned score of going from one to the next: None where that is forbidden.
TransitionTable = tuple[list[str], list[list[float | None]]]

# Training reads these shares of its rows as if in lower case, and as raw text, so that the model copes with those too.
_CASE_DROPOUT, _BOUNDARY_DROPOUT = 0.1, 0.3
# With fewer subwords times the square of their width, no product is large enough to gain from `fast_cpu_layers`.
_SMALLEST_FAST_PASS = 1_000_000
_HEAD_ARGUMENTS = ("config", "id2label", "label2id", "num_labels", "ignore_mismatched_sizes", "adapter_kwargs")


class PretrainedNerModel(NerModel):
    """The base of the public models. A model carries its `tokenizer` and its `card`."""

    def __init__(self, config: CheckedConfig, encoder: Any = None) -> None:
        super().__init__(config, encoder)
        self.card: str | None = None
        self._built_types = len(config.labels)
        # The types that the head can find already, which further training must not let it forget.
        self.learned_labels = list(config.label_counts)
        # The trained model that this one took its types from, if not its head.
        self.earlier_model: str | None = None
        # `encode` calls the embedding table from outside, so FSDP must not shard it as a unit of its own.
        self._no_split_modules: set[str] = {name for name in self._no_split_modules if "Embeddings" not in name}
        self.register_load_state_dict_pre_hook(_migrate_state_dict)

    @classmethod
    def from_encoder_pretrained(
        cls, encoder: str | os.PathLike[str] = DEFAULT_ENCODER, *, labels: Iterable[str], seed: int = 42, **options: Any
    ) -> Self:
        """A model that is ready to train, on a pretrained encoder.

        ```python
        model = BertCrfForTokenClassification.from_encoder_pretrained("google-bert/bert-base-cased", labels=["PER"])
        ```

        Args:
            encoder: A folder or Hub name. It may also be a trained model, ours or a stock token classifier: `labels`
                are then added to its types, and those keep their weights.
            labels: Entity types, or tags, which keep their order in `id2label`.
            seed: Draws the new weights.
            options: The config's settings, and `from_pretrained`'s arguments for downloading and placing the encoder.
        """
        return cls._start(encoder, labels, options, seed, adds_types=True)

    @classmethod
    def from_bert_crf_state_dict(
        cls, state_dict: Mapping[str, Tensor], encoder: str | os.PathLike[str], *, tags: Iterable[str], **options: Any
    ) -> Self:
        """Converts a home-made model of an encoder, a linear layer and pytorch-crf, without training.

        Args:
            state_dict: Its weights. The parts may have any names.
            encoder: The folder or Hub name of the encoder that it was built on.
            tags: The linear layer's outputs, in order.
            options: As for `from_encoder_pretrained`.
        """
        tags = list(tags)
        scheme = "BIOES" if any(tag[:2] in ("E-", "L-") for tag in tags) else "BIO"
        options = {"tag_scheme": scheme, "case_embedding": False, "word_rule": "words", **options}
        options = {"pooling": "first", "mixed_layers": 1, **options}
        model = cls.from_encoder_pretrained(encoder, labels=split_labels(tags)[0], **options)
        model.load_state_dict(rename_bert_crf_weights(state_dict, tags, model))
        return model.eval()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """A saved model with its tokenizer and card. Anything less than the whole model is an error.

        Given `id2label`, it also takes a plain encoder and adds a new head, as the stock classes do.
        """
        name = pretrained_model_name_or_path
        saved = read_config(name, **download_options(kwargs))
        config = kwargs.get("config")
        id2label = kwargs.get("id2label") or getattr(config, "id2label", None) or {}
        is_same_head = saved["model_type"] == cls.config_class.model_type
        may_resize = is_same_head and kwargs.get("ignore_mismatched_sizes") and id2label
        if is_same_head and not (may_resize and len(id2label) != len(migrate_config(saved)["id2label"])):
            return load_whole(super().from_pretrained, name, saved, *args, **kwargs)
        labels = [id2label[index] for index in sorted(id2label, key=int)]
        is_unnamed = labels[:1] == ["LABEL_0"] and not cls.config_class.nested
        if not labels or (is_unnamed and (len(labels) % 2 == 0 or saved["model_type"].startswith(MODEL_TYPE_PREFIX))):
            raise _wrong_class(cls.__name__, name, saved)
        if not (is_unnamed or cls.config_class.nested or OUTSIDE in labels):
            raise NerError(f"id2label must list tags such as O, B-PER and I-PER. Name the tag for no entity {OUTSIDE}.")
        options = {key: kwargs[key] for key in kwargs.keys() - _HEAD_ARGUMENTS if not key.startswith("_")}
        if is_same_head:
            config = None  # The saved settings carry over.
        if isinstance(config, cls.config_class):  # such as that of a PEFT adapter's model
            start = load_starting_point(name, cls.config_class, labels, options, adds_types=False)
            config.encoder_config = start.encoder.config
            model = cls(config, start.encoder).to(start.encoder.device)
            model.tokenizer = start.tokenizer
        else:
            options = ({} if config is None else changed_settings(config, name, **download_options(kwargs))) | options
            # Tags that are yet to be named are taken for O, and a B and an I for each type.
            types = labels[: len(labels) // 2] if is_unnamed else labels
            # Like a stock head, this one is drawn from the global generator, which `set_seed` governs.
            model = cls._start(name, types, options, int(torch.randint(2**31, ())), adds_types=False)
            if is_unnamed:
                model.config.id2label = dict(enumerate(labels))
                model.config.label2id = {label: index for index, label in enumerate(labels)}
        return model.eval()

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> None:
        """Writes the weights, config, tokenizer, code and card. The model appears whole or not at all."""
        hub_options = {name: kwargs.pop(name) for name in ("repo_id", "private", "token") if name in kwargs}
        self.config.window_size = self.text_encoder().window_size
        if not is_main_process:
            return
        if getattr(self, "_hf_peft_config_loaded", False):  # After `add_adapter`, transformers saves the adapter alone.
            return super().save_pretrained(save_directory, push_to_hub=push_to_hub, **hub_options, **kwargs)
        with writing_model(save_directory) as staging, quietly():
            self._save_code(staging)
            # Some encoders' weights would otherwise go back to older names, which checkpoints are not loaded by.
            PreTrainedModel.save_pretrained(self, staging, **{"save_original_format": False} | kwargs)
            save_tokenizer(self.tokenizer, staging)
            if self.card is not None:
                (staging / CARD_NAME).write_text(self.card, encoding="utf-8", newline="\n")
        if push_to_hub:
            self.push_to_hub(**{"repo_id": Path(save_directory).name, **hub_options})

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Uploads what `save_pretrained` writes, in one commit. A new repo is private unless `private=False`."""
        return push_model(self, repo_id, **options)

    @property
    def lists_words(self) -> bool:
        """Whether the saved files hold hashes of the training words."""
        return self.config.is_bilstm

    def hashed(self) -> Self:
        """What is pushed: it tags alike. A BiLSTM of an earlier release has its hashes put in order first."""
        if not self.lists_words:
            return self
        sort_vocabulary(model := deepcopy(self))
        return model

    def encode(
        self, input_ids: Any, attention_mask: Any, word_positions: Any, case_ids: Any, boundary_ids: Any, **inputs: Any
    ) -> tuple[Tensor, Any]:
        """Hides some of the input in training, and runs faster on a CPU."""
        config = self.config
        if self.training and config.word_dropout and input_ids is not None and self.tokenizer.mask_token_id is not None:
            is_masked = torch.rand_like(input_ids, dtype=torch.float) < config.word_dropout
            input_ids = input_ids.masked_fill(is_masked, self.tokenizer.mask_token_id)
        if self.training and config.case_embedding and config.dropout:
            case_ids = _drop_rows(case_ids, _CASE_DROPOUT)
        if self.training and config.boundary_embedding and boundary_ids is not None:  # Any text shows `@name`.
            boundary_ids = boundary_ids.where(boundary_ids == PREFIXED, _drop_rows(boundary_ids, _BOUNDARY_DROPOUT))
        gains = "encoder" not in inputs and self._gains_from_fast_layers(attention_mask)  # A stand-in has its own.
        with fast_cpu_layers() if gains else nullcontext():
            return super().encode(input_ids, attention_mask, word_positions, case_ids, boundary_ids, **inputs)

    @without_cudnn_attention()
    def encode_batches(self, batches: Iterable[Mapping[str, Tensor]], allows_bf16: bool) -> list[Tensor]:
        arguments = (self.encode, self.config.pooling, self.classifier.layer_mix, batches, allows_bf16)
        fast = None if self.config.is_bilstm else encode_fast(self.encoder, *arguments)
        return fast or super().encode_batches(batches, allows_bf16)

    def text_encoder(self, window_size: int | None = None) -> TextEncoder:
        """What turns text into this model's inputs."""
        self._check_id2label()
        if self.tokenizer is None:
            raise NerError("This model has no tokenizer. Set model.tokenizer, or use from_encoder_pretrained.")
        longest = longest_window(self.encoder, self.tokenizer)
        if (size := window_size or self.config.window_size or min(DEFAULT_WINDOW_SIZE, longest)) > longest:
            raise NerError(f"window_size is {size}, but this encoder reads at most {longest} subwords at a time.")
        return super().text_encoder(size)

    @torch.compiler.disable
    def find_words(self, input_ids: Any, *args: Any) -> Tensor:
        if self.config.is_bilstm:
            raise NerError("A BiLSTM reads spellings, not a tokenizer's output. Use model.predict and NerTrainer.")
        self._check_id2label()
        if self.training and self.config.prefix_space is None and input_ids is not None and self.tokenizer is not None:
            # The caller's tokenizer may not be ours, and byte-level BPE spells a word differently after a space.
            tokens = self.tokenizer.convert_ids_to_tokens(input_ids.unique().tolist())
            self.config.prefix_space = any(token.startswith("Ġ") for token in tokens if token)
        return super().find_words(input_ids, *args)

    def observe(self, observed: Observed) -> None:
        """Takes in new training data, on top of any earlier, and rebuilds the head if that calls for another."""
        self.config.training_data = asdict(self.config.observed | observed)
        with seeded(0):
            grown = self.head_class(self.config).apply(self._init_weights)
            grown.init_weights()
        head = getattr(self.classifier, "original_module", self.classifier)  # PEFT wraps it.
        if grown.state_dict().keys() != head.state_dict().keys():
            if head is not self.classifier:
                raise NerError("The head must grow to fit the data, but PEFT has wrapped it. Pass peft_config instead.")
            _hand_on_weights(head, grown)
            self.classifier = grown.to(self.device).train(self.training)

    @property
    def num_labels(self) -> int:
        return self.config.num_labels

    def transition_table(self) -> TransitionTable | None:
        return transition_table(self.classifier)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.encoder.get_input_embeddings()

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        return self.encoder.resize_token_embeddings(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """transformers' hooks for hidden states do not pickle. It puts them back when it next needs them."""
        for module in self.modules():
            vars(module).pop("_output_capturing_hooks_installed", None)
            for key in [key for key, hook in module._forward_hooks.items() if is_recording_hook(hook)]:
                del module._forward_hooks[key]
        return super().__getstate__()

    @classmethod
    def _start(cls, name: Any, labels: Iterable[str], options: Mapping[str, Any], seed: int, adds_types: bool) -> Self:
        start = load_starting_point(name, cls.config_class, labels, options, adds_types)
        with seeded(seed):
            model = cls(start.config, start.encoder)
        copy_leading(start.weights, model.classifier.to(model.encoder.device))
        model.tokenizer, model.learned_labels = start.tokenizer, start.learned_labels
        model.earlier_model = str(name) if adds_types and start.has_lost_head else None
        return model.train()

    def _check_id2label(self) -> None:
        """It may be set after the model is built, as the stock scripts do."""
        config = self.config
        marks_ends = not config.nested and any(role in "ES" for role, _ in config.tags)
        if len(config.labels) != self._built_types or (marks_ends and config.tag_scheme == "BIO"):
            names = ", ".join(list(config.id2label.values())[:3])
            raise NerError(f"The head was not built for id2label ({names}...). Pass id2label to from_pretrained.")

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        """A wrapper such as PEFT's casts its children through this, and not through their `to`."""
        head, self.classifier = self.classifier, None
        try:
            super()._apply(fn, *args, **kwargs)
        finally:
            self.classifier = head
        head._apply(lambda old: new if (new := fn(old)).dtype in (old.dtype, torch.float32) else old.to(new.device))
        return self

    def _gains_from_fast_layers(self, mask: Tensor) -> bool:
        if not mask.is_cpu or torch.compiler.is_compiling():
            return False
        if self.training:
            # What transformers' own property reads, whose name depends on its version.
            return not any(getattr(module, "gradient_checkpointing", False) for module in self.encoder.modules())
        return mask.numel() * self.config.encoder_config.hidden_size**2 >= _SMALLEST_FAST_PASS

    def _save_code(self, folder: Path) -> None:
        """Copies the head's module of `modeling`, and those that it needs."""
        plain: Any = next(cls for cls in type(self).__mro__ if "head_class" in vars(cls))
        entry = Path(sys.modules[plain.__module__].__file__ or "")
        roots = [entry, *([Path(bilstm.__file__)] if self.config.is_bilstm else [])]
        files = {Path(file) for root in roots for file in (root, *get_relative_import_files(root))}
        for file in files:
            shutil.copyfile(file, folder / file.name)
        # From a folder, transformers before 5.12 copies only the files that this one imports itself.
        unnamed = sorted({file.stem for file in files} - {entry.stem, *get_relative_imports(entry)})
        with (folder / entry.name).open("a", encoding="utf-8", newline="\n") as code:
            code.writelines(
                f"from .{name} import __name__ as _  # so that transformers copies it\n" for name in unnamed
            )
        classes = {"AutoConfig": plain.config_class, "AutoModelForTokenClassification": plain}
        self.config.auto_map = {auto: f"{entry.stem}.{cls.__name__}" for auto, cls in classes.items()}


def transition_table(head: Any) -> TransitionTable | None:
    """That of the head's CRF, or of its outermost one."""
    crf = getattr(head.layers[0] if hasattr(head, "layers") else head, "crf", None)
    if not isinstance(crf, CRF):
        return None
    rows = crf.chain().transitions.tolist()
    return head.tags.names, [[None if score == -torch.inf else score for score in row] for row in rows]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """New weights are drawn before any trainer sets its seed, and must not differ from run to run."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _hand_on_weights(head: nn.Module, grown: nn.Module) -> None:
    """`grown` gets the very weights that it has in common with `head`, which may be frozen or in an optimizer."""
    copy_leading(head.state_dict(), grown)
    old = dict(head.named_parameters())
    grown.requires_grad_(any(weight.requires_grad for weight in old.values()))
    for name, weight in list(grown.named_parameters()):
        if name in old and old[name].shape == weight.shape:
            owner, _, attribute = name.rpartition(".")
            setattr(grown.get_submodule(owner), attribute, old[name])


def _drop_rows(ids: Tensor | None, share: float) -> Tensor | None:
    return None if ids is None else ids * (torch.rand(len(ids), 1, device=ids.device) >= share)


def _migrate_state_dict(model: nn.Module, state_dict: dict[str, Tensor], prefix: str, *unused: Any) -> None:
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[prefix + migrate_weight_name(key.removeprefix(prefix))] = state_dict.pop(key)


def _wrong_class(wanted: str, name: Any, saved: Mapping[str, Any]) -> NerError:
    call = f"name its tags in id2label, or call {wanted}.from_encoder_pretrained({str(name)!r}, labels=[...])"
    if saved["model_type"].startswith(MODEL_TYPE_PREFIX):
        kind = saved.get("architectures", [saved["model_type"]])[0]
        return NerError(f"{name} is a {kind}. Load it with that class. To train a new head on it, {call}.")
    return NerError(f"{name} is a {saved['model_type']} model, not one saved by hf-ner. To train on it, {call}.")
