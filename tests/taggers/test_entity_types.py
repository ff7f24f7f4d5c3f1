import pytest

from hf_ner import NerError
from hf_ner.taggers.entity_types import EntityType, read_types

NAMES = [EntityType("drug"), EntityType("side effect")]
DESCRIBED = [EntityType("drug", "a medicine, by name"), EntityType("dose", "how much")]
FULL = [EntityType("drug", "a medicine", ("aspirin", "no")), EntityType("dose", "", ("500",))]


def from_file(tmp_path, content, encoding="utf-8"):
    (tmp_path / "types.yaml").write_bytes(content.encode(encoding))
    return read_types(str(tmp_path / "types.yaml"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("- drug\n- side effect\n", NAMES),
        ("drug:\nside effect:\n", NAMES),
        ("# Ours\ndrug\n\nside effect\n", NAMES),
        ("drug, side effect", NAMES),
        ("types: [drug, side effect]", NAMES),
        ('["drug", "side effect"]', NAMES),
        ("drug: a medicine, by name\ndose: how much\n", DESCRIBED),
        ("- drug: a medicine, by name\n- dose: how much\n", DESCRIBED),
        ("drug:a medicine, by name\ndose：how much\n", DESCRIBED),
        ("---\nlabels:\n\tdrug: >\n\t\ta medicine,\n\t\tby name\n\tdose: how much\n", DESCRIBED),
        ("drug:\n  Description: a medicine\n  examples:\n  - aspirin\n  - no\ndose: [500]\n", FULL),
        ("- name: drug\n  description: a medicine\n  examples: [aspirin, no]\n- {label: dose, example: 500}\n", FULL),
        ("name: of a person\ntype: of a car\n", [EntityType("name", "of a person"), EntityType("type", "of a car")]),
        ("- name: of a person\n- car:\n", [EntityType("name", "of a person"), EntityType("car")]),
        ("name: of a person\n", [EntityType("name", "of a person")]),
        ("- name: drug\n- name: side effect\n", NAMES),
        ("NO: nitric oxide\n", [EntityType("NO", "nitric oxide")]),
    ],
)
def test_a_file_as_people_type_it(tmp_path, content, expected):
    assert from_file(tmp_path, content) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    found = from_file(tmp_path, "药物: 药品的名称，包括商品名和通用名\r\n剂量: 每次服用的数量\r\n", encoding)
    assert found == [EntityType("药物", "药品的名称，包括商品名和通用名"), EntityType("剂量", "每次服用的数量")]


@pytest.mark.parametrize(
    "given", ["drug,side effect", " drug， side effect,", ["drug", "side effect"], ("drug", "drug,side effect")]
)
def test_names_need_no_file(given):
    assert read_types(given) == NAMES


@pytest.mark.parametrize("given", ["PER:a person,LOC:a place", "PER, LOC: a place", "药物：药名，剂量：用量"])
def test_several_described_types_are_not_taken_for_one(given):
    with pytest.raises(NerError, match="one type or several"):
        read_types(given)


def test_a_mapping_and_files_add_up(tmp_path):
    (tmp_path / "more.yaml").write_text("drug: a medicine, by name")
    assert read_types([tmp_path / "more.yaml", {"dose": "how much"}]) == DESCRIBED
    assert read_types([{"name": "drug"}, {"name": "side effect"}]) == NAMES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "names no type"),
        ("drug: a\ndose: such as: 5 mg\n", r"types.yaml:2: .*quotation marks"),
        ("drug: a\ndrug: b\n", "types.yaml:2: drug is given twice"),
        ("drug: a\nDrug: b\n", "Drug is given twice"),
        ("drug:\n  exmaples: [a]\n", "drug has `exmaples`"),
        ("drug:\ndescription: a medicine\n", "Indent it"),
        ("drug:\n  examples:\n  - text: a\n", "must be plain text"),
        ("version: 1\ntypes: [drug]\n", "more than `types`"),
        ("-drug\n-dose\n", "cannot be the name"),
        ("O: nothing\n", "cannot be the name"),
        ("\n".join(f"- t{n}" for n in range(1001)), "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(NerError, match=message):
        from_file(tmp_path, content)


@pytest.mark.parametrize("name", ["tpyes.yaml", "./types", "configs/types"])
def test_a_missing_file_is_not_taken_for_a_type(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").mkdir()
    with pytest.raises(NerError, match="is not a file"):
        read_types(name)
    assert read_types("date/time") == [EntityType("date/time")]
