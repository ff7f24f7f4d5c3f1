"""What tagging on Ray and on Spark share: a model that each worker loads for itself, once."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self
from uuid import UUID, uuid4

from hf_ner.data.paths import user_path
from hf_ner.data.tagging import reads_documents
from hf_ner.inference.columns import Columns
from hf_ner.inference.running import ModelOptions
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError
from hf_ner.shipping.saving import local_config
from hf_ner.taggers.rules import Rules
from hf_ner.taggers.zero_shot import is_zero_shot

if TYPE_CHECKING:
    from hf_ner.inference.running import Model

_MODELS_PER_WORKER = 4  # One query may use several, by turns.


@dataclass(frozen=True)
class RemoteModel:
    """What the driver sends to the workers in place of the weights. Its copies there are equal."""

    model: "Model" = field(compare=False)
    running: ModelOptions = field(compare=False)
    token: UUID = field(default_factory=uuid4)

    @classmethod
    def of(cls, model: "Model", options: Mapping[str, Any]) -> Self:
        """A mistake in the options shows here, on the driver."""
        running = ModelOptions.take(rest := dict(options))
        if rest:
            raise NerError(f"There is no option {min(rest)}.")
        if any(running.rules.values()):
            Rules(**running.rules)
        if isinstance(model, str | os.PathLike) and os.path.isdir(folder := user_path(model)):  # noqa: PTH112
            model = folder.absolute()  # A worker has its own working directory.
        return cls(model, running)

    def reads_documents(self) -> bool:
        """Whether the model has document context. It does not load the model to find out."""
        if is_zero_shot(self.model):
            return False
        if not isinstance(self.model, str | os.PathLike):
            return reads_documents(self.model if isinstance(self.model, Recognizer) else Recognizer(self.model))
        if not (config := local_config(self.model)):
            from hf_ner.models.loading import read_config

            config = read_config(self.model)
        return bool(config.get("original", config).get("document_context"))  # An export holds its model's config.

    def needs_whole_documents(self, columns: Columns, names: Sequence[str], order_column: str | None) -> bool:
        """Whether the rows of each document must be brought together, which loses their order."""
        if not self.reads_documents() or columns.document is None:
            return False
        if order_column not in names:
            raise NerError(
                f"This model reads the rows that share a {columns.document} together, and a cluster does not keep "
                f"them in order. Say with order_column which of {names!r:.200} orders the rows of a document."
            )
        return True


@lru_cache(_MODELS_PER_WORKER)
def load_once(remote: RemoteModel, threads: int) -> Recognizer:
    """The pipeline in a worker. Each library would otherwise start a thread for every core of the machine."""
    os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = str(threads)
    ner = remote.running.pipeline(remote.model, only_tags=True)
    if "torch" in sys.modules:  # It may have read the variable already.
        sys.modules["torch"].set_num_threads(threads)
    return ner
