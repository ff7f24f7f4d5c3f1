"""How much is read before the input is refused. Each limit is far above real use."""

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.words import MAX_TEXT_LENGTH

MAX_TYPES = 5_000
MAX_JSON_DEPTH = 100
MAX_COLUMNS = 1_000
# In characters. It bounds what is held at once: a line, a file read whole, or JSON that is not one record a line.
MAX_PIECE_LENGTH = 250_000_000


def check_text_length(length: int, where: str) -> None:
    if length > MAX_TEXT_LENGTH:
        raise NerError(f"{where}: the text is over the limit of {MAX_TEXT_LENGTH:,} characters. Split it up.")


def check_type_count(count: int, where: str) -> None:
    if count > MAX_TYPES:
        raise NerError(
            f"{where}: over the limit of {MAX_TYPES:,} entity types. "
            "If the labels are read from the wrong column or field, name the right one with --tag_column."
        )
