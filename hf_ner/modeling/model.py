"""Every neural model: its config, and an encoder, a pooling of subwords into words, and a head."""

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass
from operator import attrgetter
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag, layer_norm, pad
from transformers import AutoConfig, AutoModel, AutoTokenizer, PretrainedConfig, PreTrainedModel, __version__
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from .chain import CRF, IGNORE
from .decoding import Decoder, Network
from .errors import NerError, option
from .pipeline import NerPipeline, NeuralTagger
from .spans import Schema
from .subwords import CHARACTER_IDS, PLACES, TextEncoder, token_kinds

FORMAT_VERSION = 3
# By model type, the encoders that transformers does not have. Each adds itself.
OWN_ENCODERS: dict[str, Any] = {}
DOWNLOAD_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")
_CHARACTER_GAIN = 10  # Each character's vector gets few steps, and must match the encoder's output in size.

if hasattr(os, "register_at_fork"):  # A forked child would wait for ever for its parent's threads.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class NerConfig(PretrainedConfig):
    """The encoder, and how text becomes word vectors. `id2label` names the outputs; `labels=` builds it from types."""

    sub_configs: ClassVar = {"encoder_config": AutoConfig}
    has_no_defaults_at_init: ClassVar = True
    nested: ClassVar[bool] = False  # whether the head can learn entities that overlap
    discontinuous: ClassVar[bool] = False  # and entities that have gaps
    head_defaults: ClassVar[dict[str, Any]] = {"pooling": "first", "word_dropout": 0.0}

    encoder_config: Any = None
    format_version: int = FORMAT_VERSION
    base_model: str | None = None
    training_data: dict[str, Any] | None = None  # counts of what the training data showed
    calibration: list[float] | None = None  # the slope and intercept of a line on the scores' log-odds
    normalize_text: bool = True  # skip invisible characters, and read each word as `normalize` spells it
    prefix_space: bool | None = None  # with no `word_rule`: whether words came after a space in training
    reads_runs: bool = False  # whether `1,000` is tokenized as one run, and `@name` has a boundary id of its own
    real_spacing: bool = False  # whether `boundary_ids` show a text's spaces, in place of its given words

    pooling: Literal["first", "mean", "last"] | None = option(None, "Which subwords make a word's vector.")
    mixed_layers: int = option(1, "Mix so many of the last layers: 3 for tags, else 1.", within=(1, 1000))
    case_embedding: bool | None = option(None, "Tell the encoder letter case. By default, if its tokenizer loses it.")
    boundary_embedding: bool | None = option(None, "Tell it which words touch. By default, as the data needs.")
    character_embedding: bool | None = option(None, "Let characters share a subword. By default, as the data needs.")
    document_context: bool | None = option(None, "Read each text with its neighbours of the same document_id.")
    dropout: float = option(0.1, "Dropout on word vectors.", within=(0, 1))
    word_dropout: float | None = option(None, "The share of subwords to mask: 0, or 0.1 for span.", within=(0, 0.5))
    word_rule: Literal["words", "shapes", "characters"] | None = option(None, "By default, as the data needs.")
    window_size: int | None = option(None, "Subwords per encoder pass. By default, 128 or 256.", within=(8, 1e6))

    if not hasattr(PretrainedConfig, "__post_init__"):  # In older transformers, a config is not a dataclass.

        def __init__(self, **kwargs: Any) -> None:
            defaults = {
                name: value.default for name, value in inspect.getmembers(type(self)) if isinstance(value, Field)
            }
            super().__init__(**defaults | kwargs)
            self.__post_init__()
            if __version__.startswith("4.") and hasattr(self.encoder_config, "rope_parameters"):  # It ignores those.
                raise NerError("This model's encoder has rotary positions, so it needs transformers 5.0 or later.")

    def __post_init__(self, labels: Any = (), **kwargs: Any) -> None:
        if isinstance(self.encoder_config, dict):
            own = OWN_ENCODERS.get(self.encoder_config["model_type"])
            self.encoder_config = (own.config_class if own else AutoConfig.for_model)(**self.encoder_config)
        for name, value in self.head_defaults.items():
            setattr(self, name, value if getattr(self, name) is None else getattr(self, name))
        names = self.id2label or dict(enumerate(self.output_names(list(labels))))
        self.id2label: dict[int, str] = dict(sorted((int(index), name) for index, name in names.items()))
        self.label2id = {name: index for index, name in self.id2label.items()}
        if hasattr(super(), "__post_init__"):
            super().__post_init__(**kwargs)

    def output_names(self, labels: list[str]) -> list[str]:
        return labels

    @property
    def labels(self) -> list[str]:
        """The entity types."""
        return list(self.id2label.values())

    @property
    def schema(self) -> Schema:
        labels, seen = self.labels, self.training_data or {}
        multiline = [label for index, label in enumerate(labels) if index in seen.get("multiline", ())]
        return Schema(labels, splits_words=seen.get("cuts_given_words", False), multiline=multiline)


