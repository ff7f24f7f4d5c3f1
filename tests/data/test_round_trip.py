"""Random texts are written in each format, by its specification or its library, and must read back as they were."""

import csv
import gzip
import io
import json
import random
import re
from itertools import accumulate
from typing import NamedTuple
from xml.sax.saxutils import escape

import bioc
import conllu
import pytest

from hf_ner import convert
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_examples
from hf_ner.data.schemes import SCHEMES
from hf_ner.data.texts import read_texts

WORDS = [
    "in",
    "Oslo",
    "Tromsø",
    "NA",
    "#tag",
    "AT&T",
    "1990",
    ",",
    '"',
    "a_b",
    "😀",
    "<3",
    "x/y",
    "don't",
    "Москва",
    "\\",
]
TYPES = ["PER", "LOC", "art-film", "GPE_LOC"]


class Text(NamedTuple):
    words: list[str]
    spans: list[tuple[int, int, str]]

    @property
    def text(self):
        return " ".join(self.words)

    def offsets(self, size=len):
        starts = [0, *accumulate(size(word) + 1 for word in self.words)]
        return [(starts[start], starts[end] - 1, label) for start, end, label in self.spans]

    def mentions(self, size=len):
        return [(*at, " ".join(self.words[s:e])) for at, (s, e, _) in zip(self.offsets(size), self.spans, strict=True)]

    def tagged(self, scheme="iob2"):
        return list(zip(self.words, SCHEMES[scheme].encode(self.spans, len(self.words)), strict=True))

    def chunks(self):
        position = 0
        for start, end, label in self.offsets():
            yield from ((self.text[position:start], None), (self.text[start:end], label))
            position = end
        yield self.text[position:], None

    def marked(self, template, quote=str):
        return "".join(template.format(quote(text), label) if label else quote(text) for text, label in self.chunks())


def random_texts(seed):
    generator = random.Random(seed)
    texts = []
    for _ in range(12):
        words = ["We", *generator.choices(WORDS, k=generator.randint(3, 9))]
        edges = sorted(generator.choices(range(1, len(words) + 1), k=4))
        ranges = [(start, end) for start, end in (edges[:2], edges[2:]) if start < end]
        texts.append(Text(words, [(*edge, generator.choice(TYPES)) for edge in ranges]))
    return texts


def utf16(text):
    return len(text.encode("utf-16-le")) // 2


def utf8(text):
    return len(text.encode())


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


def columns(scheme):
    return lambda texts: lines(lines(map("\t".join, text.tagged(scheme))) for text in texts)


def table(texts):
    output = io.StringIO()
    rows = [(number, *pair) for number, text in enumerate(texts) for pair in text.tagged()]
    csv.writer(output).writerows([("sentence_id", "word", "tag"), *rows])
    return output.getvalue()


def jsonl(size=len, shorter=0):
    def entities(text):
        return [{"start": s, "end": e - shorter, "label": t, "text": said} for s, e, t, said in text.mentions(size)]

    return lambda texts: lines(json.dumps({"text": text.text, "entities": entities(text)}) for text in texts)


def conll_u(texts):
    def token(number, word, tag):
        return dict.fromkeys(conllu.parser.DEFAULT_FIELDS) | {"id": number, "form": word, "misc": {"name": tag}}

    sentences = ([token(number, *pair) for number, pair in enumerate(text.tagged(), 1)] for text in texts)
    return "".join(conllu.TokenList(tokens, {"sent_id": "s"}).serialize() for tokens in sentences)


def conll2012(texts):
    def rows(text):
        cells = ["*"] * len(text.words)
        for start, end, label in text.spans:
            cells[start] = f"({label}*"
            cells[end - 1] = f"({label})" if end - start == 1 else "*)"
        return lines(f"doc  0  {n}  {word}  NN  *  -  -  -  -  {cells[n]}  -" for n, word in enumerate(text.words))

    return f"#begin document (doc); part 000\n{lines(map(rows, texts))}#end document\n"


