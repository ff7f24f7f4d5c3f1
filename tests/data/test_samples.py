"""The made-up files in `samples`, which also seed scripts/fuzz.py, and the inputs on which it found faults."""

from pathlib import Path

import pytest

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_every_sample_holds_the_same_examples(path, read):
    assert read(path) == [
        ("Today Ada Berg lives in New York", "Ada Berg/PER", "New York/LOC"),
        ("Then Acme hired her in Tromsø", "Acme/ORG", "Tromsø/LOC"),
        ("Nobody else came",),
    ]
