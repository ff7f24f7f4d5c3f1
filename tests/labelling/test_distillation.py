import json
import os
from pathlib import Path

import pytest
import torch

import hf_ner
from hf_ner.data.dataset import as_ner_dataset
from hf_ner.data.example import Entity, Example
from hf_ner.data.reading import read_examples
from hf_ner.labelling.distillation import Teacher, choose_quota, mix
from hf_ner.labelling.pseudo_labels import Quota, pseudo_label
from hf_ner.modeling.spans import Schema, Span
from tests import tiny
from tests.tiny import example, triples

TEXTS = [example(marked)["text"] for marked in tiny.sentences("crf")]


@pytest.fixture(autouse=True)
def raw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("raw.txt").write_text("\n".join(TEXTS) + "\n\n", encoding="utf-8")


@pytest.mark.parametrize(
    ("logits", "entities", "unknown"),
    [
        ([0, 5], (Entity(0, 4, "LOC"),), ()),
        ([0, 0.5], (), ((0, 4),)),
        ([0.5, 0], (), ((0, 4),)),
        ([5, 0], (), ()),
    ],
)
def test_what_the_teacher_doubts_either_way_is_unknown(encoder, logits, entities, unknown):
    model = hf_ner.BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"])
    model.classifier.output.weight.data.zero_()
    model.classifier.output.bias.data = torch.tensor([*logits, 0.0])
    (labelled,) = pseudo_label(hf_ner.NerPipeline(model), [Example("Oslo")])
    assert (labelled.entities, labelled.unknown, labelled.complete_for) == (entities, unknown, ("LOC",))


@pytest.mark.parametrize("head", tiny.HEADS)
def test_any_head_can_teach_and_given_labels_win(head, trained):
    given = Example("Oslo and Lima", (Entity(0, 4, "PER"),))
    (labelled,) = pseudo_label(hf_ner.load(trained(head)), [given], confidence=0.55)
    assert labelled.entities == (Entity(0, 4, "PER"), Entity(9, 13, "LOC"))


def test_a_student_learns_from_raw_text_alone(cli, trained):
    flags = ["--model", "bilstm-crf", "--hidden_size", 32, "--dropout", 0.1, "--max_steps", 60, "--save_strategy", "no"]
    flags += ["--learning_rate", 0.02]
    status, _, errors = cli("distill", trained(), "--unlabelled", "raw.txt", "--output_dir", "student", *flags)
    assert status == 0, errors
    assert triples(hf_ner.load("student")("Oslo and Lima")) == [(0, 4, "LOC"), (9, 13, "LOC")]
    assert not [path for path in Path("student").rglob("*") if path.is_dir() or path.suffix == ".jsonl"]


def test_by_default_a_student_can_learn_its_teachers_discontinuous_entities(trained, encoder):
    Path("raw.txt").write_text("\n".join(example(marked)["text"] for marked in tiny.DISCONTINUOUS), encoding="utf-8")
    settings = {"unlabelled": "raw.txt", "confidence": 0.5, "max_steps": 1}
    hf_ner.distill(trained("fragments"), encoder=encoder, output_dir="student", **settings)
    assert hf_ner.load("student").model.config.model_type == "hf-ner-fragments"


def test_gold_texts_are_not_labelled_again(cli, trained, encoder):
    tiny.dataset("We met in [Oslo|LOC]").to_json("train.jsonl")
    tiny.dataset("[Oslo|LOC]  and [Lima|LOC]").to_json("test.jsonl")
    flags = ["--encoder", encoder, "--train", "train.jsonl", "--test", "test.jsonl", "--max_steps", 1]
    flags += ["--unlabelled", "raw.txt", "--output_dir", "student", "--keep_labels", "labels.jsonl"]
    status, output, errors = cli("distill", trained(), *flags)
    assert (status, "test split" in output, "The teacher finds DATE, ORG, PER" in errors) == (0, True, True)
    assert [json.loads(line)["text"] for line in Path("labels.jsonl").read_text().splitlines()] == TEXTS[2:]


def test_gold_data_is_repeated_up_to_its_share(trained):
    labelled = Teacher(trained(), 0.8).label(map(Example, TEXTS * 4), Path("labels"))
    tiny.dataset("[Ada|PER] [x|ORG] [x|DATE] [x|LOC]", "Ada").to_json("gold.jsonl")
    gold = hf_ner.load_ner_dataset(train="gold.jsonl", validation="gold.jsonl")
    assert list(mix(labelled, gold, 0.25)["train"]["text"]).count("Ada") == 6


class AsItSays:
    """A teacher that finds one entity in each text, such as `LOC 0.6`."""

    schema = Schema(["LOC", "ORG", "PER"])

    def __init__(self):
        self.asked = []

    def tag(self, documents, options):
        for document in documents:
            self.asked.append(document.text)
            label, score = document.text.split()
            yield [Span(0, 3, label, float(score))]


