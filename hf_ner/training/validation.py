"""Scoring a model as its users will run it, and fitting its threshold and calibration to validation data."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object, send_to_device
from datasets import Dataset
from scipy.optimize import minimize
from scipy.special import logit
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DataCollator, EvalPrediction
from transformers.trainer_utils import PredictionOutput, denumpify_detensorize

from hf_ner.data.dataset import examples_of
from hf_ner.data.example import Entity, Example
from hf_ner.data.tagging import predictions, share_of
from hf_ner.evaluation.scores import Counts, Figures, Tally, tally
from hf_ner.modeling.chain import IGNORE
from hf_ner.modeling.head_crf import TagSet
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.modeling.spans import Span
from hf_ner.models.base import PretrainedNerModel
from hf_ner.training.arguments import ENTITY_METRICS, NerTrainingArguments
from hf_ner.training.batching import count_words
from hf_ner.training.preparation import PreparedData, Tokenized, word_entities
from hf_ner.training.rows import Rows

logger = logging.getLogger(__name__)

# The loss takes a pass of its own, so it is measured on this share of the rows, but on no fewer than so many.
_LOSS_SHARE, _FEWEST_LOSS_ROWS = 0.1, 64
# In validation entities per squared distance: a threshold of 0.8 must get about two more of them right than 0.5.
_COST_OF_STRAYING = 20
_LEAST_SLOPE = 0.05


@dataclass
class Results:
    """What a model gave on some data. Those of several processes or datasets add up."""

    tally: Tally = field(default_factory=Tally)
    loss: float = 0.0  # summed over `words`
    words: int = 0
    # A tensor for each text, where they were asked for.
    outputs: list[Tensor] = field(default_factory=list)
    labels: list[Tensor] = field(default_factory=list)

    def __add__(self, other: "Results") -> "Results":
        return Results(*map(add, vars(self).values(), vars(other).values()))

    def metrics(self) -> dict[str, float]:
        """On partial labels most wrong entities cannot be told, so `agreement` takes the place of precision and F1."""
        scores = self.tally.scores() | ({"agreement": self.tally.agreement} if self.tally.is_partial else {})
        loss = {"loss": self.loss / self.words} if self.words else {}
        return loss | {name: scores[name] for name in (*ENTITY_METRICS, "support") if name in scores}

    def arrays(self) -> list[np.ndarray]:
        return [_padded(self.outputs), _padded(self.labels)]


@dataclass
class Validator:
    """Scores `model`. Each process takes a share of the examples, and all get the totals."""

    model: PretrainedNerModel
    args: NerTrainingArguments
    data: PreparedData
    collator: DataCollator
    compute_metrics: Callable[[EvalPrediction], dict[str, Any]] | None
    preprocess_logits: Callable[[Tensor, Tensor | None], Tensor] | None

    def evaluate(self, datasets: Any, prefix: str) -> dict[str, float]:
        """The metrics of a dataset; or of each in a dict, and ours for all of them together."""
        named = {f"{prefix}_{name}": datasets[name] for name in datasets} if isinstance(datasets, Mapping) else {}
        metrics: dict[str, float] = {}
        total = Results()
        for name, dataset in (named or {prefix: datasets}).items():
            results = self._results(self.data.read(dataset), keep_outputs=self.compute_metrics is not None)
            metrics |= _prefixed(self._metrics(results), name)
            total += results
        return _prefixed(total.metrics(), prefix) | metrics

    def predict(self, dataset: Any, prefix: str) -> PredictionOutput:
        if isinstance(dataset := self.data.read(dataset, needs_labels=False), Tokenized):
            if not dataset.has_labels:
                return PredictionOutput(_padded(self._unlabelled_outputs(dataset)), None, {})
            results = self._results(dataset, keep_outputs=True)
            return PredictionOutput(*results.arrays(), _prefixed(self._metrics(results), prefix))
        pairs = gather_object(list(self._predictions(dataset)))
        gold = [list(example.entities) for example, _ in pairs]
        return PredictionOutput([found for _, found in pairs], gold, _prefixed(Results(tally(pairs)).metrics(), prefix))

    def tune_and_score(self) -> dict[str, Figures]:
        """For the final weights: fits the threshold and the calibration, and gives the scores by split."""
        scores = {}
        for name, split in self.data.splits.items():
            if name == "train" or not len(split):
                continue
            if isinstance(split, Tokenized):
                scores[name] = self._results(split, keep_outputs=False).tally.scores()
            elif name == "test":
                scores[name] = self._tally(split).scores()
            else:
                self.model.config.calibration = None  # Both are fitted to the head's own scores.
                self._tune_threshold(split)
                scores[name] = self._tally(split, calibrate=self.args.calibrate).scores()
                if self.model.config.boundary_embedding and not self.model.config.real_spacing:
                    raw = self._tally(split.remove_columns(["word_starts", "word_ends"]))
                    figure = f"{'recall' if raw.is_partial else 'F1'} is {100 * raw.scores()[raw.metric]:.2f}"
                    logger.info("Validation %s if the texts come as strings, not split into words.", figure)
        return scores

    def _metrics(self, results: Results) -> dict[str, Any]:
        if self.compute_metrics is None or not results.outputs:
            return results.metrics()
        return results.metrics() | denumpify_detensorize(self.compute_metrics(EvalPrediction(*results.arrays())))

    def _results(self, dataset: Dataset | Tokenized, keep_outputs: bool) -> Results:
        """Labelled text is scored through the pipeline, so that its F1 is the one that users get."""
        if isinstance(dataset, Tokenized):
            return self._forward(dataset, range(len(dataset)), keep_outputs)
        if not any(text.strip() for text in dataset["text"]):
            return Results(self._tally(dataset))
        rows = self.data.rows_for_loss(dataset)
        count = len(rows)
        if not (keep_outputs or self.args.best_metric_key.endswith("loss")):
            count = min(count, max(_FEWEST_LOSS_ROWS, int(_LOSS_SHARE * count)))
        sample = [index * len(rows) // count for index in range(count)]
        return self._forward(rows, sample, keep_outputs) + Results(self._tally(dataset))

    def _batches(self, examples: Rows | Tokenized, indices: Sequence[int]) -> Iterator[dict[str, Tensor]]:
        """Of this process's share of `indices`."""
        args, is_tokenized = self.args, isinstance(examples, Tokenized)
        own = np.array_split(indices, args.world_size)[args.process_index].tolist()
        collator = self.collator if is_tokenized == self.data.is_tokenized else self.data.default_collator(is_tokenized)
        # A batch with a loss takes as much memory as one in training.
        size = min(args.per_device_eval_batch_size, args.per_device_train_batch_size or 1)
        for start in range(0, len(own), size):
            yield send_to_device(dict(collator([examples[i] for i in own[start : start + size]])), self.model.device)

    @torch.no_grad()
    def _unlabelled_outputs(self, examples: Tokenized) -> list[Tensor]:
        self.model.eval()
        texts: list[Tensor] = []
        for batch in self._batches(examples, range(len(examples))):
            outputs = self.model(**batch)["spans" if self.model.config.nested else "logits"]
            texts += (self.preprocess_logits(outputs, None) if self.preprocess_logits else outputs).cpu()
        return gather_object(texts)

    @torch.no_grad()
    def _forward(self, examples: Rows | Tokenized, indices: Sequence[int], keep_outputs: bool) -> Results:
        config, results, is_tokenized = self.model.config, Results(), isinstance(examples, Tokenized)
        self.model.eval()
        for batch in self._batches(examples, indices):
            output = self.model(**batch, num_items_in_batch=1, skip_logits=not (keep_outputs or is_tokenized))
            results.loss += output.loss.item()
            results.words += int(count_words(batch))
            if not (keep_outputs or is_tokenized):
                continue
            outputs, labels = self._outputs_and_labels(batch, output)
            if is_tokenized:
                found = outputs if config.nested else outputs.argmax(-1).masked_fill(labels == IGNORE, IGNORE)
                for sides in zip(labels.cpu(), found.cpu(), strict=True):
                    results.tally.add(*(word_entities(side, config) for side in sides))
            if keep_outputs:
                results.outputs += (
                    self.preprocess_logits(outputs, labels) if self.preprocess_logits else outputs
                ).cpu()
                results.labels += labels.cpu()
        return reduce(add, gather_object([results]))

    def _outputs_and_labels(self, batch: Mapping[str, Tensor], output: Any) -> tuple[Tensor, Tensor]:
        """A nested head's spans and the labelled ones. A flat head's logits and tags, if need be one for each word."""
        head, labels = self.model.classifier, batch["labels"]
        if self.model.config.nested or labels.ndim == 2:
            return output.spans if self.model.config.nested else output.logits, labels
        positions = batch.get("word_positions")
        if positions is None:
            positions = self.model.find_words(batch["input_ids"], batch["attention_mask"], batch["word_ids"], None)
        is_known = positions[..., 0] >= 0
        tag_set = TagSet(self.model.config.labels, self.model.config.tag_scheme)
        tags = tag_set.encode(head.read_labels(labels, positions), is_known)
        if "missing" in batch:
            is_known = is_known & ((tags > 0) | batch["missing"].isneginf().all(2))
        tags = tags.new_tensor(head.columns[0])[tags.clamp(min=0)].masked_fill(~is_known, IGNORE)
        return output.logits[positions[..., 0], positions[..., 1]], tags

    def _predictions(self, dataset: Dataset) -> Iterator[tuple[Example, list[Entity]]]:
        """For this process's share of the examples. No example is repeated to even the shares out."""
        ner = NerPipeline(self.model, device=self.model.device, batch_size=self.args.per_device_eval_batch_size)
        process = self.args.process_index, self.args.world_size
        share = share_of(dataset["document_id"], *process, whole_documents=bool(self.model.config.document_context))
        return predictions(ner, examples_of(dataset.select(share)) if share else ())

    def _tally(self, dataset: Dataset, calibrate: bool = False) -> Tally:
        """Calibration changes no entity, so one pass serves it and the scores."""
        total, outcomes = Tally(), []
        for example, found in self._predictions(dataset):
            total.add_example(example, found)
            if calibrate:
                gold = set(example.entities)
                outcomes += [(entity.score or 0, entity in gold) for entity in _where_complete(example, found)]
        if calibrate and (outcomes := gather_object(outcomes)):
            self.model.config.calibration = fit_calibration(outcomes)
        return reduce(add, gather_object([total]))

    def _tune_threshold(self, dataset: Dataset) -> None:
        """Sets the score that a span needs, in a head that has such a threshold, unless the user has set it."""
        config = self.model.config
        if not config.thresholded or config.threshold is not None:
            return
        # Under 0.1, a head that scores every span would have too many to go through.
        thresholds = [step / 20 for step in range(19) if step / 20 >= min(0.1, config.untuned_threshold)]
        before, config.tuned_threshold = config.tuned_threshold, thresholds[0]
        own = [Counts() for _ in thresholds]
        for example, found in self._predictions(dataset):
            spans = [Span(e.start, e.end, e.label, e.score or 0).over(e.parts) for e in found]
            for threshold, total in zip(thresholds, own, strict=True):
                kept = [
                    Entity(s.start, s.end, s.label, s.score, s.fragments) for s in config.sure_spans(spans, threshold)
                ]
                total.add(_where_complete(example, example.entities), _where_complete(example, kept))
        totals = [reduce(add, tallies) for tallies in zip(*gather_object([own]), strict=True)]
        config.tuned_threshold = (
            _best_threshold(thresholds, totals, config.untuned_threshold) if totals[0].gold else before
        )
        logger.info(
            "The threshold for an entity's score, tuned on validation data, is %.2f.", config.threshold_in_use()
        )


