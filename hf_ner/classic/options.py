"""The settings of a classic model's training. Each is a flag of `hf-ner train`."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from hf_ner.data.schemes import scheme_named
from hf_ner.options import check_options, option

WordRule = Literal["words", "shapes", "characters", "jieba"]


@dataclass(kw_only=True)
class ClassicOptions:
    tag_scheme: str | None = option(None, "The tags to learn, such as iob2. By default the file's own, or bioes.")
    word_rule: WordRule | None = option(None, "How text is split into words. By default, as the training data needs.")
    normalize_text: bool = option(True, "Read all Unicode forms, widths and apostrophes alike. CRF++ does not.")
    flatten: Literal["outer", "inner"] | None = option(None, "Of overlapping training entities, keep only these.")

    def __post_init__(self) -> None:
        check_options(self)
        if self.tag_scheme is not None:
            self.tag_scheme = scheme_named(self.tag_scheme).name.lower()


@dataclass(kw_only=True)
class TemplateOptions(ClassicOptions):
    template: str | None = option(None, "A file of CRF++ templates. By default, one for characters or for words.")
    dictionary: list[str] | None = option(None, "Files of names, for the `dictionary` column.")
    jieba: bool = option(False, "Add Chinese words and parts of speech to the default template.")
    column_names: str | None = option(None, "The built-in columns that rebuild the file's columns 1, 2...: a,b")
    caseless: bool | None = option(
        None, "Also learn text whose case says nothing, at twice the cost. By default, with the default template."
    )
    cost: float = option(4.0, "CRF++'s -c: the higher, the closer the fit to the training data.", within=(1e-6, 1e9))
    freq: int = option(1, "CRF++'s -f: keep the features that occur at least this often.", within=(1, inf))
    penalty: Literal["l2", "l1"] = option("l2", "l1 sets most weights to 0, for a small model.")
    all_pairs: bool | None = option(
        None, "Weigh each feature for every tag, as CRF++ does, not only those it occurs with. By default, if small."
    )
    constrained: bool = option(True, "Decode only sequences of tags that the scheme allows. CRF++ does not.")
    maxiter: int = option(10_000, "CRF++'s -m: the most iterations.", within=(1, inf))
    eta: float = option(1e-4, "CRF++'s -e: stop when three iterations each gain less than this share.", within=(0, 1))
    threads: int | None = option(None, "By default, as many as torch uses. The result is the same.", within=(1, 1024))


@dataclass(kw_only=True)
class HmmOptions(ClassicOptions):
    smoothing: float = option(0.1, "Added to every count.", within=(1e-9, 1e9))
    unlabelled: list[str] | None = option(None, "Files of raw text to go on learning from, by Baum-Welch.")
    states: int | None = option(None, "With no labelled data: this many states, from a random start.", within=(1, 1000))
    maxiter: int = option(10, "The most iterations of Baum-Welch.", within=(1, inf))
    seed: int = option(42, "Decides the random start.", within=(0, inf))


OPTIONS: dict[str, type[TemplateOptions | HmmOptions]] = {
    "template-crf": TemplateOptions,
    "memm": TemplateOptions,
    "hmm": HmmOptions,
}
