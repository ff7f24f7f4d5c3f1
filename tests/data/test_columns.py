import gzip

import pytest
from openpyxl import Workbook

from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_examples
from hf_ner.modeling.errors import NerError

CLEAN = "in O\nNew B-LOC\nYork I-LOC\n\nAcme B-ORG\nwon O\n"
EXPECTED = [("in New York", "New York/LOC"), ("Acme won", "Acme/ORG")]
KAGGLE = "Sentence #,Word,POS,Tag\nSentence: 1,in,IN,O\n,New,NNP,B-LOC\n,York,NNP,I-LOC\n"
KAGGLE += "Sentence: 2,Acme,NNP,B-ORG\n,won,VBD,O\n"
LAYOUTS = {
    "spaces": CLEAN,
    "tabs": CLEAN.replace(" ", "\t"),
    "tabs and spaces mixed": CLEAN.replace(" ", "\t", 3),
    "lined up": CLEAN.replace(" ", "    "),
    "doubled tabs": CLEAN.replace(" ", "\t").replace("in\t", "in\t\t"),
    "trailing tabs": CLEAN.replace(" ", "\t").replace("\n", "\t\n"),
    "commas": CLEAN.replace(" ", ","),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "byte order mark": "\ufeff" + CLEAN,
    "blank separators": "\n\n" + CLEAN.replace("\n\n", "\n \t\n\u3000\n"),
    "lower-case prefixes": CLEAN.replace("B-", "b-").replace("I-", "i-").replace(" O", " o"),
    "underscores": CLEAN.replace("-", "_"),
    "suffixes": "in O\nNew LOC-B\nYork LOC-I\n\nAcme ORG-B\nwon O\n",
    "no prefixes": CLEAN.replace("B-", "").replace("I-", ""),
    "header": "Token Label\n" + CLEAN,
    "tag first": "O in\nB-LOC New\nI-LOC York\n\nB-ORG Acme\nO won\n",
    "tag in the middle": "#\n1\tin\tO\t-\n2\tNew\tB-LOC\t-\n3\tYork\tI-LOC\t-\n\n1\tAcme\tB-ORG\t-\n2\twon\tO\t-\n",
    "index and no blank line": "1 in O\n2 New B-LOC\n3 York I-LOC\n1 Acme B-ORG\n2 won O\n",
    "chunks": "in IN B-PP O\nNew NNP B-NP B-LOC\nYork NNP I-NP I-LOC\n\nAcme NNP B-NP B-ORG\nwon VBD B-VP O\n",
    "segmentation": "in S O\nNew B B-LOC\nYork E I-LOC\n\nAcme S B-ORG\nwon S O\n",
    "documents": "-DOCSTART- -X- O O\n\n" + CLEAN.replace("\n\n", "\n-DOCSTART- O\n"),
    "comments": "# made today\n" + CLEAN.replace("\n\n", "\n\n# second\n"),
    "kaggle": KAGGLE,
    "kaggle, semicolons": "sep=;\n" + KAGGLE.replace(",", ";"),
    "kaggle, tabs": KAGGLE.replace(",", "\t"),
    "kaggle, title and empty rows": "Our export,,,\n\n" + KAGGLE.replace("\n", "\n,,,\n"),
    "kaggle, capitals": KAGGLE.replace("Sentence #,Word,POS,Tag", "SENTENCE #, WORD , POS, TAG"),
    "kaggle, other language": KAGGLE.replace("Sentence #,Word,POS,Tag", "Phrase,Mot,Nature,Classe"),
    "sentence ids": ",sentence_id,words,labels\n0,0,in,O\n1,0,New,B-LOC\n2,0,York,I-LOC\n3,1,Acme,B-ORG\n4,1,won,O\n",
    "kaggle, NaN": KAGGLE.replace("\n,", "\nNaN,"),
    "tags of neighbours": "word,prev-iob,tag\nin,X,O\nNew,O,B-LOC\nYork,B-LOC,I-LOC\n\nAcme,O,B-ORG\nwon,B-ORG,O\n",
    "own tag header": "TOKEN NE-COARSE MISC\n" + CLEAN.replace("\n", " _\n").replace("\n _", "\n"),
    "contractions": "1 in O\n2-3 NY _\n2 New B-LOC\n3 York I-LOC\n\n1 Acme B-ORG\n2 won O\n",
    "languages": "en:in O\nen:New B-LOC\nen:York I-LOC\n\nen:Acme B-ORG\nen:won O\n",
    "inline with bars": "in|IN|O New|NNP|B-LOC York|NNP|I-LOC\nAcme|NNP|B-ORG won|VBD|O\n",
    "inline with parts of speech": "in/IN/O New/NNP/B-LOC York/NNP/I-LOC\nAcme/NNP/B-ORG won/VBD/O\n",
    "inline": "in/O New/B-LOC York/I-LOC\n\nAcme/B-ORG won/O \r\n",
    "inline with no prefixes": "in/O New/LOC York/LOC\nAcme/ORG won/O\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_examples(layout, write, read):
    assert read(write(LAYOUTS[layout])) == EXPECTED


@pytest.mark.parametrize(
    ("scheme", "tags"),
    [
        ("IOB2", "B-X I-X I-X B-X O B-Y"),
        ("IOB1", "I-X I-X I-X B-X O I-Y"),
        ("BIOES", "B-X I-X E-X S-X O S-Y"),
        ("BILOU", "B-X I-X L-X U-X O U-Y"),
        ("BMES", "B-X M-X E-X S-X O S-Y"),
        ("BMEWO", "B-X M-X E-X W-X O W-Y"),
        ("IOE2", "I-X I-X E-X E-X O E-Y"),
    ],
)
def test_schemes_are_recognised(scheme, tags, write, read, caplog):
    caplog.set_level("INFO", "hf_ner")
    path = write("".join(f"w{i} {tag}\n" for i, tag in enumerate(tags.split())))
    assert read(path, strict=True)[0][1:] == ("w0 w1 w2/X", "w3/X", "w5/Y")
    assert [record.levelname for record in caplog.records] == ["INFO"]
    assert f"{scheme} tags" in caplog.text


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("#oslo\tB-LOC\n#\tO\n\n# a comment\n#\tO\n", [("#oslo #", "#oslo/LOC"), ("#",)]),
        ("in O\n\u200b O\nOslo B-LOC\n", [("in \u200b Oslo", "Oslo/LOC")]),
        ("北 B-LOC\n京 I-LOC\n\u3000 O\n  O\n好 O\n", [("北京\u3000 好", "北京/LOC")]),
        ("a B-art-film\nb B-event-film\n", [("a b", "a/art-film", "b/event-film")]),
        ("in\tO\nNew York\tB-Big City\n", [("in New York", "New York/Big City")]),
        ('"\tO\nOslo\tB-LOC\n"\tO\n', [('" Oslo "', "Oslo/LOC")]),
        ('""""\tO\nOslo\tB-LOC\n","\tO\n', [('" Oslo ,', "Oslo/LOC")]),
        ("Word,Tag\nNA,B-ORG\nnull,O\nNone,O\n", [("NA null None", "NA/ORG")]),
        ("Bank B-ORG O\nof I-ORG O\nPeru I-ORG B-LOC\n", [("Bank of Peru", "Bank of Peru/ORG", "Peru/LOC")]),
        ("#\tproduct\n1\tproduct\nis\tO\n", [("# 1 is", "# 1/product")]),
        ("a\tO\tx\nb\tO\tx\n\n#oslo\tB-LOC\t\n", [("a b",), ("#oslo", "#oslo/LOC")]),
        ("in -X- _ O\nOslo -X- _ B-Big City\n", [("in Oslo", "Oslo/Big City")]),
        ("O\ti\nB-X\tb\n", [("i b", "b/X")]),
        ("在0\tO\n北0\tB-GPE\n京1\tI-GPE\n10\tO\n", [("在北京1", "北京/GPE")]),
        ("Oslo/B-LOC", [("Oslo", "Oslo/LOC")]),
        (
            "19980101-01-001-001/m 江/nr 小明/nr 在/p [上海/ns 电台/n]nt 工作/v 。/w\n",
            [("江小明在上海电台工作。", "江小明/nr", "上海电台/nt")],
        ),
        ("a B-cell-B\nb B-cell-I\nc PER-B\nd O\n", [("a b c d", "a b/B-cell", "c/PER")]),
        ("a B-cell\nb I-cell\nc B-type-B\n", [("a b c", "a b/cell", "c/type-B")]),
        ("a B-cell\nb T-cell\nc protein\nd O\n", [("a b c d", "a/B-cell", "b/T-cell", "c/protein")]),
        ("\x1b[31mé\x1b[0m O\nOslo B-LOC\n", [("\x1b[31mé\x1b[0m Oslo", "Oslo/LOC")]),
        ("I O\ne-mail O\n", [("I e-mail",)]),
        ("山西/B 相立/M 有限公司/E 生产/O\n", [("山西相立有限公司生产", "山西相立有限公司/ENTITY")]),
        ("北京/ns 上海/ns 都很大/o\n", [("北京上海都很大", "北京/ns", "上海/ns")]),
        ("北/LOC 京/LOC 大/O\n", [("北京大", "北京/LOC")]),
        ("1/2/O aspirin/B-Drug/Vaccine //O\n", [("1/2 aspirin /", "aspirin/Drug/Vaccine")]),
    ],
)
def test_awkward_tokens_and_types(content, expected, write, read):
    assert read(write(content)) == expected


