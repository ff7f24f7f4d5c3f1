import json
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import hf_ner
from hf_ner.data.example import Entity, Example
from hf_ner.data.reading import read_examples
from hf_ner.labelling.distillation import public_name
from hf_ner.labelling.lookalikes import Lookalikes
from hf_ner.labelling.voting import Vote, combine
from tests import tiny
from tests.llm_server import LlmServer, completion

RAW = ["We met in Oslo", "Ada Lovelace left Acme for Lima.", "It rained in Paris."]


@pytest.fixture
def quick(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("raw.txt").write_text("\n".join(RAW))
    return {"encoder": encoder, "unlabelled": "raw.txt", "max_steps": 1, "keep_labels": "kept.jsonl", "output_dir": "a"}


@pytest.fixture
def llm():
    with LlmServer({"Oslo": "LOC", "Lima": "LOC", "Paris": "LOC", "Ada Lovelace": "PER", "Acme": "ORG"}) as server:
        yield server


def flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", value)]


def marked(text):
    """As `tiny.example`, where the type `?` marks an unknown place."""
    record = tiny.example(text)
    spans = list(map(Entity.from_row, record["entities"]))
    unknown = tuple(sorted((span.start, span.end) for span in spans if span.label == "?"))
    return Example(record["text"], tuple(span for span in spans if span.label != "?"), unknown=unknown)


def model(types, text):
    return Vote(types.split(), replace(marked(text), complete_for=tuple(types.split())))


def rules(types, text):
    return Vote(types.split(), replace(marked(text), complete_for=()))


def kept():
    return [(example.entities, example.unknown) for example in read_examples("kept.jsonl")]


def labels(*texts):
    return [(example.entities, example.unknown) for example in map(marked, texts)]


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        ([model("LOC", "[a|LOC] b"), model("LOC", "[a|LOC] b")], "[a|LOC] b"),
        ([model("LOC", "[a|LOC] b"), model("LOC", "a b")], "[a|?] b"),
        ([model("LOC", "[a|LOC] b"), model("LOC", "[a b|LOC]")], "[[a|?] b|?]"),
        ([model("LOC PER", "[a|LOC] b"), model("LOC PER", "[a|PER] b")], "[a|?] b"),
        ([model("LOC", "[a|LOC] b"), model("LOC", "[a|LOC] b"), model("LOC", "a b")], "[a|?] b"),
        # A teacher has no say on a type that it lacks, nor where it is in doubt.
        ([model("LOC", "[a|LOC] b"), model("PER", "a [b|PER]")], "[a|LOC] [b|PER]"),
        ([model("LOC", "[a|LOC] b"), model("PER", "[a|PER] b")], "[a|?] b"),
        ([model("LOC", "[a|LOC] b"), model("LOC PER", "[a|PER] b")], "[[a|PER]|?] b"),
        ([model("LOC", "[a b|LOC]"), model("LOC", "[a|?] [b|?]")], "[[a|?] [b|?]|LOC]"),
        ([model("LOC", "[a b|LOC]"), model("LOC", "[a|?] b")], "[[a|?] b|?]"),
        # Rules vote only where they match.
        ([model("LOC", "[a|LOC] b"), rules("LOC", "a b")], "[a|LOC] b"),
        ([model("LOC", "a b"), rules("LOC", "[a|LOC] b")], "[a|?] b"),
        ([model("LOC", "[a|LOC] b"), rules("LOC PER", "[a|PER] b")], "[[a|PER]|?] b"),
        ([model("LOC", "[[a|LOC] b|LOC]")], "[[a|LOC] b|LOC]"),
    ],
)
def test_where_teachers_agree_is_a_label_and_where_they_differ_is_unknown(votes, expected):
    for order in (votes, votes[::-1]):
        together = combine(order)
        assert [(together.entities, together.unknown)] == labels(expected)


def test_teachers_that_nest_can_add_to_each_others_entities():
    together = combine([model("ORG", "[a b|ORG]"), rules("LOC", "[a|LOC] b")], "nested")
    assert (together.entities, together.complete_for) == (marked("[[a|LOC] b|ORG]").entities, ("ORG",))


