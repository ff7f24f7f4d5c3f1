"""The part of the trainer that runs the model as its users will, across processes."""

import logging
import time
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import add
from typing import Any

from accelerate.utils import gather_object
from datasets import Dataset
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from transformers.trainer_utils import PredictionOutput, speed_metrics

from hf_ner.data.dataset import as_ner_dataset, examples_of
from hf_ner.data.example import Entity, Example
from hf_ner.data.tagging import predictions, share_of
from hf_ner.evaluation.scores import Tally, tally
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.modeling.saving import saved_class
from hf_ner.training.resumable import ResumableTrainer
from hf_ner.training.tuning import best_threshold, fit_calibration, outcomes, tally_by_threshold, thresholds_for

logger = logging.getLogger(__name__)

_METRICS = ("precision", "recall", "f1", "macro_f1", "support")


class ScoringTrainer(ResumableTrainer):
    control: Any

    def evaluate(self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval") -> Any:
        """Entity precision, recall and F1, exactly as the saved model's pipeline will get them."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if dataset is None:
            raise NerError("There is nothing to evaluate on. Pass an eval_dataset.")
        if isinstance(dataset, Mapping):
            parts = (self.evaluate(split, None, f"{metric_key_prefix}_{name}") for name, split in dataset.items())
            return {key: value for part in parts for key, value in part.items()}
        start = time.time()
        metrics = _metrics(self._score(labelled(dataset)), metric_key_prefix)
        metrics |= speed_metrics(metric_key_prefix, start, num_samples=len(dataset))
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def predict(self, test_dataset: Dataset, ignore_keys: Any = None, metric_key_prefix: str = "test") -> Any:
        """`predictions` and `label_ids` hold the found and the gold entities of each example, in order."""
        pairs = gather_object(list(self._predictions(labelled(test_dataset))))
        metrics = _metrics(tally(pairs).scores(), metric_key_prefix)
        return PredictionOutput([found for _, found in pairs], [list(gold.entities) for gold, _ in pairs], metrics)

    def _score(self, dataset: Dataset) -> dict[str, Any]:
        return reduce(add, gather_object([tally(self._predictions(dataset))])).scores()

    def _tune_threshold(self) -> None:
        config = self._unwrapped().config
        if not config.thresholded or config.threshold is not None:
            return
        before, config.tuned_threshold = config.tuned_threshold, min(thresholds_for(config))
        own = tally_by_threshold(config, self._predictions(self.eval_dataset))
        totals = [reduce(add, tallies) for tallies in zip(*gather_object([own]), strict=True)]
        config.tuned_threshold = best_threshold(config, totals) if totals[0].gold else before
        logger.info(
            "The threshold for an entity's score, tuned on validation data, is %.2f.", config.threshold_in_use()
        )

    def _score_and_calibrate(self) -> dict[str, Any]:
        """The validation scores. Calibration changes no entity, so one pass serves both."""
        total, results = Tally(), []
        for example, found in self._predictions(self.eval_dataset):
            total.add(example.entities, example.judged(found))
            results += outcomes(example, found)
        if (results := gather_object(results)) and self.args.calibrate:
            self._unwrapped().config.calibration = list(fit_calibration(results))
        return reduce(add, gather_object([total])).scores()

    def _predictions(self, dataset: Dataset) -> Iterator[tuple[Example, list[Entity]]]:
        """This process's share of the examples. No example is repeated to even the shares out."""
        model = self._whole_model()
        ner = NerPipeline(model, device=model.device, batch_size=self.args.per_device_eval_batch_size)
        process = self.args.process_index, self.args.world_size
        share = share_of(dataset["document_id"], *process, whole_documents=bool(model.config.document_context))
        return predictions(ner, examples_of(dataset.select(share)) if share else ())

    def _unwrapped(self) -> Any:
        return self.accelerator.unwrap_model(self.model, keep_torch_compile=False)

    def _whole_model(self) -> Any:
        """A model that one process can run alone. Under FSDP that takes a copy with the shards gathered."""
        model = self._unwrapped()
        if not self.is_fsdp_enabled:
            return model
        whole = saved_class(model)(model.config)
        whole.load_state_dict(get_model_state_dict(self.model, options=StateDictOptions(full_state_dict=True)))
        whole.tokenizer, whole.card = model.tokenizer, model.card
        return whole.to(self.args.device)


def labelled(dataset: Dataset) -> Dataset:
    return as_ner_dataset(dataset).with_format(None)


def _metrics(scores: Mapping[str, Any], prefix: str) -> dict[str, float]:
    return {f"{prefix}_{name}": scores[name] for name in _METRICS}
