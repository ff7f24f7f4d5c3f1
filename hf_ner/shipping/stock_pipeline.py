"""Mending what a stock checkpoint makes of punctuation inside the words that it was trained on.

Its training data had `J.` and `1.` as single words, with a tag on the first subword only. Raw text does not say which
full stops are of that kind, and on those the checkpoint's output is arbitrary.
"""

import unicodedata
from collections.abc import Iterable
from typing import Any

from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.modeling.spans import Document, Span, outer_first

_JOINERS = ".-'’"


class StockPipeline(NerPipeline):
    """`J` and `. Smith` come out as one entity, with the lower score, and punctuation alone is no entity."""

    def preprocess(self, *args: Any, **kwargs: Any) -> Document:
        return _MendingDocument(*super().preprocess(*args, **kwargs))


class _MendingDocument(Document):
    def entities(self, spans: Iterable[Span], config: Any) -> list[dict[str, Any]]:
        mended: list[Span] = []
        for span in sorted(spans, key=outer_first):
            if mended and self._carries_on(mended[-1], span):
                mended[-1] = mended[-1]._replace(end=span.end, score=min(mended[-1].score, span.score))
            elif not self._is_punctuation(span):
                mended.append(span)
        return super().entities(mended, config)

    def _carries_on(self, before: Span, span: Span) -> bool:
        start, end = self.words[span.start][0], self.words[span.end - 1][1]
        touches = before.label == span.label and self.words[before.end - 1][1] == start
        return touches and self.text[start] in _JOINERS and end > start + 1

    def _is_punctuation(self, span: Span) -> bool:
        return all(unicodedata.category(self.text[start])[0] == "P" for start, _ in self.words[span.start : span.end])