SCORED = ["PER .99", "PER .9", "PER .95", "PER .97", "LOC .4", "LOC .6", "LOC .5", "LOC .3", "ORG .9", "ORG .7"]


@pytest.mark.parametrize(
    ("quota", "kept"),
    [
        (None, ["PER .99", "PER .9", "PER .95", "PER .97", "ORG .9"]),
        (Quota(0.5, {"PER": 10, "LOC": 30, "DATE": 99}), ["PER .99", "LOC .4", "LOC .6", "LOC .5", "ORG .9"]),
        (Quota(1, {"PER": 10, "LOC": 30}), ["PER .99", "PER .97", *SCORED[4:9]]),
    ],
)
def test_a_quota_keeps_the_surest_of_each_type_also_after_resuming(quota, kept):
    teacher = Teacher(AsItSays(), 0.8, quota)
    path = teacher.label(map(Example, SCORED), Path("labels"))
    lines = path.read_text().splitlines(keepends=True)
    assert [record["text"] for record in map(json.loads, lines) if record["entities"]] == kept
    assert all(record["entities"] or record["unknown"] for record in map(json.loads, lines))
    path.write_text("".join(lines[:6]))
    assert teacher.label(map(Example, SCORED), Path("labels")).read_text() == "".join(lines)


def test_a_teacher_that_is_sure_of_nothing_is_refused():
    with pytest.raises(hf_ner.NerError, match="nothing to teach"):
        mix(Teacher(AsItSays(), 0.8).label([Example("LOC .7")], Path("labels")), {}, 0.2)


def test_a_quota_is_set_on_the_whole_text(monkeypatch):
    monkeypatch.setattr("hf_ner.labelling.distillation._QUOTA_SAMPLE", 40)
    texts = [Example(f"LOC {0.3 + number / 1000}") for number in range(600)]
    path = Teacher(AsItSays(), 0.8, Quota(0.5, {"LOC": 1})).label(texts, Path("labels"))
    assert 200 < sum(bool(example.entities) for example in read_examples(path)) < 400


def test_self_training_balances_the_types_as_the_labelled_data_does(cli, trained):
    tiny.dataset("[Rome|LOC]").to_json("train.jsonl")
    flags = ["--encoder", trained(), "--train", "train.jsonl", "--unlabelled", "raw.txt", "--max_steps", 1]
    flags += ["--balanced_share", 0.01, "--keep_labels", "labels.jsonl", "--output_dir", "student"]
    assert cli("distill", trained(), *flags)[0] == 0
    labels = [entity.label for example in read_examples("labels.jsonl") for entity in example.entities]
    assert (labels.count("LOC"), "PER" in labels) == (1, True)


def test_self_training_is_balanced_by_default(trained, encoder):
    own = hf_ner.load(trained()).model.config.label_counts
    same, other = tiny.dataset(*tiny.sentences("crf") * 4, *tiny.long_texts("crf")), tiny.dataset("[Rome|LOC]")
    same, other = map(as_ner_dataset, (same, other))
    assert choose_quota(None, trained(), trained() + "/", other) == Quota(0.7, {"LOC": 1})
    assert choose_quota(None, trained(), trained(), None) == Quota(0.7, own)
    assert choose_quota(None, hf_ner.load(trained()), encoder, same) == Quota(0.7, own)
    assert choose_quota(None, trained(), encoder, other) is choose_quota(0, trained(), trained(), other) is None
    with pytest.raises(hf_ner.NerError, match="Give that with --train"):
        choose_quota(0.7, AsItSays(), encoder, None)

    def labels(**settings):
        settings |= {"unlabelled": "raw.txt", "max_steps": 1, "keep_labels": "kept.jsonl", "overwrite_output_dir": True}
        hf_ner.distill(trained(), encoder=trained(), output_dir="student", **settings)
        return Path("kept.jsonl").read_text()

    assert labels() == labels(balanced_share=0.7) != labels(balanced_share=0)


def test_labelling_resumes():
    teacher = Teacher(tagger := AsItSays(), 0.8)
    path = teacher.label(map(Example, SCORED), Path("labels"))
    whole = path.read_bytes()
    path.write_bytes(whole[: len(b"".join(whole.splitlines(keepends=True)[:3])) + 9])
    other = [*SCORED[:5], "ORG 1"]
    for texts, expected in ((SCORED, SCORED[3:]), (SCORED, []), (other, ["ORG 1"]), (SCORED, SCORED[5:])):
        tagger.asked.clear()
        teacher.label(map(Example, texts), Path("labels"))
        assert tagger.asked == expected
    assert path.read_bytes() == whole