def webanno(texts):
    def quote(value):
        return re.sub(r"[\\_]", r"\\\g<0>", value)

    rows = [
        "#FORMAT=WebAnno TSV 3.3",
        "#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value",
        "",
    ]
    position = 0
    for number, text in enumerate(texts, 1):
        rows += ["", "#Text=" + text.text.replace("\\", "\\\\")]
        for index, word in enumerate(text.words):
            found = [(f"[{20 * number + s}]" * (e - s > 1), label) for s, e, label in text.spans if s <= index < e]
            cells = "".join(f"*{key}\t{quote(label)}{key}" for key, label in found) or "_\t_"
            rows.append(f"{number}-{index + 1}\t{position}-{position + utf16(word)}\t{quote(word)}\t{cells}\t")
            position += utf16(word) + 1
    return lines(rows)


def halves(text):
    return text.words[0], " ".join(text.words[1:])


def pubtator(texts):
    return lines(
        lines([f"{n}|t|{halves(text)[0]}", f"{n}|a|{halves(text)[1]}"])
        + lines(f"{n}\t{start}\t{end}\t{said}\t{label}\tD1" for start, end, label, said in text.mentions())
        for n, text in enumerate(texts)
    )


def bioc_file(dumps, size):
    def document(number, text):
        title, abstract = halves(text)
        passages = [bioc.BioCPassage.of_text(title, 0), bioc.BioCPassage.of_text(abstract, size(title) + 1)]
        for start, end, label, said in text.mentions(size):
            annotation = bioc.BioCAnnotation()
            annotation.id, annotation.text, annotation.infons = str(start), said, {"type": label}
            annotation.add_location(bioc.BioCLocation(start, end - start))
            passages[1].add_annotation(annotation)
        result = bioc.BioCDocument.of_passages(*passages)
        result.id = str(number)
        return result

    return lambda texts: dumps(bioc.BioCCollection.of_documents(*map(document, range(len(texts)), texts)))


def bioc_json(collection):
    from bioc import biocjson

    return biocjson.dumps(collection)


def snips(texts):
    def chunks(text):
        return [{"text": piece} | ({"entity": label} if label else {}) for piece, label in text.chunks() if piece]

    return json.dumps({"Travel": [{"data": chunks(text)} for text in texts]}, indent=1)


def dygie(texts):
    def document(text):
        spans = [[start, end - 1, label] for start, end, label in text.spans]
        return {"doc_key": "d", "sentences": [text.words[:1], text.words[1:]], "ner": [[], spans]}

    return lines(json.dumps(document(text)) for text in texts)


def spacy_json(texts):
    sentences = [{"tokens": [{"orth": word, "ner": tag} for word, tag in text.tagged("bilou")]} for text in texts]
    return json.dumps([{"id": 0, "paragraphs": [{"sentences": sentences}]}])


def docbin(texts):
    spacy = pytest.importorskip("spacy")
    vocab = spacy.vocab.Vocab()
    docs = [
        spacy.tokens.Doc(vocab, t.words, [True] * (len(t.words) - 1) + [False], ents=[tag for _, tag in t.tagged()])
        for t in texts
    ]
    return spacy.tokens.DocBin(docs=docs).to_bytes()


def presidio(texts):
    keys = ("start_position", "end_position", "entity_type", "entity_value")
    spans = [[dict(zip(keys, mention, strict=True)) for mention in text.mentions()] for text in texts]
    return json.dumps([{"full_text": text.text, "spans": found} for text, found in zip(texts, spans, strict=True)])


def rasa(template):
    head = 'version: "3.1"\nnlu:\n- intent: travel\n  examples: |\n'
    return lambda texts: head + lines(f"    - {text.marked(template)}" for text in texts)


def enamex(head, line, tail):
    template = '<ENAMEX TYPE="{1}">{0}</ENAMEX>'
    return lambda texts: head + lines(line.format(text.marked(template, escape)) for text in texts) + tail


def hipe(texts):
    rows = (lines(f"{word}\t{tag}\t{tag}\t_" for word, tag in text.tagged()) for text in texts)
    return "TOKEN\tNE-COARSE-LIT\tNE-FINE-LIT\tMISC\n" + lines(f"# hipe2022:document_id = d\n{row}" for row in rows)


