import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fastapi import FastAPI
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from prometheus_client.parser import text_string_to_metric_families

import hf_ner
from hf_ner.data.exporting import label_studio_config
from tests import tiny
from tests.llm_server import LlmServer, failure
from tests.serving.servers import hosting, serving

FIXTURES = Path(__file__).parents[1] / "fixtures"
FLAT = FIXTURES / "format-3/crf"
TEXT = "Ada Lovelace left Acme for New York."


@pytest.fixture(scope="module")
def ner():
    return hf_ner.load(FLAT)


@pytest.fixture(scope="module")
def server(ner):
    with serving(ner, token="") as server:
        yield server


def close_to(entities):
    return [entity | {"score": pytest.approx(entity["score"], abs=1e-4)} for entity in entities]


@pytest.mark.parametrize(
    "parameters",
    [{}, {"aggregation_strategy": "none"}, {"aggregation_strategy": "max", "stride": 8}, {"ignore_labels": ["PER"]}],
)
def test_the_inference_client_gets_what_the_pipeline_gives(server, ner, parameters):
    found = InferenceClient(server.url).token_classification(TEXT, **parameters)
    given = [{key: value for key, value in entity.items() if value is not None} for entity in found]
    assert given == close_to(ner(TEXT, **parameters)) != []


def test_a_list_gives_a_list_for_each_text(server):
    found = InferenceClient(server.url).token_classification([TEXT, "", "We met in Oslo"])
    assert [[entity.word for entity in each] for each in found] == [["Ada Lovelace", "Acme", "New York"], [], ["Oslo"]]
    assert server.post("/", {"inputs": [], "options": {"wait_for_model": True}}).json == []


def test_the_inference_client_shows_why_a_request_failed(names):
    with serving(names, token="secret", max_body_bytes=100) as server:
        with pytest.raises(HfHubHTTPError, match="HF_NER_TOKEN"):
            InferenceClient(server.url, token="guess").token_classification("Oslo")
        client = InferenceClient(server.url, token="secret")
        assert client.token_classification("Oslo")[0].entity_group == "NAME"
        with pytest.raises(HfHubHTTPError, match="over the limit of 100 bytes"):
            client.token_classification("Oslo " * 30)


@pytest.mark.parametrize(
    "model", ["format-3/reading", "format-3/span", "format-3/fragments", "onnx-3/generative", "classic-2/template-crf"]
)
def test_requests_of_all_sizes_at_once_get_the_entities_of_predict(model, tmp_path):
    texts = [tiny.example(marked)["text"] for marked in tiny.sentences("fragments")]
    texts += [" ".join(texts * 8), " ".join(texts * 110)]  # one for each of the other lanes
    hf_ner.predict(FIXTURES / model, text=texts, output=tmp_path / "found.jsonl")
    lines = (tmp_path / "found.jsonl").read_text(encoding="utf-8").splitlines()
    with serving(FIXTURES / model) as server, ThreadPoolExecutor(len(texts)) as pool:
        found = list(pool.map(lambda text: tiny.triples(server.post("/", {"inputs": text}).json), texts[::-1]))
    assert found[::-1] == [tiny.triples(json.loads(line)["entities"]) for line in lines]
    assert len(found[0]) > 100


def test_options_and_rules_apply_and_a_request_can_change_the_score(names):
    with serving(names, min_score=0.9, patterns={"YEAR": r"\d{4}"}) as server:
        assert [each["word"] for each in server.post("/", {"inputs": "Ada 1843"}).json] == ["1843"]
        assert len(server.post("/", {"inputs": "Ada 1843", "parameters": {"min_score": 0}}).json) == 2
    with pytest.raises(hf_ner.NerError, match="no option minscore"):
        hf_ner.create_app(names, minscore=0.5)


def test_an_llm_is_served_as_any_model_is():
    with LlmServer({"Oslo": "LOC"}) as llm, serving("openai:any", types=["LOC"], base_url=llm.url) as server:
        assert tiny.triples(server.post("/", {"inputs": "We met in Oslo"}).json) == [(10, 14, "LOC")]
        llm.script.append(failure(401))
        assert server.post("/", {"inputs": "We met in Oslo"}).status == 502  # No cache has answered.


