import pytest

from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_examples


@pytest.fixture
def write(tmp_path):
    """Writes text (as UTF-8, line ends untouched) or bytes under the test's folder."""

    def write(content, name="data"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read():
    """Each example of a source as its text, followed by `surface/TYPE` for each entity."""

    def read(source, split=None, **options):
        return [
            (example.text, *(f"{e.text_in(example.text)}/{e.label}" for e in example.entities))
            for example in read_examples(source, ReadOptions(**options), split)
        ]

    return read
