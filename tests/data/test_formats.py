"""What each format's specification allows beyond the plain case of test_round_trip.py."""

import json
import sys

import pytest

from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_examples
from hf_ner.data.texts import read_texts
from hf_ner.modeling.errors import NerError


def rows(*lines):
    """`→` is a tab."""
    return "".join(f"{line}\n" for line in lines).replace("→", "\t")


def conllu(*tokens):
    return rows(*("{}→{}→_→_→_→_→_→_→_→{}".format(*token.split()) for token in tokens))


def conll2012(*tokens):
    return rows(*("d 0 0 {} NN * - - - - {} -".format(*token.split()) for token in tokens))


def bioc(content, head=""):
    return f"{head}<collection><document><id>7</id>{content}</document></collection>"


def annotation(text, *places):
    locations = "".join(f'<location offset="{start}" length="{length}"/>' for start, length in places)
    return f'<annotation id="1"><infon key="type">LOC</infon>{locations}<text>{text}</text></annotation>'


OSLO = [("in Oslo", "Oslo/LOC")]
NORNE = conllu("1 in name=O", "2 Oslo SpaceAfter=No|name=B-LOC", "3 . name=O")
GENTLE = rows("1-1→0-2→in→_", "1-2→3-6→New→LOC[1]", "1-3→7-11→York→LOC[1]")
HIPE = rows("TOKEN→NE-COARSE-LIT", "# doc = 1", "in→O", "Oslo→B-loc")
WEBANNO = rows("#FORMAT=WebAnno TSV 3.3", "#T_SP=custom.Span|label", "", "")
TWO_LAYERS = rows("#FORMAT=WebAnno TSV 3.3", "#T_SP=custom.A|a", "#T_SP=custom.B|b", "", "1-1→0-4→Oslo→LOC→new")
READ = {
    "klue": (
        rows("## 컬럼명 : CHAR→NE_TAG", "## 1→S-서울에 가", "서→B-LC", "울→I-LC", "에→O", " →O", "가→O"),
        [("서울에 가", "서울/LC")],
    ),
    "latin characters": (rows("i→O", "n→O", " →O", "N→B-LOC", "Y→I-LOC"), [("in NY", "NY/LOC")]),
    "characters after their tags": (rows("O→i", "O→n", "O→ ", "B-LOC→N", "I-LOC→Y"), [("in NY", "NY/LOC")]),
    "an entity a row": (
        rows("Row,Text,Start,End,Label", "1,Oslo or Lima,0,4,LOC", "2,no one,,,", "3,Oslo or Lima,8,12,LOC"),
        [("Oslo or Lima", "Oslo/LOC", "Lima/LOC"), ("no one",)],
    ),
    "a record that says what it counts": (
        '{"text": "😀 Oslo", "label": [[3, 7, "LOC"]], "offsets": "utf16"}',
        [("😀 Oslo", "Oslo/LOC")],
    ),
    "pubtator, a space after the title": (rows("1|t|in ", "1|a|Oslo ", "1→3→7→Oslo→LOC"), OSLO),
    "pubtator, which counts that space": (rows("1|t|in ", "1|a|Oslo", "1→4→8→Oslo→LOC"), [("in  Oslo", "Oslo/LOC")]),
    "an entity an object": ('[{"text": "in Oslo", "entity_type": "LOC", "start": 3, "end": 7}]', OSLO),
    "a line end in a quoted cell": ('text\tlabel\n"in\nOslo"\t[[3, 7, "LOC"]]\n', [("in\nOslo", "Oslo/LOC")]),
    "doccano in Chinese": (
        '{"text": "在北京工作", "entities": [{"start_offset": 1, "end_offset": 3, "label": "LOC"}]}\n' * 2,
        [("在北京工作", "北京/LOC")] * 2,
    ),
    "spacy in Chinese": ('["在北京工作", {"entities": [[1, 3, "LOC"]]}]\n' * 2, [("在北京工作", "北京/LOC")] * 2),
    "kmou": (
        rows("서울→서울→NNP→B-LOC", "_→_→_→I-LOC", "시청→시청→NNG→I-LOC", "에→에→JKB→O"),
        [("서울 시청에", "서울 시청/LOC")],
    ),
    "an underscore among Korean words": (rows("서울→NNP→B-LOC", "_→SW→O", "가→VV→O"), [("서울 _ 가", "서울/LOC")]),
    "hipe, two columns": (HIPE, [("in Oslo", "Oslo/loc")]),
    "hipe": (
        rows("TOKEN→NE-COARSE-LIT→NE-FINE-LIT→MISC", "Oslo→B-loc→B-loc.adm→NoSpaceAfter|LED0", "#→O→O→_", "1→O→O→_"),
        [("Oslo# 1", "Oslo/loc")],
    ),
    "conllu": (NORNE, [("in Oslo.", "Oslo/LOC")]),
    "conllu, tags on entities only": (conllu("1 in _", "1.1 is _", "2 Oslo NE=U-LOC"), OSLO),
    "conllu, bare tags": (conllu("1 in O", "2 Oslo B-LOC"), OSLO),
    "conllu, the text as given": (
        "# text = in\u00a0Oslo\n" + conllu("1 in NER=O", "2 Oslo NER=LOC"),
        [("in\u00a0Oslo", "Oslo/LOC")],
    ),
    "conllu, contractions": (
        conllu(
            "1-2 du _", "1 de ne=O", "2 le ne=B-LOC", "3 Havre ne=I-LOC", "4-5 Ada's _", "4 Ada ne=B-PER", "5 's ne=O"
        ),
        [("du Havre Ada's", "du Havre/LOC", "Ada/PER")],
    ),
    "conllu plus": (rows("# global.columns = ID FORM X:NE", "1→in→O", "2→Oslo→B-LOC"), OSLO),
    "conll2012, nested": (
        conll2012("Bank (ORG*", "of *", "Peru (GPE))"),
        [("Bank of Peru", "Bank of Peru/ORG", "Peru/GPE")],
    ),
    "webanno, rows only": (GENTLE, [("in New York", "New York/LOC")]),
    "webanno, stacked and escaped": (
        WEBANNO + rows("#Text=Oslo FC", r"1-1→0-4→Oslo→A\|B[1]|LOC[2]|*[3]", r"1-2→5-7→FC→A\|B[1]"),
        [("Oslo FC", "Oslo FC/A|B", "Oslo/LOC")],
    ),
    "webanno, part of a token": (
        WEBANNO + rows("#Text=😀Oslos", "1-1→10-17→😀Oslos→_", "1-1.1→12-16→Oslo→LOC"),
        [("😀Oslos", "Oslo/LOC")],
    ),
    "webanno, across sentences": (
        WEBANNO + rows("#Text=St.", "1-1→0-3→St.→LOC[1]", "", "#Text=Ives", "2-1→4-8→Ives→LOC[1]", "", "3-1→9-10→!→_"),
        [("St. Ives", "St. Ives/LOC"), ("!",)],
    ),
    "webanno, beside grammar": (
        rows("#FORMAT=WebAnno TSV 3.2", "#T_SP=a.api.lexmorph.POS|PosValue", "#T_SP=custom.Art|Art", "#T_RL=r|x|BT_y")
        + rows("", "#Text=in", "#Text=Oslo", "1-1→0-2→in→IN→_→x→1-2", "1-2→3-7→Oslo→NN→LOC→_→_"),
        [("in\nOslo", "Oslo/LOC")],
    ),
    "pubtator, no concept and a relation": (rows("1|t|in Oslo", "1|a|", "1→3→7→Oslo→LOC", "1→CID→D1→D2"), OSLO),
    "bioc, sentences": (
        bioc(
            "<passage><offset>9</offset><sentence><offset>9</offset><text>in</text></sentence>"
            f"<sentence><offset>20</offset><text>Oslo</text></sentence></passage>{annotation('Oslo', (20, 4))}",
            '<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE collection SYSTEM "BioC.dtd">',
        ),
        OSLO,
    ),
    "bioc, a passage whose offset counts escapes": (
        bioc(
            "<passage><offset>0</offset><text>I&apos;m</text></passage>"
            f"<passage><offset>9</offset><text>now in Oslo</text>{annotation('Oslo', (11, 4))}</passage>"
        ),
        [("I'm now in Oslo", "Oslo/LOC")],
    ),
    "boson, nested": ("{{org:{{loc:北京}}大学}}}}好\n", [("北京大学}}好", "北京大学/org", "北京/loc")]),
    "yedda, nested": ("[@ada] [@[$Oslo#LOC*] #1 FC#ORG*]\n", [("[@ada] Oslo #1 FC", "Oslo #1 FC/ORG", "Oslo/LOC")]),
    "a part of speech called t": ("in|t|O\nOslo|ns|B-LOC\n", OSLO),
    "marks among columns": ("{{a:b}} O\n[@c#D*] O\nOslo B-LOC\n", [("{{a:b}} [@c#D*] Oslo", "Oslo/LOC")]),
    "rasa": (
        rows("nlu:", "- synonym: a", "  examples: |", "    - b", "- intent: go", "  examples:", "  - text: |")
        + rows('      [1] [NYC](city:New York) [Oslo][{"entity": "a"}, {"entity": "b"}]', "    metadata: {k: v}"),
        [("[1] NYC Oslo", "NYC/city", "Oslo/a", "Oslo/b")],
    ),
    "rasa's json": (
        '{"rasa_nlu_data": {"common_examples": [{"text": "in Oslo", "entities": '
        '[{"start": 3, "end": 7, "value": "Oslo", "entity": "LOC"}]}]}}',
        OSLO,
    ),
    "muc": (
        rows("<DOC>", "<DOCNO> 1 </DOCNO>", "<TEXT>", '<p> AT&T paid <NUMEX TYPE="MONEY">$3</NUMEX>', "today.")
        + rows("<p>No.", "</TEXT>", "<TRAILER>end</TRAILER>", "</DOC>"),
        [("AT&T paid $3\ntoday.", "$3/MONEY"), ("No.",)],
    ),
    "ontonotes": (
        rows('<DOC DOCNO="a">', '<ENAMEX TYPE="GPE" S_OFF="4" E_OFF="1">pro-Oslos</ENAMEX>', "</DOC>"),
        [("pro-Oslos", "Oslo/GPE")],
    ),
    "snips nlu": (
        '{"intents": {"go": {"utterances": [{"data": [{"text": "in "}, '
        '{"text": "Oslo", "entity": "LOC", "slot_name": "to"}]}, {"data": [{"text": "hi", "note": 1}]}]}}}',
        [*OSLO, ("hi",)],
    ),
}


