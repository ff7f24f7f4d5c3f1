"""`gliner:NAME` on a tiny untrained model, which shows the interface and nothing of accuracy."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import hf_ner
from hf_ner import NerError
from tests import tiny

pytestmark = pytest.mark.heavy

TYPES = ["person", "place"]
DOZENS = [f"type {number}" for number in range(40)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.save_gliner(tmp_path_factory.mktemp("gliner"), safetensors=True)


def knowing(ner, names):
    """Has the model find `names`, but only among the words and types that have reached its encoder."""
    gliner = ner.tagger.gliner
    run_batch = gliner.run_batch

    def knows(batch, **options):
        output = run_batch(batch, **options)
        output.logits = output.logits.clone().fill_(-20)
        classes = batch["id_to_classes"]
        for row, words in enumerate(batch["tokens"]):
            assert batch["words_mask"][row].max() == len(words), "words were cut off, or shifted"
            for start in range(len(words)):
                for width in range(min(gliner.config.max_width, len(words) - start)):
                    label = names.get("".join(words[start : start + width + 1]))
                    for number, name in (classes[row] if isinstance(classes, list) else classes).items():
                        output.logits[row, start, width, number - 1] += (25 + width) * (name == label)
        return output

    gliner.run_batch = knows
    return ner


@pytest.mark.parametrize("nested", [False, True])
def test_short_texts_get_what_the_package_gives(folder, nested):
    from gliner import GLiNER

    texts = ["Ada Lovelace left Acme for New York.", "", "We met in Oslo"]
    expected = GLiNER.from_pretrained(folder).inference(texts, TYPES, threshold=0.3, flat_ner=not nested)
    found = hf_ner.load(f"gliner:{folder}", types=TYPES, nested=nested, min_score=0.3)(texts)
    assert found[0]
    for ours, theirs in zip(found, expected, strict=True):
        scores = dict(zip(tiny.triples(ours), (entity["score"] for entity in ours), strict=True))
        assert scores == pytest.approx({(e["start"], e["end"], e["label"]): e["score"] for e in theirs}, abs=1e-4)


@pytest.mark.parametrize("types", [TYPES, [*DOZENS[:30], "place", *DOZENS[30:], "person"]], ids=["few", "dozens"])
@pytest.mark.parametrize(
    "part",
    [
        "x [New York|place] in [Oslo|place] and [Ada|person] ",
        "abcdefghij [New York|place] klmnopqrs tuvwxyz [Ada|person] ",
        "我住在[北京市|place]和[Oslo|place]的[上海|place]",
        "\u200b [Ada|person] \x07 \u200e \ud83d [New York|place] ",
        "ab" * 150 + " [Ada|person] ",
    ],
    ids=["many words", "many subwords", "Chinese", "words with no subwords", "long words"],
)
@pytest.mark.filterwarnings("error:Sentence of length")
def test_nothing_of_a_long_text_is_cut_off(folder, types, part):
    names = {"NewYork": "place", "Oslo": "place", "北京市": "place", "上海": "place", "Ada": "person", "York": "person"}
    row = tiny.example("".join("x " * (number % 3) + part for number in range(12)))
    ner = knowing(hf_ner.load(f"gliner:{folder}", types=types), names)
    assert tiny.triples(ner(row["text"])) == tiny.triples(row["entities"])


def test_near_misses_are_the_spans_below_the_threshold(folder):
    ner, text = hf_ner.load(f"gliner:{folder}", types=TYPES), "Ada Lovelace left Acme for New York in 1990 and we met."
    every = ner(text, min_score=0.01)
    middle = sum(sorted(entity["score"] for entity in every)[1:3]) / 2
    found = ner(text, min_score=middle, near_misses=0.01)
    assert [entity for entity in found if entity["entity_group"]] == ner(text, min_score=middle)
    assert (sum(entity["entity_group"] is None for entity in found), len(found)) == (2, len(every))


@pytest.mark.parametrize("kind", ["token", "bi-encoder"])
def test_other_architectures(tmp_path, kind):
    labels_encoder = tiny.save_encoder(tmp_path / "labels")
    settings = {"span_mode": "token_level"} if kind == "token" else {"labels_encoder": labels_encoder}
    ner = hf_ner.load(f"gliner:{tiny.save_gliner(tmp_path, **settings)}", types=DOZENS[:10], min_score=0)
    text = "we met in oslo " * 20
    assert ner(text)[-1]["end"] > len(text) - 20


def test_an_older_model_finds_its_encoder_in_the_given_cache(tmp_path):
    folder, text = Path(tiny.save_gliner(tmp_path)), "We met in Oslo"
    expected = hf_ner.load(f"gliner:{folder}", types=TYPES, min_score=0)(text)
    repository = tmp_path / "cache" / "models--tiny--encoder"
    shutil.copytree(tmp_path / "encoder", repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    config = json.loads((folder / "gliner_config.json").read_text())
    config |= {"model_name": "tiny/encoder", "encoder_config": None, "vocab_size": -1, "class_token_index": -1}
    (folder / "gliner_config.json").write_text(json.dumps(config))
    for file in folder.glob("*token*"):
        file.unlink()
    ner = hf_ner.load(f"gliner:{folder}", types=TYPES, cache_dir=tmp_path / "cache", local_files_only=True)
    assert ner(text, min_score=0) == expected


def test_commands_take_it_as_a_model(folder, cli, tmp_path):
    gold = tmp_path / "gold.jsonl"
    gold.write_text(json.dumps(tiny.example("[Ada|person] left [Oslo|place].")))
    flags = ["--types", "person,place", "--min_score", 0]
    status, output, _ = cli("predict", f"gliner:{folder}", gold, *flags)
    assert (status, bool(json.loads(output)["entities"])) == (0, True)
    assert cli("evaluate", f"gliner:{folder}", gold, *flags, "--device", "cpu", "--dtype", "bfloat16")[0] == 0


def test_what_is_not_a_whole_model_is_refused(folder, tmp_path):
    with pytest.raises(NerError, match="cannot be opened as a GLiNER model"):
        hf_ner.load(f"gliner:{tmp_path}", types=TYPES)
    copy = Path(shutil.copytree(folder, tmp_path / "copy"))
    weights = load_file(copy / "model.safetensors")
    save_file({name: weight for name, weight in weights.items() if "span_rep" not in name}, copy / "model.safetensors")
    with pytest.raises(NerError, match="lacks weights"):
        hf_ner.load(f"gliner:{copy}", types=TYPES)
    config = json.loads((copy / "gliner_config.json").read_text())
    config["encoder_config"]["auto_map"] = {"AutoModel": "encoder.Encoder"}
    (copy / "gliner_config.json").write_text(json.dumps(config))
    with pytest.raises(NerError, match="its own code"):
        hf_ner.load(f"gliner:{copy}", types=TYPES)
    with pytest.raises(NerError, match="too long"):
        hf_ner.load(f"gliner:{folder}", types=["x " * 30])
