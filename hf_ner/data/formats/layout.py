"""Which column of a one-word-per-row file holds what."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, islice, pairwise

import regex

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import UNTYPED, split_tag

from ..options import ReadOptions
from ..report import Report, UnlabelledError
from ..schemes import OUTSIDE, PLACEHOLDERS, SCHEMES, TagDecoder, are_numbers, has_prefixes, is_typed
from .rows import MAX_TITLE_ROWS, Grid, Row, find_column, normal_name

MAX_COLUMNS = 1_000
DOCUMENT_START = "-DOCSTART-"
# How data frames write an empty cell. Among words, these are words.
NO_VALUE = ("", "NA", "NaN", "nan")
_SAMPLE_ROWS = 5_000
_WORD_HEADER = regex.compile(r"words?|tokens?|form|text|char(acter)?s?|词|字|词语|单词")
_TAG_HEADER = regex.compile(r"(ner?|bio|iob2?|entity)?(tags?|labels?)|ner?|bio|iob2?|entity(type)?|necoarselit|标签")
_SENTENCE_HEADER = regex.compile(r"(sentence|sent|seq|sequence)(id|idx|index|no|nr|num|number)?|sid|句子(编号)?")
_DOCUMENT_HEADER = regex.compile(r"(document|doc|article|file)(id|idx|index|no|nr|num|number|name)?")
_TYPE_NAME = regex.compile(r"[\w./ -]+")
_NUMBERED = regex.compile(r"\D{0,20}\d[\w.:-]*")
# The phrase types of CoNLL-2000 and of the German CoNLL-2003. Such a column is a feature, not a layer of entities.
_CHUNK_TYPES = frozenset(["NP", "VP", "PP", "ADVP", "ADJP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "NC", "VC", "PC"])
_HIPE_TAGS = "necoarselit"
_HANGUL, _HAN = regex.compile(r"\p{sc=Hangul}"), regex.compile(r"[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]")
# What some corpora attach to every word.
_WRAPPINGS = {
    "its position": regex.compile(r"(?P<word>.+?)\d{1,2}"),
    "its language": regex.compile(r"[a-z]{2,3}(?:-[a-z]+)*:(?P<word>.+)"),
}
# In CoNLL-U, the row of a contraction whose parts follow, or of a word that is only implied.
EXTRA_ROW = regex.compile(r"\d+[-.]\d+")

Column = Sequence[str]


@dataclass(frozen=True)
class Layout:
    """Column indices. Rows up to line `header_line` are the header and the titles above it."""

    width: int
    word: int
    tags: tuple[int, ...]
    features: tuple[int, ...] = ()
    index: int | None = None
    sentence: int | None = None
    document: int | None = None
    header_line: int = 0
    wrapping: str | None = None
    numbered: bool = False
    # Where the file spells out its spaces, and the column that says after which words there is none.
    space_word: str | None = None
    spacing: int | None = None
    known_tags: frozenset[str] = frozenset()

    def unwrap(self, word: str) -> str:
        match = self.wrapping and _WRAPPINGS[self.wrapping].fullmatch(word)
        return match["word"] if match else word

    def __str__(self) -> str:
        tags = " and ".join(str(column + 1) for column in self.tags)
        less = f" (each less {self.wrapping})" if self.wrapping else ""
        return f"words in column {self.word + 1}{less}, tags in column{'s' * (len(self.tags) > 1)} {tags}"


def is_word_header(cells: Sequence[str]) -> bool:
    names = [normal_name(cell) for cell in cells]
    if any(split_tag(cell.strip()) for cell in cells):
        return False
    return any(map(_WORD_HEADER.fullmatch, names)) and any(map(_TAG_HEADER.fullmatch, names))


def find_layout(grid: Grid, options: ReadOptions, any_tags: bool = False) -> Layout:
    """With `any_tags`, rival columns of tags are no error, since the caller wants only the words."""
    sample = _sample(grid)
    header_line, header = _find_header(sample, grid, options)
    rows = [[cell.strip(" ") for cell in cells] for number, cells in sample if number > header_line]
    if not sample:  # Nothing but comments, which is how `convert` writes texts that have no words.
        return Layout(width=2, word=0, tags=(1,))
    if not rows:
        raise UnlabelledError(f"{grid.name} has no rows of words and tags.")
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (width > 1, widths[width], width))
    if header:
        width = max(width, len(header))
        rows = [row + [""] * (width - len(row)) for row in rows]
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    names = [normal_name(cell) for cell in header]

    def named(pattern: regex.Pattern[str]) -> list[int]:
        return [index for index, name in enumerate(names) if pattern.fullmatch(name)]

    word = min(named(_WORD_HEADER), key=lambda index: names[index] == "text", default=None)
    if options.text_column is not None:
        word = find_column(options.text_column, header, width, "--text_column", grid.name)
    if options.tag_column is not None:
        choices = str(options.tag_column).split(",")
        tags = [find_column(choice, header, width, "--tag_column", grid.name) for choice in choices]
    elif _HIPE_TAGS in names:
        tags = [names.index(_HIPE_TAGS)]
        if not any_tags and not any(map(split_tag, columns[tags[0]])):
            raise UnlabelledError(f"{grid.name}: the tags are masked, so there are no labels to read.")
    elif {"start", "end"} <= set(names) and not any("O" in column for column in columns):
        raise NerError(
            f"{grid.name} has an entity a row, which needs the columns text, start, end and label. "
            "If it has a word a row, name its tags with --tag_column."
        )
    else:
        tags = _find_tags(columns, word, named(_TAG_HEADER), grid.name, options)
        if header:  # A table of features may list the tags of the neighbouring words.
            tags = [tag for tag in tags if tag >= len(names) or not names[tag].startswith(("prev", "next"))] or tags
        if not any_tags:
            _check_layers(columns, tags, grid.name)

    free = [index for index in range(width) if index not in tags and index != word and any(columns[index])]
    spacing = None
    if _HIPE_TAGS in names:  # Its other columns are labels too, and must not be learned from.
        free, word, spacing = [], word or 0, names.index("misc") if "misc" in names else None
    sentence = next((index for index in named(_SENTENCE_HEADER) if index in free), None)
    document = next((index for index in named(_DOCUMENT_HEADER) if index in free), None)
    free = [index for index in free if index not in (sentence, document)]
    index = None
    # Numbering comes before the words, and never takes the only column that is left for them.
    while free and (len(free) > 1 if word is None else free[0] < word):
        if _counts_words(columns[free[0]]):
            index = free.pop(0)
        elif sentence is None and _names_sentences(columns[free[0]], grid.spreadsheet or bool(header)):
            sentence = free.pop(0)
        else:
            break
    if word is None:
        if not free:
            raise UnlabelledError(
                f"{grid.name} has no column of words beside its tags. Each row needs a word and a tag."
            )
        word = free.pop(0)
    known = frozenset(tag for column in tags for tag in columns[column])
    numbered = options.scheme is None or options.tag_names is not None
    numbered = numbered and are_numbers(known, options.tag_names)
    return Layout(
        width,
        word,
        tuple(tags),
        tuple(free),
        index,
        sentence,
        document,
        header_line,
        _find_wrapping(columns[word]),
        numbered,
        _find_space_word(columns[word], [columns[index] for index in free]),
        spacing,
        known,
    )


def _find_space_word(words: Column, features: Sequence[Column]) -> str | None:
    """KLUE has a character a row, spaces too. KMOU has a morpheme a row, and a row of `_` for a space."""
    if "_" in words and features and any(map(_HANGUL.search, words)):
        blank = [all(cell == "_" for cell in row) for row in zip(*features, strict=True)]
        if any(blank) and all(word == "_" for word, is_blank in zip(words, blank, strict=True) if is_blank):
            return "_"
    # Chinese characters are joined without spaces in any case.
    characters = 0 < 2 * words.count("") < len(words) and 100 * sum(len(word) > 1 for word in words) <= len(words)
    return "" if characters and 10 * sum(bool(_HAN.match(word)) for word in words) < len(words) else None


def _find_wrapping(words: Column) -> str | None:
    """Weibo writes `北0 京1`, and WikiANN `en:Oslo`."""
    if len(words) < 4:
        return None
    chinese = sum(not word.isascii() and word[1:].isdecimal() for word in words)
    if 2 * chinese > len(words) and sum(word[-1:].isdecimal() for word in words) >= 0.99 * len(words):
        return "its position"
    languages = {word.partition(":")[0] for word in words}
    return "its language" if len(languages) == 1 and _WRAPPINGS["its language"].fullmatch(words[0]) else None


def _sample(grid: Grid) -> list[Row]:
    """The first rows, less the comments."""
    rows = (row for row in grid.rows() if row[1] and row[1][0] != DOCUMENT_START)
    rows = (row for row in rows if grid.spreadsheet or not row[1][0].startswith("## "))
    first = []
    for number, cells in islice(rows, _SAMPLE_ROWS):
        if len(cells) <= MAX_COLUMNS:
            first.append((number, cells))
        elif not cells[0].startswith("#"):
            raise UnlabelledError(
                f"{grid.name}:{number}: over the limit of {MAX_COLUMNS:,} columns. Plain text has no labels to read."
            )
    # `#oslo B-LOC` is a row. A comment that ends in `plan B` is not.
    return [
        (number, cells)
        for number, cells in first
        if grid.spreadsheet or cells[0][:1] != "#" or cells[-1] in ("O", "o") or is_typed(cells[-1])
    ]


def _find_header(sample: Sequence[Row], grid: Grid, options: ReadOptions) -> Row:
    chosen = {normal_name(name) for name in f"{options.tag_column or ''},{options.text_column or ''}".split(",")}
    chosen = {name for name in chosen if name and not name.isdigit()}
    top = sample[: MAX_TITLE_ROWS + 1]
    for number, cells in top:
        if is_word_header(cells) or (len(cells) > 1 and chosen and chosen <= set(map(normal_name, cells))):
            return number, [cell.strip() for cell in cells]
        if any(split_tag(cell.strip()) for cell in cells):
            break
    # A header in another language: the last full row above the first tag.
    first = next((i for i, (_, cells) in enumerate(top) if any(split_tag(cell.strip()) for cell in cells)), 0)
    if first and len(top[first - 1][1]) == len(top[first][1]):
        number, cells = top[first - 1]
        if not (grid.spreadsheet or (first == 1 and len(cells) > 1 and _WORD_HEADER.fullmatch(normal_name(cells[0])))):
            return 0, []
        below = Counter(row[-1].strip() for _, row in sample[first:])
        if has_prefixes(below) and all(cell.strip() for cell in cells[1:]):
            return number, [cell.strip() for cell in cells]
    return 0, []


def _find_tags(
    columns: Sequence[Column], word: int | None, named: list[int], name: str, options: ReadOptions
) -> list[int]:
    counts = {index: Counter(column) for index, column in enumerate(columns) if index != word}
    prefixed = [index for index in counts if _holds_prefixed_tags(counts[index])]
    if len(prefixed) == len(columns):  # Words can look like tags (I, B, e-mail), but some column must hold them.
        prefixed = prefixed[:-1] if counts[0]["O"] > counts[prefixed[-1]]["O"] else prefixed[1:]
    layers = [index for index in prefixed if not _holds_chunks(counts[index])]
    # Word segmentation and parts of speech are written with prefixes too, but have no types or leave no word out.
    if any(_types(counts[index]) - {UNTYPED} and counts[index]["O"] for index in layers):
        layers = [index for index in layers if not _tags_every_word(counts[index])]
    plain = [index for index in counts if index not in prefixed and _holds_plain_types(counts[index])]
    if plain and not any(_types(counts[index]) for index in layers):
        chosen = [index for index in plain if index in named] or plain
        if chosen[-1] > 0 or not layers:
            layers = [index for index in chosen if index > 0] or chosen
    # Under `text` and `label` there may as well be whole texts and their classes.
    phrases = word is not None and 2 * sum(" " in cell for cell in columns[word]) > len(columns[word])
    layers = layers or prefixed or ([] if phrases else named[-1:])
    if not layers and (options.scheme or options.tag_names) and len(columns) > 1:
        layers = [len(columns) - 1]
    if not layers:
        # Following advice must not turn ids or parts of speech into types.
        short = [index + 1 for index in counts if index and _may_hold_tags(counts[index])]
        cure = f"If column {short[-1]} holds them, say so with --tag_column {short[-1]}. " if short else ""
        raise UnlabelledError(
            f"{name}: found no column of tags such as O and B-PER, nor any other format that hf-ner reads. "
            f"{cure}Plain text has no labels to read."
        )
    return layers


def _check_layers(columns: Sequence[Column], layers: Sequence[int], name: str) -> None:
    for left, right in combinations(layers, 2):
        if _are_alternatives(columns[left], columns[right]):
            raise NerError(
                f"{name}: columns {left + 1} and {right + 1} mark many of the same entities, like gold and predicted "
                f"tags. Choose one with --tag_column {right + 1}, or both with --tag_column {left + 1},{right + 1}."
            )


def _types(counts: Counter[str]) -> set[str]:
    return {parsed[1] for tag in counts if (parsed := split_tag(tag)) and parsed != OUTSIDE}


def _holds_prefixed_tags(counts: Counter[str]) -> bool:
    filled = Counter({tag: count for tag, count in counts.items() if tag and tag not in PLACEHOLDERS})
    parsed = {tag: split for tag in filled if (split := split_tag(tag))}
    if not parsed or not has_prefixes(counts):
        return False
    share = sum(filled[tag] for tag in parsed) / filled.total()
    if _types(counts) == {UNTYPED}:  # Single letters are also character classes and parts of speech.
        return share > 0.9 and any(prefix in "BSO" for prefix, _ in parsed.values())
    return share >= 0.5


def _holds_plain_types(counts: Counter[str]) -> bool:
    return 5 * (counts["O"] + counts["o"]) >= counts.total()


def _may_hold_tags(counts: Counter[str]) -> bool:
    """Numbers, or bare types among placeholders."""
    outside = sum(counts[mark] for mark in PLACEHOLDERS)
    return 5 * outside >= counts.total() > outside and all(map(_TYPE_NAME.fullmatch, counts))


def _tags_every_word(counts: Counter[str]) -> bool:
    return not (counts["O"] or counts["o"]) and (_types(counts) == {UNTYPED} or counts.total() > 200)


def _holds_chunks(counts: Counter[str]) -> bool:
    types = _types(counts)
    return 2 * len(types & _CHUNK_TYPES) > len(types) and bool(types & {"NP", "NC", "VP"})


def _are_alternatives(left: Column, right: Column) -> bool:
    """Layers of nested entities hardly ever repeat an entity. Two taggings of the same words often do."""

    def spans(column: Column) -> set[tuple[int, int, str]]:
        decoder = TagDecoder(SCHEMES["iob2"], prefixed=has_prefixes(Counter(column)))
        tags = [tag if tag and (split_tag(tag) or not decoder.prefixed) else "O" for tag in column]
        return set(decoder.decode(tags, str, Report()))

    first, second = spans(left), spans(right)
    return 4 * len(first & second) > min(len(first), len(second)) > 0


def _counts_words(column: Column) -> bool:
    column = [cell for cell in column if not EXTRA_ROW.fullmatch(cell)] or column
    if not all(cell.isdecimal() and len(cell) < 12 for cell in column) or (len(column) < 3 and int(column[0]) > 1):
        return False
    steps = [(int(left), int(right)) for left, right in pairwise(column)]
    rising = sum(right == left + 1 for left, right in steps)
    restarts = sum(right <= min(left, 1) for left, right in steps)
    return rising >= restarts and rising + restarts >= 0.9 * len(steps)


def _names_sentences(column: Column, may_be_sparse: bool) -> bool:
    """`Sentence: 1` on each sentence's first row, or the same id on all of its rows."""
    filled = [cell for cell in column if cell not in NO_VALUE]
    changes = sum(left != right for left, right in pairwise(filled))
    sparse = len(filled) < len(column)
    if (sparse and not may_be_sparse) or not all(map(_NUMBERED.fullmatch, set(filled))):
        return False
    return changes + 1 == len(set(filled)) and 3 * (changes + 1) <= 2 * len(column)