@pytest.mark.parametrize("name", READ)
def test_files_are_read_with_no_flags(name, write, read):
    content, expected = READ[name]
    assert read(write(content)) == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (NORNE, {"tag_column": 10}, "Oslo/LOC"),
        (NORNE, {"format": "conll"}, "Oslo/LOC"),
        (conllu("1 Oslo a=B-LOC|b=B-ORG"), {"tag_column": "b"}, "Oslo/ORG"),
        (GENTLE, {"tag_column": 4}, "New York/LOC"),
        (TWO_LAYERS, {"tag_column": "b"}, "Oslo/new"),
        (HIPE, {"tag_column": 2}, "Oslo/loc"),
        (HIPE.replace("NE-COARSE-LIT", "KIND"), {"tag_column": 2}, "Oslo/loc"),
        ("in _\nOslo LOC\n", {"tag_column": 2}, "Oslo/LOC"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_flags_that_messages_advise_read_rightly(content, options, expected, write, read):
    assert read(write(content), **options)[0][1:] == (expected,)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (conllu("1 Oslo a=B-LOC|b=B-ORG"), "tags in a and b. Choose with --tag_column a"),
        (conllu("1 Oslo NamedEntity=Yes"), r"data:1: found no labels, as entities or as tags\.$"),
        (NORNE + "4\tlost\n", "data:4: expected 10 columns"),
        (conll2012("Bank (ORG*", "of *"), "data:1: the entity is not closed"),
        (conll2012("a *", "b *)"), "data:2: .* closes no entity"),
        (conll2012("[WORD] (GPE)"), "skeleton"),
        (TWO_LAYERS, r"columns 4 \(a\), 5 \(b\).* --tag_column"),
        (GENTLE.replace("New", ""), "data:2: expected a WebAnno row"),
        ("T1\tLOC 0 4\tOslo\n", "NAME.txt and NAME.ann"),
        (GENTLE + "1-4\t12-13\n", "data:4: expected a WebAnno row"),
        (rows("TOKEN→NE-COARSE-LIT", "in→_", "Oslo→_"), "masked"),
        (rows("1|t|in Oslo", "2→3→7→Oslo→LOC"), "data:2: .* does not belong"),
        (rows("1|t|in Oslo", "1→3→x→Oslo→LOC"), "data:2: a mention needs"),
        (rows("北京|||0 1 LOC|||", "上海|||0 LOC|||"), "data:2: '0 LOC' is not a start"),
        (bioc("<passage>"), "not valid XML"),
        (bioc("<passage><offset>x</offset></passage>"), "expected BioC XML"),
        (bioc("&a;", '<!DOCTYPE collection [<!ENTITY a SYSTEM "other.txt">]>'), "declares XML entities"),
        ('<!DOCTYPE d [<!ENTITY a "b">]><ENAMEX TYPE="X">&a;</ENAMEX>', "declares XML entities"),
        ('<s>\n<ENAMEX TYPE="X">a</s>', "data:2: the entity is not closed"),
        ("{{a:b}}\n{{loc:北京\n", "data:2: .* no partner"),
        (rows("nlu:", "- intent: a", "  examples: |", "    - a", "    - [b]{oops}"), "data:5: expected an entity"),
        ("sentence,word,tag\n1,in,O\n1,,B-LOC\n", "data:3: the word of this LOC entity is missing"),
        ("sentence,word,tag\n1,,O\n1,,B-LOC\n1,,I-LOC\n1,,O\n", "data:3: the word of this LOC entity is missing"),
        ('id,text,entities\n1,Oslo,"[[0, 4, ""LOC""]]"\nThe end\n', "data:3: the row has 1 cells"),
        ("in _\nOslo LOC\n", "If column 2 holds them, say so with --tag_column 2"),
        ("in IN\nOslo NNP\n", "^(?!.*--).*no column of tags"),
        ('{"numbers": [1, 2]}', '^(?!.*--).*no "text"'),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_mistakes_name_their_cause(content, message, write, read):
    with pytest.raises(NerError, match=message):
        read(write(content))


@pytest.mark.parametrize(
    "content",
    [
        bioc(f"<passage><offset>0</offset><text>a b c</text>{annotation('a c', (0, 1), (4, 1))}</passage>"),
        '[{"sentence": ["a", "b", "c"], "ner": [{"index": [0, 2], "type": "LOC"}]}]',
    ],
    ids=["bioc", "w2ner"],
)
def test_discontinuous_entities_keep_their_fragments(content, write):
    (example,) = read_examples(write(content), verbatim=True)
    assert [entity.fragments for entity in example.entities] == [((0, 1), (4, 5))]


def test_documents_and_sentences_keep_their_ids(write):
    (example,) = read_examples(write("# newdoc id = d\n# sent_id = s\n" + NORNE))
    assert (example.id, example.document_id) == ("s", "d")
    (example,) = read_examples(write(HIPE.replace("doc =", "hipe2022:document_id =")))
    assert example.document_id == "1"


def test_the_other_labels_of_hipe_are_no_features(write):
    (example,) = read_examples(write(READ["hipe"][0]))
    assert example.features == ()


def test_tokens_that_spacy_left_open_are_unknown(write):
    tokens = [{"orth": "Oslo", "ner": "U-LOC"}, {"orth": ",", "ner": "O"}, {"orth": "Lima", "ner": "-"}]
    document = {"id": 0, "paragraphs": [{"raw": "Oslo, Lima", "sentences": [{"tokens": tokens}]}]}
    (example,) = read_examples(write(json.dumps([document])))
    assert (example.text, example.unknown) == ("Oslo, Lima", ((6, 10),))


def test_a_docbin_has_entities_or_span_groups(write, read):
    spacy = pytest.importorskip("spacy")
    doc = spacy.tokens.Doc(spacy.vocab.Vocab(), ["Oslo", "FC"], [True, False])
    doc.spans["sc"] = [doc.char_span(0, 7, "ORG"), doc.char_span(0, 4, "LOC")]
    assert read(write(spacy.tokens.DocBin(docs=[doc]).to_bytes())) == [("Oslo FC", "Oslo FC/ORG", "Oslo/LOC")]
    doc.set_ents([doc.char_span(0, 4, "GPE")], default="missing")
    path = write(spacy.tokens.DocBin(docs=[doc]).to_bytes())
    (example,) = read_examples(path)
    assert ([entity.label for entity in example.entities], example.unknown) == (["GPE"], ((5, 7),))
    assert len(next(read_examples(path, ReadOptions(tag_column="sc"))).entities) == 2


def test_a_docbin_without_spacy_names_the_extra(write, read, monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy.tokens", None)
    with pytest.raises(NerError, match=r"pip install 'hf-ner\[spacy\]'"):
        read(write(b"x\x9c", "dev.spacy"))


def test_folders_of_yedda_and_rasa(write, read, tmp_path):
    write("in Oslo\n", "yedda/train.txt")
    write("in [@Oslo#LOC*]\n", "yedda/train.ann")
    write("[@Lima#LOC*]\n", "yedda/test.ann")
    write("nlu:\n- intent: go\n  examples: |\n    - in [Oslo](LOC)\n", "rasa/nlu.yml")
    write("stories: []\n", "rasa/stories.yml")
    assert read(tmp_path / "yedda", "train") == read(tmp_path / "yedda/train.ann") == read(tmp_path / "rasa") == OSLO


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (conllu("1 in _", "2 Oslo _"), ["in Oslo"]),
        ("Dear {{name:first}},\nwe met\nin Oslo\n", ["Dear {{name:first}},", "we met", "in Oslo"]),
        ('{"data": [{"text": "one"}, {"text": "two"}]}', ["one", "two"]),
    ],
    ids=["conllu", "a template", "a wrapped list"],
)
def test_files_with_no_labels_give_their_texts(content, texts, write):
    assert [
        example.text for example in read_texts(write(content, "data.json" if content[0] == "{" else "data"))
    ] == texts


@pytest.mark.parametrize(
    "content", ["in\tO\n\tB-LOC\nOslo\tO\n", '{"tokens": ["in", "", "Oslo"], "ner_tags": ["O", "B-LOC", "O"]}']
)
def test_an_empty_word_is_no_entity(content, write, caplog):
    (example,) = read_examples(write(content), verbatim=True)
    assert example.entities == ()
    assert "words are all empty" in caplog.text