def test_two_models_and_a_dictionary_teach_together(quick, cli, llm, trained, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    Path("raw.txt").write_text("Oslo and Lima\nWe met in Oslo\nIt rained from 1990-1995.")
    Path("names.txt").write_text("rained\n")
    del llm.names["Lima"]
    quick |= {"types": "LOC", "base_url": llm.url, "dictionary": "WEATHER=names.txt"}
    status, _, errors = cli("distill", trained(), "openai:/home/me/big.gguf", *flags(quick))
    assert (status, "differ on 1 of their 4 entities" in errors) == (0, True), errors
    assert kept() == labels("[Oslo|LOC] and [Lima|?]", "We met in [Oslo|LOC]", "It [rained|WEATHER]")
    card = Path("a/README.md").read_text()
    assert f"3 of its training texts are model-labelled, by {Path(trained()).name}, openai&#58;big.gguf, rules." in card
    saved = b"".join(path.read_bytes() for path in Path("a").rglob("*"))
    assert not re.search(rb"sk-private|127\.0\.0\.1|/home/me", saved) and trained() not in card


def test_rules_alone_teach_from_the_command_line(quick, cli):
    Path("names.csv").write_text("OSLO,LOC\nLIMA,LOC\nNobody,PER\n")
    Path("run.yaml").write_text("dictionary: names.csv\nignore_case: true\n")
    status, _, errors = cli("distill", "run.yaml", *flags(quick))
    assert (status, "got no label for PER" in errors) == (0, True), errors
    assert [json.loads(line)["partial"] for line in Path("kept.jsonl").read_text().splitlines()] == [True] * 3
    assert hf_ner.load("a").tagger.schema.labels == ["LOC"]
    status, _, errors = cli("distill", *flags(quick | {"output_dir": "b"}))
    assert (status, "There is no teacher" in errors) == (2, True)


def test_a_type_that_no_teacher_has_is_named(quick, trained, caplog):
    tiny.dataset("[Rome|LOC] [x|FOOD]").to_json("dev.jsonl")
    hf_ner.distill(trained(), types="LOC,DRUG", validation="dev.jsonl", **quick)
    assert "No teacher has DRUG, which --types names" in caplog.text
    assert "No teacher has FOOD, which the validation data names" in caplog.text


def test_a_text_with_no_answer_is_unknown_and_counted(quick, llm, caplog, monkeypatch):
    llm.hook = lambda request: "Paris" in request.text and completion(None, refusal="No.")
    monkeypatch.setattr("hf_ner.training.distilling.remove_used_labels", lambda folder: None)
    hf_ner.distill("openai:any", types="LOC", base_url=llm.url, reply_cache="none", **quick)
    assert kept()[2] == ((), ((0, len(RAW[2])),)) and "no answer, which are left unknown: 1" in caplog.text
    assert list(read_examples("a/.teacher-labels/labels.jsonl"))[2].unknown == kept()[2][1]


def test_resuming_asks_again_only_of_a_teacher_that_has_changed(quick, llm, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    def run(teacher, types, names):
        llm.requests.clear()
        with pytest.raises(KeyboardInterrupt):
            hf_ner.distill(teacher, types=types, dictionary=names, base_url=llm.url, reply_cache="none", **quick)
        return len(llm.requests), {entity.label for entities, _ in kept() for entity in entities}

    monkeypatch.setattr("hf_ner.training.distilling._Distillation._with_misses_unknown", killed)
    Path("types.yaml").write_text("LOC: a place\n")
    assert run("openai:one", "types.yaml", {"met": "A"}) == (3, {"LOC", "A"})
    assert run("openai:one", "types.yaml", {"left": "B"}) == (0, {"LOC", "B"})
    assert run("openai:two", "types.yaml", None) == (3, {"LOC"})
    Path("types.yaml").write_text("PER: a person\n")
    assert run("openai:two", "types.yaml", None) == (3, {"PER"})


@pytest.mark.parametrize(("noisy", "epochs", "share"), [(None, "3.0", "0.7"), (False, "7.0", None)])
def test_a_student_stops_early_and_doubts_its_teachers_silence(quick, monkeypatch, noisy, epochs, share):
    monkeypatch.setattr("hf_ner.training.arguments._FEW_ROWS", 0)
    Path("raw.txt").write_text("\n".join(f"Oslo {number}" for number in range(300)))
    hf_ner.distill(dictionary={"Oslo": "LOC"}, per_device_train_batch_size=1, noisy_labels=noisy, **quick)
    settings = dict(re.findall(r"\| `(\w+)` \| (.*) \|", Path("a/README.md").read_text()))
    assert (settings["num_train_epochs"], settings.get("labelled_share")) == (epochs, share)


def test_the_guide_scores_on_texts_that_the_student_never_saw(quick, cli, llm):
    page = Path(__file__).parents[2].joinpath("docs/guide/no-labels.md").read_text(encoding="utf-8")
    page = page.replace("http://127.0.0.1:8080/v1", llm.url).replace("\\\n", " ")
    page = page.replace("sentence-transformers/all-MiniLM-L6-v2", quick["encoder"])
    for line in "".join(re.findall(r"(?ms)^```bash\n(.*?)^```", page)).splitlines():
        if line.startswith("hf-ner "):
            status, output, errors = cli(*shlex.split(line)[1:])
            assert status == 0, errors
        else:
            subprocess.run(line, shell=True, check=True)
    taught, corrected = ({each.text for each in read_examples(name)} for name in ("taught.jsonl", "corrected.json"))
    assert (len(taught), corrected) == (4, set(Path("sample.txt").read_text().splitlines()))
    assert taught.isdisjoint(corrected) and "model-labelled, by openai" in Path("my-model/README.md").read_text()
    assert re.search(r"(?m)^F1 [\d.]+, 95% interval", output) and "Against openai:MODEL (F1 100.00)" in output


def test_words_like_the_names_are_unknown(trained):
    texts = ["We met in [Oslo|LOC]", "[Oslo|LOC] and [Lima|LOC]", "\u200b", "We met in Zqk and left.", "Nothing here."]
    examples = list(map(marked, texts))
    lookalikes = Lookalikes(trained())
    assert [each.unknown for each in lookalikes.mark(examples, ["LOC"])] == [(), (), (), ((10, 13),), ()]
    assert list(lookalikes.mark(examples[:1], ["LOC"])) == examples[:1]


@pytest.mark.parametrize(
    ("teacher", "name"),
    [
        ("dslim/bert-base-NER", "dslim/bert-base-NER"),
        ("openai:org/model:8b", "openai:org/model:8b"),
        (r"openai:C:\Users\me\big.gguf", "openai:big.gguf"),
        ("gliner:~/models/mine/", "gliner:mine"),
        (Path("../me/out"), "out"),
    ],
)
def test_a_card_names_no_path(teacher, name):
    assert public_name(teacher) == name
