import re
from pathlib import Path

import pytest

from recipes.medical_findings.run import make_record
from tests.recipes.marked import tagged


def fields(marked, *names):
    return [tuple(finding[name] for name in names) for finding in make_record(*tagged(marked))["findings"]]


def test_a_record_has_each_finding_with_its_site_and_the_cue_that_decided_it():
    first, second = make_record(*tagged("[[左肺上叶|bod]鳞癌|dis]，不[咳嗽|sym]。"))["findings"]
    assert first == {
        **{"condition": "左肺上叶鳞癌", "kind": "disease", "site": "左肺上叶", "side": "left"},
        **{"status": "present", "cue": None, "start": 0, "end": 6},
    }
    assert second == {
        **{"condition": "咳嗽", "kind": "symptom", "site": None, "side": None},
        **{"status": "absent", "cue": "不", "start": 8, "end": 10},
    }


@pytest.mark.parametrize(
    "marked",
    [
        "[急性心肌梗死|dis]",
        "[急性[[心肌|bod]梗死|dis]|dis]",
        "[急性心肌[梗死|sym]|dis]",
        "急性[心肌|bod][梗死|dis]",
        "急性[[心肌|BODY][梗死|DISEASE]|FINDING]",
    ],
)
def test_a_name_stays_whole(marked):
    assert fields(f"诊断为{marked}。", "condition", "kind") == [("急性心肌梗死", "disease")]


def test_a_disease_inside_a_symptom_is_reported_too():
    assert fields("[因发热而诱发[惊厥|dis]|sym]", "condition") == [("因发热而诱发惊厥",), ("惊厥",)]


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
def test_a_site_is_a_body_part_inside_the_finding(marked, expected):
    assert fields(marked, "site", "side") == expected


