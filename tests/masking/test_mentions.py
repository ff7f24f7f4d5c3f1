"""What is masked in a text, given what the model found in it."""

import hmac
import sys

import pytest

import hf_ner
from hf_ner import Masker, NerError, NerPipeline, Rules, Schema, Span
from tests.masking.marked import Marked

KEY = "0123456789abcdef"


@pytest.mark.parametrize(
    ("found", "other", "expected"),
    [
        ("[Ada Lovelace|PER]", "ADA  LOVELACE, ada\nlovelace or Ａｄａ Lóve\u200blace?", "[PER], [PER] or [PER]?"),
        ("[Ada Lovelace|PER]", "Lovelace's notes; lovelace; the Lovelaces", "[PER]'s notes; [PER]; the [PER]"),
        (
            "[Ada Lovelace|PER]",
            "Ask A D A, not Adam in Canada or an ad a day",
            "Ask [PER], not Adam in Canada or an ad a day",
        ),
        ("[Ada Lovelace|PER]", "to alovelace@x.org, #AdaLovelace, ada_1815", "to [PER]@x.org, #[PER], [PER]_1815"),
        ("[Will Brown|PER]", "Brown will buy brown shoes for WILL", "[PER] will buy brown shoes for [PER]"),
        ("[Will Brown|PER]", "Write to brown@x.org now", "Write to [PER]@x.org now"),
        ("[Mark Young|PER] [Wei Li|PER]", "To myoung@x.org and wli88@x.org", "To [PER]@x.org and [PER]88@x.org"),
        ("[Ann Long|PER] [Tom Hat|PER]", "That went along", "That went along"),
        ("[mark|PER]", "tell mark about marketing", "tell [PER] about marketing"),
        ("[Dr Eva van Dam|PER]", "The Dr took a van to Dam", "The Dr took a van to [PER]"),
        ("[Sean O'Brien|PER]", "O’Brien left", "[PER] left"),
        ("[Anita Das|PER]", "Das says das ist gut", "[PER] says das ist gut"),
        ("[Goodman|PER]", "a good man", "a good man"),
        ("[US|LOC]", "Join us in the U.S. Us too", "Join us in the [LOC]. Us too"),
        ("[Bank of Verdania|ORG]", "The Bank of a Verdania man", "The Bank of a [ORG] man"),
        ("[Entertainment Weekly|ORG]", "weekly entertainment news", "weekly entertainment news"),
        ("[0490 75 40 81|TEL]", "Call +32490754081 or 0490-754081.", "Call +[TEL] or [TEL]."),
        ("[79|AGE]", "79 in 1979, at 7.9", "[AGE] in 1979, at 7.9"),
        ("[王小明|PER]", "昨天王小明和王 小明，小明，老王，王先生", "昨天[PER]和[PER]，[PER]，[PER]，[PER]"),
        ("[王小明|PER]", "国王的路很小，明天去", "国王的路很小，明天去"),
        ("[美|LOC]", "很美丽", "很美丽"),
        ("[约翰·史密斯|PER]", "史密斯说", "[PER]说"),
        ("[김철수|PER]", "철수는 갔다", "[PER]는 갔다"),
        ("[北京|LOC]", r'{"a": "\u5317\u4eac"} /?q=%E5%8C%97%E4%BA%AC', '{"a": "[LOC]"} /?q=[LOC]'),
        ("[Zoë|PER] [Tom|PER]", r"Zo&euml; in C:\tom", r"[PER] in C:\[PER]"),
    ],
)
def test_other_mentions_are_masked_and_other_words_are_not(found, other, expected):
    tagger = Marked(found)
    masked = Masker(tagger)([other, *tagger.texts, other], document_ids=[1, 1, 2])
    assert masked[0] == expected
    assert masked[2] == other


def test_the_texts_of_a_document_need_not_be_neighbours():
    tagger = Marked("I am [Ada|PER]", "I am [Bob|PER]")
    texts = ["Bob and Ada", "Bob and Ada", "Bob and Ada", *tagger.texts]
    masked = Masker(tagger, placeholder="number")(texts, document_ids=["a", None, "b", "a", "b"])
    assert masked == ["Bob and [PER_1]", "Bob and Ada", "[PER_1] and Ada", "I am [PER_1]", "I am [PER_1]"]


@pytest.mark.parametrize(
    ("text", "types", "expected"),
    [
        ("[[Lima|LOC] Post|ORG] left", "all", "[ORG] left"),
        ("[[Lima|LOC] Post|ORG] left", "LOC", "[LOC] Post left"),
        ("[Ada|PER1] and Bob [Byron|PER1]", "PER", "[PER] and Bob [PER]"),
        ("[Ada|PER] [Bob|PER]", "PER", "[PER] [PER]"),
    ],
)
def test_nested_and_discontinuous_entities(text, types, expected):
    tagger = Marked(text)
    assert hf_ner.mask(tagger, tagger.texts[0], types) == expected


def test_no_match_of_the_rules_and_no_entity_loses_to_another():
    tagger = Marked("At [12 rue du 8 mai|ADDRESS]: uno dos tres")
    rules = Rules(patterns={"NUMBER": r"\d+", "PER": ["uno dos", "dos tres"]})
    assert Masker(rules.wrap(NerPipeline(tagger)))(tagger.texts) == ["At [ADDRESS]: [PER]"]
    assert Masker(rules, "PER")("uno dos tres 12") == "[PER] 12"