@dataclass
class NerOutput(TokenClassifierOutput):
    spans: Tensor | None = None  # from a nested head outside training: its entities, laid out like span labels


class Targets(NamedTuple):
    spans: Tensor  # (count, 4) of text, start, end and type
    progress: float = 1.0
    missing: Tensor | None = None  # (texts, words, types)


class Head(nn.Module):
    """All the weights that are not the encoder's, so that PEFT trains and saves them as one.

    `forward` sees one word at a time, so windows can be batched freely. The other methods see whole texts, as
    `features` (texts, words, size) and a `mask` (texts, words). Weights must grow at their end when types are added.
    """

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config, self.hidden_size = config, config.encoder_config.hidden_size
        size = getattr(config.encoder_config, "embedding_size", None) or self.hidden_size
        self.case_vectors = nn.Parameter(torch.zeros(4, size)) if config.case_embedding else None
        boundaries, characters = (3 + config.reads_runs, size), (PLACES + CHARACTER_IDS, self.hidden_size)
        self.boundary_vectors = nn.Parameter(torch.zeros(boundaries)) if config.boundary_embedding else None
        self.character_vectors = nn.Parameter(torch.zeros(characters)) if config.character_embedding else None
        self.layer_mix = nn.Parameter(torch.zeros(config.mixed_layers)) if config.mixed_layers > 1 else None

    def init_weights(self) -> None:
        """Sets the weights that the usual initialisation does not suit."""

    def spell(self, words: Tensor, word_positions: Tensor) -> Tensor:
        """Tells apart the `words` (words, hidden) that share a subword, by their place in it and their character."""
        if self.character_vectors is None:
            return words
        ids = pad(word_positions, (0, 1))[:, 3].to(words.device)  # A tokenizer's own output has no such column.
        own = embedding(torch.stack([ids % PLACES, PLACES + ids // PLACES]), self.character_vectors).sum(0)
        return words + own * (ids[:, None] > 0) * _CHARACTER_GAIN

    def read_labels(self, labels: Tensor, word_positions: Tensor) -> Tensor:
        """The entities in `labels`, as `Targets.spans`."""
        texts, places = (labels[..., 0] != IGNORE).nonzero(as_tuple=True)
        return torch.cat([texts[:, None], labels[texts, places]], dim=1)

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        """Summed over the batch. It must involve every weight, also in a batch with no entity."""
        raise NotImplementedError

    def outputs(self, features: Tensor, mask: Tensor, word_positions: Tensor, shape: torch.Size) -> dict[str, Tensor]:
        """`logits`, and any other fields of `NerOutput`."""
        raise NotImplementedError

    def decoder(self) -> Decoder:
        """What turns features into spans, with the present weights and settings."""
        raise NotImplementedError

    def steps(self) -> dict[str, tuple[Tensor, ...]]:
        """The methods that the decoder calls, by name, with example arguments. Only their first axes vary in size."""
        return {}

    def network(self) -> Network:
        """Runs `steps` on the device of their first argument."""

        def run(step: str, *inputs: Any) -> list[Any]:
            device = torch.as_tensor(inputs[0]).device
            with torch.inference_mode():
                outputs = attrgetter(step)(self)(*(torch.as_tensor(part, device=device) for part in inputs))
            return [part.numpy(force=True) for part in (outputs if isinstance(outputs, tuple) else [outputs])]

        return run


class NerModel(PreTrainedModel):
    """A subclass names its `config_class` and `head_class`."""

    head_class: ClassVar[type[Head]]
    base_model_prefix = "encoder"
    supports_gradient_checkpointing = accepts_loss_kwargs = _supports_sdpa = _supports_flash_attn = True
    _keep_in_fp32_modules_strict: ClassVar = ["classifier"]

    def __init__(self, config: NerConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        build = OWN_ENCODERS.get(config.encoder_config.model_type, AutoModel.from_config)
        self.encoder = encoder or build(config.encoder_config)
        # A sentence pooler would get no gradient, and so stall distributed training.
        if "add_pooling_layer" in inspect.signature(type(self.encoder).__init__).parameters:
            self.encoder.pooler = None
        elif isinstance(getattr(self.encoder, "pooler", None), nn.Module):
            self.encoder.pooler.requires_grad_(False)
        self.dropout = nn.Dropout(config.dropout, inplace=True)
        self.classifier: Any = self.head_class(config)
        self.tokenizer: Any = None
        self.post_init()
        self.classifier.init_weights()

    @can_return_tuple
    def forward(
        self,
        input_ids: Any = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Any = None,
        labels: Tensor | None = None,
        word_ids: Tensor | None = None,
        word_positions: Tensor | None = None,
        case_ids: Tensor | None = None,
        boundary_ids: Tensor | None = None,
        window_ids: Tensor | None = None,
        missing: Tensor | None = None,
        progress: float = 1.0,
        skip_logits: bool = False,
        num_items_in_batch: Tensor | int | None = None,
        **kwargs: Any,
    ) -> NerOutput:
        """Takes what any token classifier does. The arguments after `labels` are optional too.

        Args:
            labels: Tags (rows, length), or spans (texts, count, 3) of start word, end word and type. -100 is skipped.
            word_ids: (rows, length): each subword's word from 0, or -1. By default, as the tags or the tokens show.
            word_positions: (texts, words, 3): each word's row and range of subwords, or -1. It replaces `word_ids`
                where a text is not one row, or words share a subword. `character_embedding` reads a fourth column.
            case_ids, boundary_ids: (rows, length): `letter_case`, and whether each word touches the one before it.
            window_ids: (rows, length): keeps the windows that share a row from attending to each other.
            missing: (texts, words, types): for partial labels, the log-probability that an entity was left unlabelled.
            progress, skip_logits, num_items_in_batch: From a trainer: how far it has come, from 0 to 1; whether it
                needs only the loss; and the words of its whole step.
        """
        shape = (inputs_embeds if input_ids is None else input_ids).shape[:2]
        attention_mask = torch.ones(shape, device=self.device) if attention_mask is None else attention_mask
        if word_positions is None:
            word_positions = self.find_words(input_ids, attention_mask.bool(), word_ids, labels)
        if window_ids is not None:
            apart = window_ids[:, None, :, None] != window_ids[:, None, None, :]  # (rows, 1, length, length)
            attention_mask = torch.zeros_like(apart, dtype=self.dtype).masked_fill(apart, -torch.inf)
        kwargs |= {"token_type_ids": token_type_ids, "position_ids": position_ids, "inputs_embeds": inputs_embeds}
        inputs = {name: True for name in ("output_hidden_states", "output_attentions") if getattr(self.config, name)}
        inputs |= {name: value for name, value in kwargs.items() if value is not None}
        mask, head = word_positions[..., 0] >= 0, self.classifier  # (texts, words)
        real = mask.nonzero(as_tuple=True)  # Found once, since each use of a mask as an index waits for a GPU.
        words, encoded = self.encode(input_ids, attention_mask, word_positions[real], case_ids, boundary_ids, **inputs)
        word_positions = word_positions[..., :3]
        features = words.new_zeros(*mask.shape, words.shape[-1]).index_put(real, words)
        output = {name: encoded.get(name) for name in ("hidden_states", "attentions") if inputs.get(f"output_{name}")}
        with torch.autocast(features.device.type, enabled=False):
            if labels is not None:
                loss = head.loss(features, mask, Targets(head.read_labels(labels, word_positions), progress, missing))
                count = len(words) if num_items_in_batch is None else num_items_in_batch
                output["loss"] = loss / torch.as_tensor(count).clamp(min=1)
            return NerOutput(**output, **{} if skip_logits else head.outputs(features, mask, word_positions, shape))

    def encode(
        self, input_ids: Any, attention_mask: Any, word_positions: Any, case_ids: Any, boundary_ids: Any, **inputs: Any
    ) -> tuple[Tensor, Any]:
        """The head's features (words, size) for `word_positions` (words, 3), and the encoder's own output."""
        config, head = self.config, self.classifier
        for ids, vectors, padding in (case_ids, head.case_vectors, None), (boundary_ids, head.boundary_vectors, 0):
            if vectors is not None:
                own = inputs["inputs_embeds"] if input_ids is None else self.get_input_embeddings()(input_ids)
                if ids is None:  # Row 0 stands in. Trained alone, it would drift from the rows that the pipeline uses.
                    ids, padding = own.new_zeros(own.shape[:2], dtype=torch.long), 0
                inputs["inputs_embeds"] = own + embedding(ids.to(vectors.device), vectors, padding).to(own)
                input_ids = None
        inputs |= {} if head.layer_mix is None else {"output_hidden_states": True}
        encoder = inputs.pop("encoder", self.encoder)
        output = encoder(input_ids=input_ids, attention_mask=attention_mask, return_dict=True, **inputs)
        with torch.autocast(attention_mask.device.type, enabled=False):
            # What stands in for the encoder may have pooled the words already.
            words = (
                output if isinstance(output, Tensor) else pool_words(self.mix(output), word_positions, config.pooling)
            )
            return head(self.dropout(head.spell(words, word_positions))), output

    def mix(self, output: Any) -> Tensor:
        """(rows, length, hidden): the encoder's last layer, or the learned mix of its last few."""
        if (mix := self.classifier.layer_mix) is None:
            return output.last_hidden_state.float()
        layers = torch.stack(output.hidden_states[-len(mix) :]).float()
        return (layer_norm(layers, layers.shape[-1:]) * mix.softmax(0)[:, None, None, None]).sum(0)

    def encode_batches(self, batches: Iterable[Mapping[str, Tensor]], allows_bf16: bool) -> list[Tensor]:
        """Each batch's features, for tagging. Where hf-ner is installed, it is faster than `encode`."""
        return [self.encode(**batch)[0] for batch in batches]

    @torch.compiler.disable
    def find_words(self, input_ids: Any, mask: Tensor, word_ids: Tensor | None, labels: Tensor | None) -> Tensor:
        """`word_positions` for a batch that has a text in each row."""
        tags = labels if labels is not None and labels.ndim == 2 else None
        if word_ids is None or tags is not None:
            kinds = torch.zeros(*mask.shape, 3, dtype=torch.bool)
            if input_ids is not None and self.tokenizer is not None:
                kinds = torch.from_numpy(token_kinds(self.tokenizer, self.encoder.config.vocab_size))[input_ids.cpu()]
            is_special, is_inner, is_open = kinds.to(mask.device).unbind(2)  # each (rows, length)
            goes_on = is_inner & pad(is_open[:, :-1], (1, 0))
            starts = mask & ~is_special & ~goes_on if tags is None else tags != IGNORE
            word_ids = (starts.cumsum(1) - 1).masked_fill(~starts & (is_special | ~mask), -1)
        latest = word_ids.cummax(1).values  # (rows, length)
        sizes = len(mask), max(int(latest.max()), 0) + 1
        rows, words = torch.meshgrid(*(torch.arange(size, device=mask.device) for size in sizes), indexing="ij")
        starts = torch.searchsorted(latest, words.contiguous())  # a word with no subword shares the next one's
        ends = starts + torch.zeros_like(words).scatter_add(1, word_ids.clamp(min=0), (word_ids >= 0) * 1).clamp(min=1)
        return torch.stack([rows, starts, ends], dim=2).masked_fill((words > latest[:, -1:])[..., None], -1)

    def _init_weights(self, module: nn.Module) -> None:
        """transformers calls this for the weights that a checkpoint lacks, and knows only the usual layers."""
        super()._init_weights(module)
        for weight in module.parameters(recurse=False) if isinstance(module, CRF | Head) else ():
            nn.init.zeros_(weight)

    def text_encoder(self, window_size: int | None = None) -> TextEncoder:
        encoder_class = getattr(self.encoder, "text_encoder_class", TextEncoder)
        return encoder_class(self.config, self.tokenizer, window_size or self.config.window_size)

    def tagger(self, half_precision: bool | None = None) -> NeuralTagger:
        return NeuralTagger(self, half_precision)

    def predict(self, inputs: Any, **options: Any) -> Any:
        """What `pipeline("ner")` returns for `inputs`. To tag many times over, keep a pipeline instead."""
        return NerPipeline(self.tagger())(inputs, **options)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """The head stays in fp32, as it does when a model is loaded in half precision."""
        exact = [(weight, weight.data) for weight in self.classifier.parameters()]
        super().to(*args, **kwargs)
        for weight, data in exact:
            if weight.dtype != data.dtype:  # Otherwise it stays where cuDNN has laid out a recurrent layer's weights.
                weight.data = data.to(weight.device)
        return self

    def half(self) -> Self:
        return self.to(torch.float16)

    def bfloat16(self) -> Self:
        return self.to(torch.bfloat16)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """The model comes with its tokenizer, and fetches no compiled kernels from the Hub unless asked to."""
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **{"use_kernels": False} | kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        download = {name: kwargs[name] for name in kwargs.keys() & DOWNLOAD_OPTIONS}
        config = model.config.encoder_config
        model.tokenizer = AutoTokenizer.from_pretrained(pretrained_model_name_or_path, config=config, **download)
        return loaded

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        super().save_pretrained(save_directory, *args, **kwargs)
        self.tokenizer.save_pretrained(save_directory)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> str:
        """Unlike transformers' default, a new repo is private."""
        return super().push_to_hub(repo_id, **{"private": True} | kwargs)


def pool_words(states: Tensor, word_positions: Tensor, pooling: str) -> Tensor:
    """Word vectors (words, hidden) from `states` (rows, length, hidden) and `word_positions` (words, 3)."""
    starts, ends = (word_positions[:, :1] * states.shape[1] + word_positions[:, 1:3]).to(states.device).unbind(1)
    if pooling == "mean":
        return range_means(states.flatten(0, 1), starts, ends)
    return states.flatten(0, 1).index_select(0, starts if pooling == "first" else ends - 1)


def range_means(vectors: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """The mean (count, size) of `vectors[start:end]` for each range."""
    sizes = ends - starts
    if torch.compiler.is_exporting():  # ONNX has no bags. In float64, running sums have digits to spare.
        sums = pad(vectors.double().cumsum(0), (0, 0, 1, 0))
        return ((sums[ends] - sums[starts]) / sizes[:, None]).to(vectors.dtype)
    offsets = sizes.cumsum(0) - sizes
    shifts = (starts - offsets).repeat_interleave(sizes)
    return embedding_bag(torch.arange(len(shifts), device=shifts.device) + shifts, vectors, offsets, mode="mean")
