import gzip

import pytest
from openpyxl import Workbook

from hf_ner import NerError
from hf_ner.taggers.dictionary import read_dictionary

ENTRIES = [("New York", "LOC"), ("Smith, John", "PER"), ("Zürich", "LOC"), ("#MeToo", "EVENT")]
NAMES = [name for name, _ in ENTRIES]


def table(row, top=""):
    return top + "".join(row.format(name=name, type=type_) + "\n" for name, type_ in ENTRIES)


@pytest.fixture
def write(tmp_path):
    def write(content, name="names.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        table("{name}\t{type}"),
        table("{type}\t{name}"),
        table("{name}\t{type}").replace(" ", "\u00a0"),
        table(" {name} \t {type}\t\r\n", "# From the atlas, 2020\n"),
        table("{name}\t{type}") * 2,
        table("{name}\t{type}", "name\ttype\n") * 2,
        table("{name}\t{type}", "Our names\n\n"),
        table("{name}\t{type}\t12"),
        table('"{name}",{type}'),
        table('"{name}",{type}', "Company,Category\n"),
        table("{name};{type}", "Begriff;Typ\n"),
        table("{name} | {type}"),
        table('7,{type},"{name}",a note', "Names, as of May\n,,,\nid,Entity Type,Label,Comment\n"),
        table("{name}\t{type}").encode("utf-16"),
        gzip.compress(table("{name}\t{type}").encode("utf-8-sig"), mtime=0),
    ],
)
def test_tables_as_people_keep_them(write, content):
    assert read_dictionary(write(content)) == ENTRIES


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (table("{name}"), "names.txt"),
        (table("{name}\r\n", "Name\n"), "names.txt"),
        (table("{name}\t3"), "names.txt"),
        (table("{name}"), "names.csv"),
        (table('"{name}"', "things\n"), "names.csv"),
        (table('1,"{name}",x', "id,name,note\n"), "names.csv"),
    ],
)
def test_lists_of_one_type(write, content, name):
    assert read_dictionary(f"THING={write(content, name)}") == [(name, "THING") for name in NAMES]


def test_every_sheet_and_every_file_is_read(write, tmp_path):
    book = Workbook()
    for row in [["Our names"], [], [None, "Type", "Name"], *([None, type_, name] for name, type_ in ENTRIES)]:
        book.active.append(row)
    book.create_sheet().append([747, "PRODUCT"])
    book.save(tmp_path / "a=b.xlsx")
    found = read_dictionary([tmp_path / "a=b.xlsx", f"PER={write('Ada')}"])
    assert found == [*ENTRIES, ("747", "PRODUCT"), ("Ada", "PER")]


def test_entries_that_look_like_headers_stay_and_guessed_headers_are_reported(write, caplog):
    assert len(read_dictionary(write("Motown\tLABEL\nWord\tPRODUCT\nOslo\tLOC\n"))) == 3
    assert read_dictionary(write("Paris\tPER\nParis\tLOC\n")) == [("Paris", "PER"), ("Paris", "LOC")]
    assert read_dictionary(write("IBM,company\nSAP,company\n"))[0] == ("IBM", "company")
    assert len(read_dictionary(write("Oslo\tloc\nLima\tLOC\nRome\tLOC\n"))) == 3
    assert "taken for a title" not in caplog.text
    read_dictionary(write("Lima\nOslo\tLOC\n"))
    assert "taken for a title or a header, and not for names: 1" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Oslo\nLima\n", r"names.txt:1: 'Oslo' has no type .* TYPE=FILE"),
        ("Oslo LOC\nNew York LOC\n", "a name, a tab and its type"),
        ("Oslo\tLOC\nLima\tLOC\nNew York\n", "names.txt:3: 'New York' has no type"),
        ("Oslo,LOC\nSmith, John,PER\nLima,LOC\n", "names.txt:2: the row has 3 cells"),
        ("Oslo,LOC,Norway\nLima,LOC,Peru\n", "has 3 columns. Put a header"),
        ("LOC\tOslo\nPER\tAda\n", "either column"),
        ("".join(f"Last{n}, First{n}\n" for n in range(30)), "a type of its own"),
        ('{"Oslo": "LOC"}', "is json"),
        ("name\ttype\n", "has no names"),
        ("", "has no names"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(write, content, message):
    with pytest.raises(NerError, match=message):
        read_dictionary(write(content))


def test_a_missing_file_and_a_table_given_as_a_list(write):
    with pytest.raises(NerError, match=r"nowhere\.txt is not a file"):
        read_dictionary("PER=nowhere.txt")
    with pytest.raises(NerError, match="without PER="):
        read_dictionary(f"PER={write('Oslo,LOC', 'names.csv')}")