WRITERS = {
    **{f"conll {scheme}": columns(scheme) for scheme in ("iob2", "bioes", "bilou", "bmes", "ioe2")},
    "conll hipe": hipe,
    "csv": table,
    "inline": lambda texts: lines(" ".join(map("/".join, text.tagged())) for text in texts),
    "json": jsonl(),
    "json utf16": jsonl(utf16),
    "json bytes": jsonl(utf8),
    "json inclusive": jsonl(shorter=1),
    "json bioc": bioc_file(bioc_json, len),
    "json dygie": dygie,
    "json presidio": presidio,
    "json snips": snips,
    "json spacy": spacy_json,
    "conllu": conll_u,
    "conll2012": conll2012,
    "webanno": webanno,
    "pubtator": pubtator,
    "bioc": bioc_file(bioc.dumps, len),
    "bioc bytes": bioc_file(bioc.dumps, utf8),
    "chip": lambda texts: lines(
        "|||".join([text.text, *(f"{s}    {e - 1}    {label}" for s, e, label in text.offsets()), ""]) for text in texts
    ),
    "spacy": docbin,
    "rasa": rasa("[{}]({})"),
    "rasa objects": rasa('[{}]{{"entity": "{}", "role": "to"}}'),
    "enamex": enamex("<corpus><document><p>\n", "  <sentence>{}</sentence>", "</p></document></corpus>\n"),
    "enamex lines": enamex('<DOC DOCNO="d">\n', "{}", "</DOC>\n"),
    "boson": lambda texts: lines(text.marked("{{{{{1}:{0}}}}}") for text in texts),
    "yedda": lambda texts: lines(text.marked("[@{}#{}*]") for text in texts),
}


@pytest.mark.parametrize("name", WRITERS)
def test_what_is_written_reads_back(name, write, caplog):
    for seed in range(8):
        texts = random_texts(seed)
        content = WRITERS[name](texts)
        if isinstance(content, str):
            content = content.replace("\r\n", "\n").replace("\n", "\r\n" if seed % 4 > 1 else "\n").encode()
        path = write(gzip.compress(content) if seed % 2 else content)
        options = ReadOptions(format=name.split()[0] if seed == 7 else None)
        found = [(e.text, [(x.start, x.end, x.label) for x in e.entities]) for e in read_examples(path, options)]
        assert found == [(text.text, text.offsets()) for text in texts], seed
        assert [example.text for example in read_texts(path)] == [text.text for text in texts], seed
    assert not caplog.text


@pytest.mark.parametrize(
    "name",
    ["a.jsonl", "a.conll", "a.csv", "a.tsv", "a.xlsx", "a.parquet", "a.spacy", "brat", "doccano", "label-studio"],
)
def test_what_convert_writes_reads_back(name, write, tmp_path):
    if name == "a.spacy":
        pytest.importorskip("spacy")
    texts = [*random_texts(0), Text(["=1", "in", "\r\n", "Oslo", "FC"], [(0, 1, "PER"), (3, 5, "ORG"), (3, 4, "LOC")])]
    texts += [Text(["'=1", "Oslo"], [(0, 1, "PER"), (1, 2, "LOC")])]
    source = write(jsonl()(texts))
    convert(source, tmp_path / name, to=None if "." in name else name, layers=name == "a.conll")
    found = [(e.text, [(x.start, x.end, x.label) for x in e.entities]) for e in read_examples(tmp_path / name)]
    assert found == [(text.text, text.offsets()) for text in texts]


def test_our_tsv_holds_line_ends(write, read, tmp_path):
    source = write(jsonl()([Text(["a\r\nb", "Oslo", "\n"], [(1, 2, "LOC")])]))
    convert(source, tmp_path / "a.tsv")
    assert read(tmp_path / "a.tsv") == [("a\r\nb Oslo \n", "Oslo/LOC")]


def test_partial_labels_stay_partial_through_label_studio(write, tmp_path):
    convert(write(jsonl()(random_texts(0))), tmp_path / "a.json", to="label-studio", complete_for="PER")
    found = read_examples(tmp_path / "a.json", ReadOptions(tag_column="predictions"))
    assert {example.complete_for for example in found} == {("PER",)}