def test_a_type_stands_for_those_under_it_and_a_coarser_answer_may_be_it():
    tagger = Marked(
        "[Ada|Artist], [Bob|Athlete], [Eve|Person], [Oslo|City]", parents={"Artist": "Person", "Athlete": "Person"}
    )
    assert Masker(tagger, "Person")(tagger.texts) == ["[Person], [Person], [Person], Oslo"]
    assert Masker(tagger, "Artist")(tagger.texts) == ["[Artist], Bob, [Artist], Oslo"]
    assert Masker(tagger)(tagger.texts) == ["[Person], [Person], [Person], [City]"]


@pytest.mark.parametrize(
    ("types", "message"), [("per", "Did you mean PER"), ("LOC,PRE", "'PRE'"), ([], "Name a type"), ("", "''")]
)
def test_a_type_that_the_model_lacks_is_refused(types, message):
    with pytest.raises(NerError, match=message):
        Masker(Marked("[Oslo|LOC]"), types)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Byron met [Ada Lovelace|PER] and [Bob Byron|PER]; [Mrs Lovelace|PER], ada",
            "[PER_1] met [PER_2] and [PER_1]; [PER_2], [PER_2]",
        ),
        ("[Dear Ada Byron|PER], or [Ada Byron|PER]: Byron", "[PER_1], or [PER_1]: [PER_1]"),
        ("[Ada Smith|PER], [Bob Smith|PER], Smith", "[PER_1], [PER_2], [PER_3]"),
        ("[Jordan|PER] in [Oslo|LOC] or [JORDAN|LOC]", "[PER_1] in [LOC_1] or [PER_1]"),
        ("[1/11/2020|DATE] to [11/1/2020|DATE]", "[DATE_1] to [DATE_2]"),
    ],
)
def test_a_number_stands_for_one_name_throughout(text, expected):
    tagger = Marked(text)
    assert Masker(tagger, placeholder="number")(tagger.texts) == [expected]


def test_a_number_that_the_document_already_has_is_passed_over():
    masker = Masker(Rules({"Ada": "PER", "Bob": "PER"}), placeholder="number")
    assert masker(["Ada and Bob", "[PER_1] and [per_3]"], [0, 0]) == ["[PER_2] and [PER_4]", "[PER_1] and [per_3]"]


def test_a_hash_is_the_hmac_of_the_name(monkeypatch, tmp_path):
    rules, expected = Rules({"Ada Lovelace": "PER"}, ignore_case=True), hmac.new(KEY.encode(), b"adalovelace", "sha256")
    expected = [f"[PER_{expected.hexdigest()[:16]}]"] * 2
    monkeypatch.setenv("HF_NER_MASK_KEY", KEY)
    assert Masker(rules, placeholder="hash")(["Ada Lovelace", "ADA  LOVELACE"]) == expected
    monkeypatch.setenv("HF_NER_MASK_KEY", KEY[::-1])
    assert Masker(rules, placeholder="hash")("Ada Lovelace") not in expected
    (tmp_path / "key").write_bytes(f"\ufeff{KEY}\r\n".encode())
    assert Masker(rules, placeholder="hash", key_file=tmp_path / "key")("Ada Lovelace") in expected


@pytest.mark.parametrize(("variable", "file"), [("", None), ("sesame", None), (KEY, "sesame" * 4)])
def test_a_hash_has_no_default_key_and_never_shows_one(monkeypatch, variable, file):
    monkeypatch.setenv("HF_NER_MASK_KEY", variable)
    with pytest.raises(NerError, match="key") as error:
        Masker(Rules({"Ada": "PER"}), placeholder="hash", key_file=file)
    assert "sesame" not in str(error.value)


def test_a_near_miss_joins_its_neighbour_and_is_looked_for_elsewhere():
    class Doubting:
        schema = Schema(["LOC", "PER"])

        def tag(self, documents, options):
            doubts = [(4, 7, {"PER": 0.2}), (8, 11, {"PER": 0.2}), (14, 18, {"PER": 0.001, "LOC": 0.4})]
            return (
                [Span(0, 3, "PER", 0.9), *(Span(*at, None, 0.4, {"types": t}) for *at, t in doubts)] for _ in documents
            )

    text = "Ada the Zqk , Lima; the zqk"
    assert Masker(Doubting(), "PER")(text) == "[PER] , Lima; the [PER]"
    assert Masker(Doubting(), threshold={"PER": 0.5})(text) == "[PER] the Zqk , [LOC]; the zqk"


def test_the_work_grows_with_the_document_and_no_faster():
    def calls(people):
        names = ["Z" + "".join("bcdfgkmnpq"[int(digit)] for digit in f"{number:04}") for number in range(people)]
        text, count = " ".join(f"Ada {name} met {name.lower()}@x.org." for name in names), 0

        def trace(*_):
            nonlocal count
            count += 1
            return trace

        masker = Masker(Rules(patterns={"PER": r"Ada Z\w+"}), placeholder="number")
        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            masked = masker(text)
        finally:
            sys.settrace(previous)
        assert masked.endswith(f"[PER_{people}] met [PER_{people}]@x.org.")
        return count

    assert calls(400) < 4.2 * calls(100)