@pytest.mark.parametrize(
    ("content", "kept", "kept_if_strict", "line"),
    [
        ("New I-LOC\nYork I-LOC\n", ["New York/LOC"], [], 1),
        ("Acme B-ORG\nin O\nOslo I-LOC\n", ["Acme/ORG", "Oslo/LOC"], ["Acme/ORG"], 3),
        ("Acme U-ORG\nin O\nOslo B-LOC\n", ["Acme/ORG", "Oslo/LOC"], ["Acme/ORG"], 3),
    ],
)
def test_ill_formed_runs_are_repaired_and_counted(content, kept, kept_if_strict, line, write, read, caplog):
    path = write(content)
    assert list(read(path)[0][1:]) == kept
    assert "repaired" in caplog.text
    assert f": 1 (first at {path}:{line})" in caplog.text
    assert list(read(path, strict=True)[0][1:]) == kept_if_strict


def test_declared_io_needs_no_repair(write, read, caplog):
    assert read(write("New I-LOC\nYork I-LOC\n"), scheme="io", strict=True) == [("New York", "New York/LOC")]
    assert "repaired" not in caplog.text


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("我住在北京市，他在上海的银行工作。", "gb18030"),
        ("我住在臺北市，他在銀行工作。", "big5"),
        ("私は東京に住んでいます。", "euc-jp"),
        ("我住在北京市。", "utf-16"),
        (["Das", "Café", "liegt", "in", "Köln", "–", "“", "schön", "”"], "cp1252"),
        (["plain"] * 30_000 + ["Zürich"], "utf-8"),
        (["plain"] * 30_000 + ["Zürich", "für", "Köln"], "cp1252"),
    ],
    ids=lambda value: value if isinstance(value, str) else "words",
)
def test_encodings(words, encoding, write):
    content = "".join(f"{word} O\n" for word in words).encode(encoding)
    (example,) = read_examples(write(gzip.compress(content), "data.gz"))
    assert [example.text[start:end] for start, end in example.words] == list(words)