# Each finding stands in braces with its status: - absent, + present, ? suspected, h hypothetical, f family, u unclear.
STATUSES = {"-": "absent", "+": "present", "?": "suspected", "h": "hypothetical", "f": "family", "u": "unclear"}
CHINESE = """
不{-咳嗽}，不{-发热}，有{+头晕}
{-不咳嗽}，{-无发热}，{-巴氏征阴性}，{-[脾脏|bod]不大}，{-[腹部|bod]无压痛}，{-[头|bod]不痛}
不{-咳嗽}、{u咳痰}
无{-发热}、{-咳嗽}及{-胸痛}。{+腹泻}两天
无{-发热}、盗汗或{-咳嗽}，{+腹痛}明显
无{-发热}，{u咳嗽}，{u咳痰}。
无{-发热}，{+咳嗽}三天
无{-发热} {+咳嗽}3天
否认{-肝炎}、{-结核}史，有{+哮喘}
否认{-高血压}，{u糖尿病}，{-冠心病}病史
否认曾患有{-肝炎}
否认\\n{-肝炎}
否认：\\n{-肝炎}\\n{-结核}\\n诊断：{+肺炎}
无{-发热}但有{+咳嗽}
无{-发热}有{+咳嗽}
无{-发热}的{u肺炎}患儿
{+咳嗽}无{-发热}
{+咳嗽}，不伴有{-喘息}
{u咳嗽无痰}
{-[胸腔|bod]未见积液}，未闻及{-啰音}，未再{-抽搐}，从未出现{-晕厥}，摸不到{-包块}
{+咳嗽}未见好转，{+结节}无明显变化，{+皮疹}未消退
{-压痛}（-），{-反跳痛}(－)，{+肌紧张}（+）
{-克氏征}、{-布氏征}均阴性
{u肺炎}患者痰培养阴性
{u发热}伴{-巴氏征}阴性
{+发热}3天，{-巴氏征}阴性
{-发热}：无\\n{+咳嗽}：有
{-发热}：无 {+咳嗽}：有
曾有{-皮疹}，现已消失
{-三凹征}不明显，{+肿块}不大
已排除{-肺炎}，不排除{?结核}
{-肺炎}已排除，{+咳嗽}明显
暂不考虑{-肿瘤}，不支持{-结核}，缺乏{-感染}的证据
{+发热}，{?淋巴瘤}待排
不除外{?肺炎}。{?结核}不能除外。{?肿瘤}？
查CT以排除{?肿瘤}。询问有无{?便秘}
不是没有{?疼痛}
{+不适}伴{+头晕}，{+无力}伴{+心悸}，{+不规则发热}，{+肾功能不全}，{+心律不齐}，{+动脉导管未闭}
不规则{+发热}，不全{+肠梗阻}，不明原因{+消瘦}，不仅{+咳嗽}
{+无尿}、{+水肿}，{+非霍奇金淋巴瘤}，{+光反应消失}，无{-尿频}
无明显诱因出现{+腹痛}，无痛性{+血尿}，革兰阴性杆菌{+肺炎}
若出现{h发热}及时就诊。预防{h感染}。有{h出血}风险
父亲患{f高血压}，母亲有{f糖尿病}，患者有{+哮喘}
有{f糖尿病}家族史。无{-肿瘤}家族史
无{-意识障碍}。{-无关节痛}。{-无尿失禁}。{-无病理性杂音}。并非{-急性感染}。无{-力竭}
二、{+肺炎}（一）{+病毒性肺炎}：{-压痛}（一）。{+激素缺乏}和相应的表现
{-皮疹}反而消失
{+少尿}或{+无尿}等。无法追问到{?异物吸入}史。若仍有{h发热}。无{-发热}而{u咳嗽}
无{-发热}、活动时{u气促}。{-咳嗽}没了。{-肺炎}诊断依据不足。未观察到{-出血}。{-压痛}-
{-[咽|bod]不红}，{-[胆管|bod]不扩张}，{u皮疹不褪色}
{-[皮肤|bod]无黄染}，{+[咽部|bod]充血}
母亲代诉{+发热}两天
{+高血压3级}（很高危）。不伴{-发热}，伴{+盗汗}。{+高热}未退。{-啰音}消失。{u哮喘}近5年未发作
{+糖尿病}史10年，过敏史：无
否認{-肝炎}，無{-發熱}，未見{-積液}
患者 denies {-胸痛}
"""
ENGLISH = """
No {-pneumonia}. {+Asthma} since childhood.
Denies fever, chills, night sweats, {-diabetes}, or {-asthma}.
DENIES {-DIABETES}
She doesn’t have {-diabetes} and has never had {-cancer}.
No evidence of\\n{-pneumonia} or\\n{-Crohn disease}
NO EVIDENCE OF ACUTE\\n{uPNEUMONIA} ON THIS FILM\\n{+GOUT} IN THE LEFT FOOT
Denies:\\n- {-diabetes}\\n- {-asthma}\\n\\n{+Gout} since May
No E. coli {-infection}
No {-diabetes} but {+asthma}; no fever, and has {+gout}
A man without {-diabetes} who has {+gout}
Neither {-asthma} nor {-eczema}
Negative for {-malignancy}, positive for {+gastritis}
No findings suspicious for {-malignancy}
{-Pneumonia} was ruled out.
{-Pneumonia}, {-sepsis} and {-meningitis} have been excluded.
We ruled out {-pneumonia}.
He has {+asthma} and was ruled out for {-infarction}.
{-Pneumonia}, however, was not seen.
{-Pneumonia}, now resolved.
{+Pneumonia}, cultures negative.
{-Diabetes}: no\\n{+Asthma}: yes
{-Diabetes}? No.
{-Hepatitis} (-), {-cancer}-free, non-{-diabetic}
{-No fever}
Lack of {-haemolysis}. No fever or cough with {uhemoptysis}. Not known to have {-gout} or to have {-asthma}.
She has not reported {-seizures}. Has not been seen or diagnosed with {-gout}. None had {-gout}.
The gene does not appear to play a very large part in {ugout}.
Rule out {?pneumonia}. R/O {?sepsis}. ?{?gout}
{?Pneumonia} cannot be ruled out. {?Sepsis} has not been excluded. Cannot exclude {?gout}.
Possible {?pneumonia}. {?Sepsis} is unlikely.
Not only {+diabetes} but also {+asthma}
No change in the {+tumour}. Gram-negative {+sepsis}. {+Non-Hodgkin lymphoma}. {+Migraine without aura}.
Known {+asthma}, noted {+gout}, nodular {+melanoma}
Mutations were not found in patients with {+breast cancer}.
{+Cancer} is not associated with the gene.
Return if {hpneumonia} develops. At risk of {hstroke}.
Her mother had {fbreast cancer} and {fdiabetes}. She has {+asthma}.
Family history: {fdiabetes}. {uStroke}.\\nDiagnosis: {+gout}
{fDiabetes} in her father. No family history of {-cancer}.
(+) {+cough}, (-) {-fever}. Denies: 1. {-gout} 2. {-asthma}
{uSeizures} have not returned.
Lives with his wife and has {+diabetes}.
"""


def statuses(line):
    """The marked status of each finding, and the reported one."""
    marked = re.sub(r"\{.(.*?)\}", r"[\1|dis]", line).replace("\\n", "\n")
    reported = [status for (status,) in fields(marked, "status")]
    return list(zip([STATUSES[sign] for sign in re.findall(r"\{(.)", line)], reported, strict=True))


@pytest.mark.parametrize("line", (CHINESE.strip() + ENGLISH).splitlines())
def test_status(line):
    assert all(marked == reported for marked, reported in statuses(line)), statuses(line)


def test_in_notes_no_denied_finding_is_present_and_plain_ones_are():
    """The notes are model-written and model-labelled, and about no real patient."""
    lines = Path(__file__).with_name("notes.txt").read_text(encoding="utf-8").splitlines()
    findings = [(line, *pair) for line in lines for pair in statuses(line)]
    assert [line for line, marked, reported in findings if reported == "present" != marked] == []
    plain = [reported for _, marked, reported in findings if marked == "present"]
    assert set(plain) <= {"present", "unclear"}
    assert plain.count("present") > 0.9 * len(plain)