def test_half_a_surrogate_pair_is_tagged_as_the_pipeline_tags_it(server, ner):
    for inputs in ("😀 \ud83d We met in Oslo", ["\ud83d"]):
        parameters = {"aggregation_strategy": "none", "ignore_labels": []}
        found = server.post("/", {"inputs": inputs, "parameters": parameters}).json
        assert found == ner(inputs, **parameters)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b'{"inputs": "Oslo', 400, "not JSON"),
        (b'{"inputs": "\xff"}', 400, "body"),
        pytest.param(b"[" * 100_000, 400, "body", id="deep"),
        (b"", 422, "body: Field required"),
        ([], 422, "body:"),
        ({"text": "Oslo"}, 422, "inputs: Field required"),
        ({"inputs": ["Oslo", None]}, 422, "a string or a list of strings"),
        ({"inputs": 7}, 422, "a string or a list of strings"),
        ({"inputs": "", "parameters": {"min_score": float("nan")}}, 422, "parameters.min_score"),
        ({"inputs": "", "parameters": {"ignore_labels": "PER"}}, 422, "parameters.ignore_labels"),
        ({"inputs": "", "parameters": {"batch_size": 1}}, 422, "parameters.batch_size"),
        ({"inputs": "", "parameters": {"\ud83d": 1}}, 422, "parameters"),
    ],
)
def test_a_mistake_is_named(server, body, status, message):
    answer = server.post("/", body)
    assert (answer.status, message in answer.json["error"]) == (status, True), answer.text


def test_the_model_is_warm_before_the_first_request(names):
    hf_ner.create_app(names)
    assert names.batches


def test_metrics_count_requests_and_texts(names):
    with serving(names) as server:
        server.post("/", {"inputs": ["Oslo", "Lima"]}), server.post("/", {}), server.get("/Oslo")
        families = text_string_to_metric_families(server.get("/metrics").text)
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    counts = {key[1:]: value for key, value in samples.items() if key[0] == "hf_ner_requests_total"}
    assert counts == {("/", "200"): 1, ("/", "422"): 1, ("other", "404"): 1}
    assert (samples["hf_ner_batch_texts_sum",], samples["hf_ner_request_seconds_count",]) == (2, 1)
    assert samples["hf_ner_queue_bytes",] == 0


def test_the_app_works_inside_another(names):
    site = FastAPI()
    site.mount("/ner", hf_ner.create_app(names, token="secret"))
    with hosting(site) as server:
        assert server.post("/ner/", {"inputs": "Oslo"}, {"Authorization": "Bearer secret"}).json[0]["word"] == "Oslo"
        assert [server.get(f"/ner/{path}").status for path in ("health", "docs", "metrics")] == [200, 200, 401]
        paths = server.get("/ner/openapi.json").json["paths"]
    assert set(paths) == {"/", "/highlight", "/health", "/metrics", "/setup", "/predict"}


def suggested(server, config, *tasks):
    answer = server.post("/predict", {"tasks": [{"id": 1, "data": data} for data in tasks], "label_config": config})
    return [
        [(each["from_name"], each["to_name"], each["value"]["text"], *each["value"]["labels"]) for each in regions]
        for regions in (prediction["result"] for prediction in answer.json["results"])
    ]


def test_label_studio_gets_a_prediction_for_each_task(server):
    config = label_studio_config(["LOC", "PER", "ORG", "DATE"])
    version = server.post("/setup", {"project": "1.17", "schema": config, "access_token": "x"}).json["model_version"]
    tasks = [{"data": {"text": "We met in Oslo"}}, {"data": {"text": None}}]
    first, second = server.post("/predict", {"tasks": tasks, "label_config": config, "params": {}}).json["results"]
    value = {"start": 10, "end": 14, "text": "Oslo", "labels": ["LOC"]}
    assert ([each["value"] for each in first["result"]], first["model_version"]) == ([value], version)
    assert first["score"] == first["result"][0]["score"] > 0.9
    assert second["result"] == []
    assert suggested(server, config, {"$undefined$": "We met in Oslo"}) == [[("label", "text", "Oslo", "LOC")]]


def test_label_studio_gets_its_own_names_for_fields_and_types(server, caplog):
    config = """<View>
      <Text name="head" value="$title"/><Text name="body" value="$mail.body"/>
      <Labels name="who" toName="body"><Label value="Person" predicted_values="PERSON, PER"/></Labels>
      <Labels name="where" toName="head, body"><Label value="Place" alias="loc"/></Labels>
    </View>"""
    assert suggested(server, config, {"title": "We met in Oslo", "mail": {"body": TEXT}}) == [
        [
            ("who", "body", "Ada Lovelace", "Person"),
            ("where", "head", "Oslo", "loc"),
            ("where", "body", "New York", "loc"),
        ]
    ]
    assert [server.post("/setup", {"schema": config}).status for _ in range(2)] == [200, 200]
    assert caplog.text.count("no label for DATE, ORG") == 1


@pytest.mark.parametrize(
    "config",
    [
        "<View>",
        '<!DOCTYPE View [<!ENTITY type "LOC">]>' + label_studio_config(["TYPE"]).replace("TYPE", "&type;"),
        label_studio_config(["DRUG"]),
        label_studio_config(["LOC"]).replace("<Text ", '<Text valueType="url" '),
    ],
)
def test_a_project_that_cannot_take_the_entities_is_refused_when_it_connects(server, config):
    answer = server.post("/setup", {"schema": config})
    assert (answer.status, "labelling config" in answer.json["error"]) == (422, True)
