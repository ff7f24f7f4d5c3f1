import os

import datasets
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value

from hf_ner.data.atomic import atomic_write
from hf_ner.data.dataset import as_ner_dataset, entity_labels, load_ner_dataset
from hf_ner.modeling.errors import NerError

ROW = {
    "text": "in Oslo",
    "entities": [{"start": 3, "end": 7, "label": "LOC"}],
    "word_starts": [0, 3],
    "word_ends": [2, 7],
    "id": None,
    "document_id": None,
    "complete_for": None,
    "unknown": [],
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch, caplog):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))
    caplog.set_level("INFO", "hf_ner")


def numbered(tags=(0, 1)):
    features = Features(tokens=List(Value("string")), ner_tags=List(ClassLabel(names=["O", "B-LOC"])))
    return Dataset.from_dict({"tokens": [["in", "Oslo"]], "ner_tags": [list(tags)]}, features=features)


def test_rows_are_memory_mapped_from_a_cache_that_notices_changes(write, caplog, capfd):
    path = write("in O\nOslo I-LOC\n")
    first = load_ner_dataset(path)["train"]
    said = caplog.messages[:]
    caplog.clear()
    assert first[0] == ROW
    assert load_ner_dataset(path)["train"].cache_files == first.cache_files != []
    assert caplog.messages == said
    assert "repaired" in caplog.text
    assert "examples/s" not in capfd.readouterr().err

    assert load_ner_dataset(path, strict=True)["train"][0]["entities"] == []
    times = path.stat()
    write("in O\nLima I-LOC\n")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert load_ner_dataset(path)["train"][0]["text"] == "in Lima"


def test_a_mistake_surfaces_as_it_is_every_time(write):
    path = write("in O\nOslo B-LOC\nlost\n")
    for _ in range(2):
        with pytest.raises(NerError, match="data:3"):
            load_ner_dataset(path)


def test_a_folder_brings_its_splits_and_named_files_win(write, tmp_path):
    for name in ("train", "dev", "test"):
        write(f"{name} O\n", f"folder/{name}.txt")
    data = load_ner_dataset(train=tmp_path / "folder", test=write("other O\n"))
    assert {name: rows[0]["text"] for name, rows in data.items()} == {
        "train": "train",
        "validation": "dev",
        "test": "other",
    }


def test_an_unlabelled_test_split_is_left_out(tmp_path, caplog):
    DatasetDict(train=numbered(), test=numbered([-1, -1])).save_to_disk(tmp_path)
    assert list(load_ner_dataset(tmp_path)) == ["train"]
    assert "test split has no labels" in caplog.text


@pytest.mark.parametrize(
    ("sentences", "per_document", "share", "held"),
    [
        (100, None, 0.1, 10),
        (100, 5, 0.2, 20),
        (100, 50, 0.1, 10),
        (10, None, 0.01, 1),
        (9, None, 0.1, 0),
        (100, None, 0, 0),
    ],
)
def test_holding_out(sentences, per_document, share, held, write, caplog):
    rows = ["-DOCSTART- O\n" * bool(per_document and i % per_document == 0) + f"w{i} O\n\n" for i in range(sentences)]
    path = write("".join(rows))
    data = load_ner_dataset(path, validation_share=share)
    assert len(data["train"]) == sentences - held
    assert ("validation" in data) == ("holding out" in caplog.text) == bool(held)
    if held:
        texts = list(data["validation"]["text"])
        assert not set(texts) & set(data["train"]["text"])
        assert list(load_ner_dataset(path, validation_share=share)["validation"]["text"]) == texts
    if per_document == 5:
        assert not set(data["train"]["document_id"]) & set(data["validation"]["document_id"])
        assert list(load_ner_dataset(path, validation_share=share, seed=1)["validation"]["text"]) != texts


def test_neighbours_are_held_out_together(write):
    path = write("".join(f"{number} O\n\n" for number in range(1000)))
    held = [int(text) for text in load_ner_dataset(path)["validation"]["text"]]
    assert (len(held), len({number // 5 for number in held})) == (100, 20)


@pytest.mark.parametrize("save", [Dataset.to_parquet, Dataset.save_to_disk])
def test_saved_datasets(save, tmp_path):
    save(numbered(), str(tmp_path / "saved"))
    assert load_ner_dataset(tmp_path / "saved")["train"][0] == ROW


def test_our_own_datasets_can_be_saved_and_read_again(tmp_path):
    as_ner_dataset(numbered()).save_to_disk(tmp_path)
    assert load_ner_dataset(tmp_path)["train"][0] == ROW


def test_hub_datasets(monkeypatch):
    def load_dataset(name, config):
        if (name, config) != ("someone/places", "en"):
            raise FileNotFoundError("not found")
        return DatasetDict(train=numbered(), dev=numbered())

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert load_ner_dataset("someone/places:en")["validation"][0] == ROW
    assert load_ner_dataset("someone/places", dataset_config="en")["train"][0] == ROW
    with pytest.raises(NerError, match="no file or folder, and could not be loaded from the Hub"):
        load_ner_dataset("someone/nothing")


@pytest.mark.parametrize(
    "row",
    [{"tokens": ["in", "Oslo"], "ner_tags": ["O", "B-LOC"]}, {"text": "in Oslo", "entities": ROW["entities"]}],
)
def test_datasets_in_memory(row):
    dataset = as_ner_dataset(Dataset.from_list([row]))
    assert dataset[0]["entities"] == ROW["entities"]
    assert as_ner_dataset(dataset) is dataset


def test_datasets_in_memory_are_checked():
    with pytest.raises(NerError, match=r"row 1: .* outside its text"):
        as_ner_dataset(Dataset.from_list([{"text": "in", "entities": ROW["entities"]}]))


def test_entity_labels_are_those_of_the_selected_rows(write):
    dataset = load_ner_dataset(write("a B-Z\n\nb B-A\n\nc B-M\n\nd O\n"))["train"]
    assert entity_labels(dataset) == ["A", "M", "Z"]
    assert entity_labels(dataset.select([2, 0])) == ["M", "Z"]
    assert entity_labels(dataset.select([3])) == []


def test_a_failed_write_leaves_the_old_file(write):
    path = write("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as output:
        output.write("new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