def test_labels_outlive_a_kill_only_until_the_student_is_saved(encoder, trained, monkeypatch):
    settings = {"encoder": encoder, "unlabelled": "raw.txt", "max_steps": 1, "output_dir": "student"}
    labels = Path("student/.teacher-labels")
    with monkeypatch.context() as killed:
        killed.setattr("hf_ner.training.distilling.remove_used_labels", lambda folder: None)
        hf_ner.distill(trained(), **settings)
    assert labels.exists()
    with pytest.raises(hf_ner.NerError, match="already holds a model"):
        hf_ner.distill(trained(), **settings)
    assert not labels.exists()

    os.utime("student/config.json", (0, 0))  # The clock may not have moved on since it was written.
    with pytest.raises(hf_ner.NerError, match="NaN"):
        hf_ner.distill(trained(), **settings | {"max_steps": 3}, learning_rate=1e30, overwrite_output_dir=True)
    assert list(labels.iterdir())


def test_a_teachers_labels_on_unspaced_text_are_read_as_they_were_written(encoder):
    Path("names.txt").write_text("上海\n北京\n", encoding="utf-8")
    Path("zh.txt").write_text("他去了上海工作了\n我住在北京的东边\n", encoding="utf-8")
    settings = {"encoder": encoder, "max_steps": 1, "keep_labels": "kept.jsonl", "output_dir": "student"}
    hf_ner.distill(hf_ner.Rules("CITY=names.txt"), unlabelled="zh.txt", **settings)
    assert [each.entities for each in read_examples("kept.jsonl")] == [(Entity(3, 5, "CITY"),)] * 2


def test_any_tagger_can_teach(encoder):
    Path("names.txt").write_text("Oslo\nLima\n")
    settings = {"encoder": encoder, "max_steps": 120, "save_strategy": "no", "keep_labels": "labels.csv"}
    hf_ner.distill(hf_ner.Rules("CITY=names.txt"), unlabelled="raw.txt", output_dir="student", **settings)
    assert triples(hf_ner.load("student")("Oslo and Lima")) == [(0, 4, "CITY"), (9, 13, "CITY")]
    assert ",9,13,CITY,Lima" in Path("labels.csv").read_text(encoding="utf-8-sig")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--unlabelled is required"),
        (["--unlabelled", "absent.txt"], "absent.txt"),
        (["--unlabelled", "raw.txt", "--confidence", 80], "confidence"),
        (["--unlabelled", "raw.txt", "--gold_share", 1], "gold_share"),
        (["--unlabelled", "raw.txt", "--balanced_share", 70], "at most 1"),
        (["--unlabelled", "raw.txt", "--keep_labels", "./raw.txt"], "never replaced"),
        (["--unlabelled", "raw.txt", "--keep_labels", "run.yaml"], "run.yaml"),
        (["--unlabelled", "raw.txt", "--keep_labels", "run.yaml", "--overwrite"], "never replaced"),
        (["--unlabelled", "raw.txt", "--model", "bilstm-crf", "--encoder", "bilstm", "--vectors", "vectors.txt",
          "--keep_labels", "vectors.txt", "--overwrite"], "never replaced"),
        (["--unlabelled", "raw.txt", "--dictionary", "X=vectors.txt", "--keep_labels", "vectors.txt", "--overwrite"],
         "never replaced"),
        (["--unlabelled", "raw.txt", "--dictionary", "loc=vectors.txt"], "differ only in case"),
        (["--unlabelled", "raw.txt", "--types", "person"], "has none of --types. Its own are DATE, LOC, ORG, PER"),
        (["--unlabelled", "raw.txt", "--base_url", "http://127.0.0.1:8080/v1"], "applies only to"),
        (["--unlabelled", "raw.txt", "--vary_case", 2], "vary_case"),
        (["--unlabelled", "raw.txt", "--encoder", "./absent"], "absent"),
        (["--unlabelled", "raw.txt", "--model", "hmm"], "bilstm-crf"),
    ],
)  # fmt: skip
def test_mistakes(cli, trained, flags, message):
    Path("run.yaml").write_text(f"encoder: {trained()}")
    Path("vectors.txt").write_text("oslo 0.5 0.5\n")
    status, _, errors = cli("distill", trained(), "run.yaml", "--output_dir", "student", *flags)
    assert not list(Path().glob("student/.teacher-labels/**/*.jsonl"))
    assert (status, message in errors) == (2, True), errors


@pytest.mark.parametrize("head", [head for head in tiny.HEADS if head != "generative"])
def test_words_that_were_passed_over_are_near_misses(head, trained):
    ner = hf_ner.load(trained(head))
    # An overfitted model is surer than a float32 probability can show.
    ner.model.encoder.encoder.layer[-1].output.LayerNorm.weight.data *= 0.5
    misses = ner("Nothing here", near_misses=1e-9 if head != "span" else 1e-6)
    assert {"Nothing", "here"} <= {miss["word"] for miss in misses}
    assert {miss["entity_group"] for miss in misses} == {None}
