"""The base of every neural model: an encoder, a pooling of subwords into words, and a head."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from .configuration import NerConfig, Observed
from .cpu_layers import speed_up_on_cpu
from .encoders import longest_window, new_encoder, packed_inputs, pool_words, prepare_encoder, text_encoding
from .errors import NerError
from .head import Head, Targets, TransitionTable
from .hub import push_model
from .loading import load_whole
from .marks import embed
from .pipeline import NerPipeline
from .saving import save_whole
from .starting import copy_leading, load_starting_point, rename_bert_crf_weights
from .subwords import BOUNDARIES, CASES, SubwordSplitter
from .windows import Windowing

DEFAULT_ENCODER = "FacebookAI/xlm-roberta-base"
DEFAULT_WINDOW_SIZE = 256


@dataclass
class NerOutput(ModelOutput):
    """There are no `logits`: taking their argmax is not how any of these models decodes."""

    loss: Tensor | None = None
    features: Tensor | None = None


class NerModel(PreTrainedModel):
    """A subclass names its `config_class` and `head_class`. The model carries its tokenizer and its card."""

    head_class: ClassVar[type[Head]]
    base_model_prefix = "encoder"
    accepts_loss_kwargs = True
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _supports_flash_attn = True
    _keep_in_fp32_modules_strict: ClassVar = ["head", "layer_mix"]

    def __init__(self, config: NerConfig, encoder: PreTrainedModel | None = None) -> None:
        encoder = encoder or new_encoder(config)
        # Left open, this would be settled for the wrapper and then forced on an encoder that may not support it.
        config._attn_implementation = config._attn_implementation or encoder.config._attn_implementation
        super().__init__(config)
        self.encoder = prepare_encoder(encoder)
        self.case_vectors = self._new_mark_vectors(len(CASES)) if config.case_embedding else None
        self.boundary_vectors = self._new_mark_vectors(len(BOUNDARIES)) if config.boundary_embedding else None
        self.layer_mix = self._new_layer_mix()
        self.dropout = nn.Dropout(config.dropout)
        self.head = self._new_head()
        self.tokenizer: Any = None
        self.card: str | None = None
        # The types that the head can find already, which training on partial labels must not let it forget.
        self.learned_labels = list(config.observed.label_counts)
        self.post_init()
        self.head.init_weights()
        # `embed` calls the embedding table from outside, so FSDP must not shard it as a unit of its own.
        self._no_split_modules: set[str] = {name for name in self._no_split_modules if "Embeddings" not in name}

    @classmethod
    def from_encoder_pretrained(
        cls, encoder: str | os.PathLike[str] = DEFAULT_ENCODER, *, labels: Iterable[str], seed: int = 42, **options: Any
    ) -> Self:
        """A model that is ready to train, on a pretrained encoder.

        `encoder` may also be a trained model, ours or a stock token classifier: `labels` are then added to its
        types, and those keep their weights. `labels` are entity types or tags. `options` are the config's settings
        and `from_pretrained`'s download arguments. `seed` draws the new weights.
        """
        start = load_starting_point(encoder, cls.config_class, labels, options)
        with seeded(seed):
            model = cls(start.config, start.encoder)
        copy_leading(start.weights, model)
        model.tokenizer, model.learned_labels = start.tokenizer, start.learned_labels
        return model.train()

    @classmethod
    def from_bert_crf_state_dict(
        cls, state_dict: Mapping[str, Tensor], encoder: str | os.PathLike[str], *, tags: Iterable[str], **options: Any
    ) -> Self:
        """The weights of a home-made `encoder` + linear layer + pytorch-crf model, whose outputs were `tags`."""
        tags = list(tags)
        scheme = "BIOES" if any(tag[:2] in ("E-", "L-") for tag in tags) else "BIO"
        model = cls.from_encoder_pretrained(encoder, labels=tags, tag_scheme=scheme, case_embedding=False, **options)
        model.load_state_dict(rename_bert_crf_weights(state_dict, tags, model))
        return model.eval()

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        """A saved model with its tokenizer and card. Anything less than the whole model is an error."""
        return load_whole(cls, super().from_pretrained, name, *args, **kwargs)

    def save_pretrained(self, directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> None:
        """Writes the weights, config, tokenizer, code and card. The model appears whole or not at all."""
        hub_options = {name: kwargs.pop(name) for name in ("repo_id", "private", "token") if name in kwargs}
        save_whole(self, super().save_pretrained, directory, **kwargs)
        if push_to_hub:
            self.push_to_hub(**{"repo_id": os.path.basename(directory), **hub_options})  # noqa: PTH119

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Uploads what `save_pretrained` writes, in one commit. A new repo is private unless `private=False`."""
        return push_model(self, repo_id, **options)

    def predict(self, inputs: Any, **options: Any) -> Any:
        """What `pipeline("ner")` returns for `inputs`. To tag many times over, keep a pipeline instead."""
        return NerPipeline(self, device=self.device)(inputs, **options)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        word_pieces: Tensor | None = None,
        position_ids: Tensor | None = None,
        word_mask: Tensor | None = None,
        spans: Tensor | None = None,
        missing: Tensor | None = None,
        progress: float = 1.0,
        num_items_in_batch: Tensor | int | None = None,
        **unused: Any,
    ) -> NerOutput:
        """The head's features (words, size), and given `word_mask` and `spans`, the loss per word."""
        if word_pieces is None or attention_mask is None:
            raise NerError(
                f"{type(self).__name__} reads words and decodes whole texts, so it cannot run on a tokenizer's output. "
                'Call model.predict(text), or pipeline("ner", model=NAME_OR_FOLDER, trust_remote_code=True). '
                "To train it, use hf_ner.NerTrainer."
            )
        features = self.word_features(input_ids, attention_mask, word_pieces, position_ids)
        if spans is None or word_mask is None:
            return NerOutput(features=features)
        padded = features.new_zeros(*word_mask.shape, features.shape[-1]).masked_scatter(word_mask[..., None], features)
        with torch.autocast(features.device.type, enabled=False):
            loss = self.head.loss(padded, word_mask, Targets(spans, progress, missing))
        words = len(features) if num_items_in_batch is None else num_items_in_batch
        return NerOutput(loss=loss / words, features=features)

    def word_features(
        self, input_ids: Tensor, attention_mask: Tensor, word_pieces: Tensor, position_ids: Tensor | None = None
    ) -> Tensor:
        """The head's features (words, size), in fp32, for inputs made by `Windowing.stack`."""
        inputs = {"attention_mask": attention_mask}
        if position_ids is not None:
            inputs = packed_inputs(self.encoder, attention_mask, position_ids)
        output = self.encoder(**embed(self, input_ids), output_hidden_states=self.layer_mix is not None, **inputs)
        states = output.last_hidden_state.float()  # (rows, length, hidden)
        if self.layer_mix is not None:
            layers = torch.stack(output.hidden_states[-len(self.layer_mix) :]).float()
            shares = self.layer_mix.float().softmax(0)[:, None, None, None]
            states = (nn.functional.layer_norm(layers, states.shape[-1:]) * shares).sum(0)
        with torch.autocast(states.device.type, enabled=False):
            return self.head(self.dropout(pool_words(states, word_pieces, self.config.pooling)))

    def text_encoding(self) -> tuple[SubwordSplitter, Windowing]:
        """How this model turns words into the encoder's inputs."""
        if self.tokenizer is None:
            raise NerError("This model has no tokenizer. Set model.tokenizer, or use from_encoder_pretrained.")
        longest = longest_window(self.encoder, self.tokenizer)
        size = self.config.window_size or min(DEFAULT_WINDOW_SIZE, longest)
        if size > longest:
            raise NerError(f"window_size is {size}, but this encoder reads at most {longest} subwords at a time.")
        return text_encoding(self.config, self.tokenizer, size)

    def observe(self, observed: Observed) -> None:
        """Fits the settings that were left open to the training data, and grows the head if they call for it."""
        self.config.observe(observed)
        if self.config.boundary_embedding and self.boundary_vectors is None:
            self.boundary_vectors = self._new_mark_vectors(len(BOUNDARIES))
        with seeded(0):
            grown = self._new_head().apply(self._init_weights)
            grown.init_weights()
        if grown.state_dict().keys() != self.head.state_dict().keys():
            copy_leading(self.head.state_dict(), grown)
            self.head = grown.to(self.device).train(self.training)

    def transition_table(self) -> TransitionTable | None:
        return self.head.transition_table()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.encoder.get_input_embeddings()

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> nn.Embedding:
        return self.encoder.resize_token_embeddings(*args, **kwargs)

    def _new_mark_vectors(self, count: int) -> nn.Parameter:
        table = self.get_input_embeddings().weight
        return nn.Parameter(table.new_zeros(count, table.shape[1]))

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        """`model.half()` and its kin leave the head in fp32, as loading in half precision does."""
        super()._apply(*args, **kwargs).head.float()
        return self

    def _new_head(self) -> Head:
        head = self.head_class(self.config, self.config.encoder_config.hidden_size)
        speed_up_on_cpu(head)
        return head

    def _new_layer_mix(self) -> nn.Parameter | None:
        mixed = self.config.mixed_layers
        if mixed > 1 and mixed > (layers := self.config.encoder_config.num_hidden_layers):
            raise NerError(f"mixed_layers is {mixed}, but the encoder has only {layers} layers.")
        return nn.Parameter(torch.zeros(mixed)) if mixed > 1 else None


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """New weights are drawn before any trainer sets its seed, and must not differ from run to run."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