def fit_calibration(results: Sequence[tuple[float, bool]]) -> list[float]:
    """Logistic regression on the log-odds. A unit Gaussian prior on no change keeps a few results from ruling."""
    odds = logit(np.clip([score for score, _ in results], 1e-7, 1 - 1e-7))
    signs = np.array([1 if is_right else -1 for _, is_right in results])
    unchanged = np.array([1.0, 0.0])

    def loss(line: np.ndarray) -> float:
        return np.logaddexp(0, -signs * (line[0] * odds + line[1])).sum() + ((line - unchanged) ** 2).sum() / 2

    return minimize(loss, unchanged, bounds=[(_LEAST_SLOPE, None), (None, None)]).x.tolist()


def _best_threshold(thresholds: Sequence[float], totals: Sequence[Counts], untuned: float) -> float:
    """Validation data is noisy, so each threshold is judged with its neighbours, and pays for straying."""
    scores = np.convolve(np.pad([total.scores()["f1"] for total in totals], 1, "edge"), [0.25, 0.5, 0.25], "valid")
    costs = _COST_OF_STRAYING * (np.array(thresholds) - untuned) ** 2 / totals[0].gold.total()
    return thresholds[int(np.argmax(scores - costs))]


def _where_complete(example: Example, entities: Iterable[Entity]) -> list[Entity]:
    """Where labels may be missing only right answers can be told, and counting those would flatter the model."""
    return [entity for entity in entities if not example.may_lack(entity)]


def _padded(texts: list[Tensor]) -> np.ndarray:
    return pad_sequence(texts, batch_first=True, padding_value=IGNORE).numpy()


def _prefixed(metrics: Mapping[str, float], prefix: str) -> dict[str, float]:
    return {f"{prefix}_{name.removeprefix(f'{prefix}_')}": value for name, value in metrics.items()}
