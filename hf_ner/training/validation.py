"""Scoring a model as its users will run it, and fitting its threshold and calibration to validation data."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import add

import numpy as np
from accelerate.utils import gather_object
from datasets import Dataset
from scipy.optimize import minimize
from scipy.special import logit

from hf_ner.data.dataset import examples_of
from hf_ner.data.example import Entity, Example
from hf_ner.data.tagging import predictions, share_of
from hf_ner.evaluation.scores import Counts, Tally
from hf_ner.modeling.model import NerModel
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.modeling.spans import Span
from hf_ner.training.arguments import ENTITY_METRICS, NerTrainingArguments

logger = logging.getLogger(__name__)

# In validation entities per squared distance: a threshold of 0.8 must get about two more of them right than 0.5.
_COST_OF_STRAYING = 20
_LEAST_SLOPE = 0.05


class Validator:
    """Runs `model` through its pipeline. Each process takes a share of the examples, and all get the totals."""

    def __init__(self, model: NerModel, args: NerTrainingArguments) -> None:
        self.model = model
        self.config = model.config
        self.args = args

    def predictions(self, dataset: Dataset) -> Iterator[tuple[Example, list[Entity]]]:
        """For this process's share of the examples. No example is repeated to even the shares out."""
        ner = NerPipeline(self.model, device=self.model.device, batch_size=self.args.per_device_eval_batch_size)
        process = self.args.process_index, self.args.world_size
        share = share_of(dataset["document_id"], *process, whole_documents=bool(self.config.document_context))
        return predictions(ner, examples_of(dataset.select(share)) if share else ())

    def tally(self, dataset: Dataset, calibrate: bool = False) -> Tally:
        """Calibration changes no entity, so one pass serves it and the scores."""
        total, outcomes = Tally(), []
        for example, found in self.predictions(dataset):
            total.add_example(example, found)
            if calibrate:
                gold = set(example.entities)
                outcomes += [(entity.score or 0, entity in gold) for entity in _where_complete(example, found)]
        if calibrate and (outcomes := gather_object(outcomes)):
            self.config.calibration = fit_calibration(outcomes)
        return reduce(add, gather_object([total]))

    def tune_threshold(self, dataset: Dataset) -> None:
        """Sets the score that a span needs, in a head that has such a threshold, unless the user has set it."""
        config = self.config
        if not config.thresholded or config.threshold is not None:
            return
        # Under 0.1, a head that scores every span would have too many to go through.
        thresholds = [step / 20 for step in range(19) if step / 20 >= min(0.1, config.untuned_threshold)]
        before, config.tuned_threshold = config.tuned_threshold, thresholds[0]
        own = [Counts() for _ in thresholds]
        for example, found in self.predictions(dataset):
            spans = [Span(e.start, e.end, e.label, e.score or 0) for e in found]
            for threshold, total in zip(thresholds, own, strict=True):
                kept = [Entity(*span[:4]) for span in config.sure_spans(spans, threshold)]
                total.add(_where_complete(example, example.entities), _where_complete(example, kept))
        totals = [reduce(add, tallies) for tallies in zip(*gather_object([own]), strict=True)]
        config.tuned_threshold = (
            _best_threshold(thresholds, totals, config.untuned_threshold) if totals[0].gold else before
        )
        logger.info(
            "The threshold for an entity's score, tuned on validation data, is %.2f.", config.threshold_in_use()
        )


def metrics_of(total: Tally, prefix: str) -> dict[str, float]:
    """On partial labels most wrong entities cannot be told, so `agreement` takes the place of precision and F1."""
    scores = total.scores() | ({"agreement": total.agreement} if total.is_partial else {})
    return {f"{prefix}_{name}": scores[name] for name in (*ENTITY_METRICS, "support") if name in scores}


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
