"""Messages quote the text that they are about. While masking, they must not."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from hf_ner.modeling.errors import NerError

# Every message shows a value by its `repr`. That may be cut short, so nothing tells where it ends.
_QUOTATION = re.compile(r"""(?<!\w)b?['"\[{]|(?<=, not )[-\d(]""")
_FLAG = re.compile(r"(?<= )--(?:text_column|tag_column|format|encoding|offsets|split|whole_files)\b")


@contextmanager
def without_quotations() -> Iterator[None]:
    """Within it, hf-ner's errors and log lines end where their first quotation would start."""
    loggers = [logging.getLogger(name) for name in list(logging.root.manager.loggerDict) if name.startswith("hf_ner.")]

    def shorten(record: logging.LogRecord) -> bool:
        record.msg, record.args = _shortened(record.getMessage()), None
        return True

    for logger in loggers:
        logger.addFilter(shorten)
    try:
        yield
    except NerError as error:
        error.args = (_shortened(str(error)),)
        raise error from None
    finally:
        for logger in loggers:
            logger.removeFilter(shorten)


def _shortened(message: str) -> str:
    if not (quotation := _QUOTATION.search(message)):
        return message
    flags = " or ".join(dict.fromkeys(_FLAG.findall(message, quotation.start())))
    cure = f" Try {flags}." if flags else ""
    return f"{message[: quotation.start()]}...{cure} The rest may quote the text, so it is shown only without --mask."
