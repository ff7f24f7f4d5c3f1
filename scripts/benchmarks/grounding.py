"""What grounding loses: gold mentions, listed as an LLM would list them, are placed in their texts and scored.

python scripts/benchmarks/grounding.py DATA [--nested]
"""

import argparse

from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.modeling.text import split_words
from hf_ner.modeling.windows import buffers
from hf_ner.taggers.grounding import Mention, ground
from hf_ner.taggers.llm import PIECE_WORDS

LISTINGS = {
    "in order": lambda mentions: mentions,
    "each once": lambda mentions: list(dict.fromkeys(mentions)),
    "in lower case": lambda mentions: [Mention(text.lower(), label) for text, label in mentions],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--nested", action="store_true")
    args = parser.parse_args()
    runs = buffers(read_examples(args.data), lambda example: len(split_words(example.text)), PIECE_WORDS)
    texts = [joined(run) for run in runs]
    gold = {(number, *entity) for number, (_, entities) in enumerate(texts) for entity in entities}
    for name, listing in LISTINGS.items():
        scores = {}
        for number, (text, entities) in enumerate(texts):
            spans, _ = ground(
                text, listing([Mention(text[start:end], label) for start, end, label in entities]), args.nested
            )
            scores |= {(number, *span[:3]): span.score for span in spans}
        sure = {span for span, score in scores.items() if score == 1}
        f1 = 200 * len(gold & scores.keys()) / (len(gold) + len(scores))
        print(f"{name}: F1 {f1:.1f}; precision at score 1: {100 * len(gold & sure) / len(sure):.1f}")


def joined(examples: list[Example]) -> tuple[str, list[tuple[int, int, str]]]:
    """In a single sentence, hardly any name repeats."""
    text, entities = "", []
    for example in examples:
        entities += [(len(text) + each.start, len(text) + each.end, each.label) for each in example.entities]
        text += f"{example.text}\n"
    return text, entities


if __name__ == "__main__":
    main()