def test_ids_documents_and_features(write):
    path = write("# newdoc id = d\n# sent_id = s1\nOslo NNP B-LOC\n\n-DOCSTART- -X- O\nhere RB O\n")
    found = [(example.id, example.document_id, example.features) for example in read_examples(path)]
    assert found == [("s1", "d", (("NNP",),)), (None, "2", (("RB",),))]


def test_xlsx(tmp_path, read):
    workbook = Workbook()
    workbook.active.append(["Notes only"])
    sheet = workbook.create_sheet("rows")
    for row in [["Export"], [], ["Sentence #", "Word", "Tag"], [1, "NA", "B-ORG"], [None, 1990, "O"], [2, "None", "O"]]:
        sheet.append(row)
    workbook.save(tmp_path / "data.xlsx")
    assert read(tmp_path / "data.xlsx") == [("NA 1990", "NA/ORG"), ("None",)]


RIVALS = "Oslo B-LOC B-LOC\nand O O\nLima B-LOC B-ORG\n"


@pytest.mark.parametrize(("column", "last"), [(2, "Lima/LOC"), ("3", "Lima/ORG"), ("-1", "Lima/ORG")])
def test_tag_column_chooses_between_rivals(column, last, write, read):
    assert read(write(RIVALS), tag_column=column) == [("Oslo and Lima", "Oslo/LOC", last)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (RIVALS, {}, "columns 2 and 3 .* --tag_column"),
        (RIVALS, {"tag_column": "9"}, "no column '9'"),
        (CLEAN + "\n#lima x B-LOC\n", {}, "data:8: expected 2 columns"),
        (CLEAN + "Lima B-ORG|B-LOC\n", {}, "data:7: .* several tags"),
        ("word,tag\nin,0\nOslo,1\n", {}, "data:2: .* --tag_names"),
        ("word,start,end,label\nOslo,3,7,LOC\n", {}, "an entity a row"),
        (CLEAN + "lost\n", {}, "data:7: expected 2 columns"),
        (CLEAN + "one too O\n", {}, "data:7: expected 2 columns"),
        (CLEAN + "Lima LOC\n", {}, "data:7: 'LOC' is not a tag"),
        (KAGGLE + ",lost,NN,\n", {}, "data:7: the tag is missing"),
        ("My own training data\n" + CLEAN, {}, "data:1: .* title"),
        (KAGGLE + ',",X,O\n,hi,X,O\n,",X,O\n', {}, "data:7: a quotation mark"),
        ((CLEAN * 2).replace("\n", "\n\n"), {}, "every row is followed by an empty one"),
        ("a/O b/O c/O d/O\ne/O f g/O\n", {}, "data:2: 'f' has no tag"),
        ("Just some prose.\nAnd some more of it.\n", {}, "no column of tags"),
        ("", {}, "no examples"),
        (b"a O\ncaf\xe9 O\n", {"encoding": "utf-8"}, "data:2: .* --encoding"),
        (bytes(range(256)) * 4, {}, "not text"),
        (gzip.compress(CLEAN.encode() * 50, mtime=0)[:-12], {}, "cut short"),
        ("".join(f"w B-T{i}\n" for i in range(5001)), {}, "limit of 5,000 entity types"),
        (CLEAN, {"scheme": "bioz"}, "--scheme bioz is unknown"),
        (CLEAN, {"encoding": "klingon"}, "--encoding klingon is unknown"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_mistakes_name_their_cause(content, options, message, write, read):
    with pytest.raises(NerError, match=message):
        read(write(content), **options)


@pytest.mark.parametrize(
    "odd", [b"Oslo B-LOC\r\r\n", b"\xef\xbb\xbfOslo B-LOC\n", b"Oslo  B-LOC \r\n", b"Oslo\tB-LOC\n"]
)
def test_an_odd_row_far_into_a_file_keeps_its_place(tmp_path, odd):
    plain = b"We O\nmet O\nAda B-PER\n\n" * 1000
    (path := tmp_path / "long.conll").write_bytes(plain + b"in O\n" + odd + b"\n" + plain)
    examples = list(read_examples(path))
    assert [example.text for example in examples] == ["We met Ada"] * 1000 + ["in Oslo"] + ["We met Ada"] * 1000
    assert [example.origin for example in examples[1000:1002]] == [f"{path}:4001", f"{path}:4004"]
    path.write_bytes(plain + odd + b"Troms\xf8 B-LOC\n")
    with pytest.raises(NerError, match=r"long\.conll:4002: the bytes here are not valid utf-8"):
        list(read_examples(path, ReadOptions(encoding="utf-8")))
