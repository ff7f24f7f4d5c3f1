"""A tiny encoder and a few sentences that it can learn by heart."""

import re
import string

import torch
from datasets import Dataset
from transformers import BertConfig, BertModel, BertTokenizer, TrainerCallback

from hf_ner import NerTrainer, NerTrainingArguments, bilstm_model, entity_labels
from hf_ner.modeling.spans import Document
from hf_ner.models.classes import MODELS

HEADS = list(MODELS)
NESTED_HEADS = [name for name, model in MODELS.items() if model.config_class.nested]
FLAT_HEADS = [name for name in HEADS if name not in NESTED_HEADS]
WINDOW_SIZE = 32
# The arguments under which a model trains on the sentences just as they are.
BY_HEART = {"few_labels": False, "vary_case": 0, "add_signs": 0}

_WORDS = "we met in oslo and lima ada lovelace left acme for new york nothing here x it rained from to post"
_FLAT = [
    "We met in [Oslo|LOC]",
    "[Oslo|LOC] and [Lima|LOC]",
    "[Ada Lovelace|PER] left [Acme|ORG] for [New York|LOC].",
    "We met in [Zqk|LOC] and left.",
    "It rained from [1990|DATE]-[1995|DATE].",
    "Nothing here.",
    "in \u200b [Oslo|LOC]",
    "我住在[北京市|LOC]。",
    "我在[Acme|ORG][上海|LOC]分部",
]
_NESTED = ["他在[[北京|LOC]大学|ORG]读书。", "[[南京|LOC]大学|ORG]", "We left [[Lima|LOC] Post|ORG] for [Ada|PER]."]


DISCONTINUOUS = [
    "We met in [Ada|PER1] x and [Lovelace|PER1]",
    "[[New|LOC1] York|LOC] and [Lima|LOC1] rained",
    "[It|ORG1] x [left|ORG1] to [Post|ORG1] here",
]


def example(marked):
    """`[Oslo|LOC]` marks an entity, and marks can nest. Those whose types end in one digit are fragments of one."""
    text, starts, entities = "", [], []
    for part in re.split(r"(\[|\|[^\]]+\])", marked):
        if part == "[":
            starts.append(len(text))
        elif part.startswith("|"):
            entities.append({"start": starts.pop(), "end": len(text), "label": part[1:-1]})
        else:
            text += part
    for name in {entity["label"] for entity in entities if entity["label"][-1].isdigit()}:
        fragments = [[entity["start"], entity["end"]] for entity in entities if entity["label"] == name]
        entities = [entity for entity in entities if entity["label"] != name]
        entities.append({"start": fragments[0][0], "end": fragments[-1][1], "label": name[:-1], "fragments": fragments})
    return {"text": text, "entities": sorted(entities, key=lambda e: (e["start"], -e["end"], e["label"]))}


def dataset(*marked):
    return Dataset.from_list([example(sentence) for sentence in marked])


def sentences(head):
    return _FLAT + _NESTED * (head in NESTED_HEADS) + DISCONTINUOUS * (head == "fragments")


def long_texts(head):
    """Entities at many places in a window, so that the model learns them wherever they stand."""
    marks = ["[Oslo|LOC]", "[[北京|LOC]大学|ORG]" if head in NESTED_HEADS else "[北京市|LOC]"]
    return [" ".join("x " * (gap + shift) + mark for gap in (3, 6, 4) for mark in marks) for shift in range(8)]


def triples(entities):
    """And after the type, any fragments."""
    return [
        (e["start"], e["end"], e.get("entity_group") or e["label"], *map(tuple, e.get("fragments") or ()))
        for e in entities
    ]


def inputs(encoder, *texts):
    """The arguments of `model.encode` for some texts, from its `text_encoder()`."""
    windows = [window for text in texts for window in encoder.cut(encoded(encoder, text))]
    return {name: torch.from_numpy(array) for name, array in encoder.stack(windows).items()}


def encoded(encoder, text):
    return encoder.encode(Document(text), encoder.split(Document(text)))


def save_encoder(folder, **settings):
    characters = sorted({c for c in "".join(_FLAT + _NESTED) if ord(c) > 0x3000})
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS.split(), "1990", "1995", *characters]
    tokens += [*letters, *(f"##{letter}" for letter in letters), *string.punctuation]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    settings = {"max_position_embeddings": WINDOW_SIZE} | settings
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(vocabulary), **sizes | settings)
    BertModel(config).save_pretrained(folder)
    return str(folder)


def save_gliner(folder, safetensors=False, **settings):
    """An untrained GLiNER, which only heavy tests can make."""
    from gliner import GLiNER

    encoder = save_encoder(folder / "encoder", max_position_embeddings=64)
    config = {"model_name": encoder, "hidden_size": 16, "max_width": 4, "max_len": 24, "max_types": 8} | settings
    GLiNER.from_config(config).save_pretrained(folder / "model", safe_serialization=safetensors)
    return str(folder / "model")


def trainer(head, encoder, output_dir, data=None, validation=None, options=None, **arguments):
    data = dataset(*sentences(head)) if data is None else data
    small = {"head_size": 32} if "head_size" in MODELS[head].config_class.options() else {}
    model = MODELS[head].from_encoder_pretrained(encoder, labels=entity_labels(data), **small | (options or {}))
    defaults = {"learning_rate": 2e-3, "head_lr_multiplier": 5, "transition_lr_multiplier": 10, "disable_tqdm": True}
    args = NerTrainingArguments(str(output_dir), **defaults | BY_HEART | arguments)
    return NerTrainer(model, args, train_dataset=data, eval_dataset=validation)


class Gradients(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.values = {name: weight.grad.clone() for name, weight in model.named_parameters()}


def overfit(head, encoder, output_dir):
    data = dataset(*sentences(head) * 4, *long_texts(head))
    steps = 320 if head == "fragments" else 200  # It has more sentences, and more to decide in each.
    run = trainer(head, encoder, output_dir, data, max_steps=steps, per_device_train_batch_size=8, save_strategy="no")
    run.train()
    return run


def overfit_bilstm(head, output_dir):
    data = dataset(*sentences(head) * 4, "[Oslo|LOC] and [Lima|LOC] " * 3)
    small = {"head_size": 32} if "head_size" in MODELS[head].config_class.options() else {}
    model = bilstm_model(data, MODELS[head], embedding_size=16, hidden_size=32, dropout=0.0, **small)
    args = NerTrainingArguments(
        str(output_dir), learning_rate=2e-2, max_steps=120, save_strategy="no", disable_tqdm=True
    )
    run = NerTrainer(model, args, train_dataset=data)
    run.train()
    return run
