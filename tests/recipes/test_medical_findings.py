import pytest

from recipes.medical_findings.run import make_record
from tests.recipes.marked import tagged


def fields(marked, *names):
    return [tuple(finding[name] for name in names) for finding in make_record(*tagged(marked))["findings"]]


def test_a_finding_gives_its_body_part_to_its_disease():
    assert make_record(*tagged("[[左肺上叶|BODY][鳞癌|DISEASE]|FINDING]，伴[咳嗽|SYMPTOM]。")) == {
        "findings": [
            {"condition": "鳞癌", "kind": "disease", "site": "左肺上叶", "side": "left", "status": "present"},
            {"condition": "咳嗽", "kind": "symptom", "site": None, "side": None, "status": "present"},
        ]
    }


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("[[双肾|BODY]可见[囊肿|DISEASE]|FINDING]", [("双肾", "both")]),
        ("[[[右肺|BODY]下叶|BODY][结节|SYMPTOM]|FINDING]", [("右肺下叶", "right")]),
        ("[[直肠|BODY][腺癌|DISEASE]伴[[肝|BODY][转移瘤|DISEASE]|FINDING]|FINDING]", [("直肠", None), ("肝", None)]),
        ("[左肾|BODY]正常，有[高血压|DISEASE]", [(None, None)]),
        ("[胆囊[结石|DISEASE]|FINDING]", [(None, None)]),
        ("[心脏|BODY]大小正常", []),
    ],
)
def test_a_site_comes_only_from_nesting(marked, expected):
    assert fields(marked, "site", "side") == expected


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("否认[肝炎|DISEASE]、[结核|DISEASE]，有[哮喘|DISEASE]", "absent absent present"),
        ("[[胸腔|BODY]未见[积液|SYMPTOM]|FINDING]", "absent"),
        ("无[发热|SYMPTOM]但有[咳嗽|SYMPTOM]", "absent present"),
        ("无明显诱因出现[腹痛|SYMPTOM]", "present"),
        ("无痛性[血尿|SYMPTOM]", "present"),
        ("[无力|SYMPTOM]伴[头晕|SYMPTOM]", "present present"),
        ("已排除[肺炎|DISEASE]，不排除[结核|DISEASE]", "absent suspected"),
        ("[发热|SYMPTOM]，[淋巴瘤|DISEASE]待排", "present suspected"),
    ],
)
def test_a_cue_holds_within_its_clause(marked, expected):
    assert [status for (status,) in fields(marked, "status")] == expected.split()
