import pytest
import torch

import hf_ner
from hf_ner import BertHierarchicalForFineGrainedNER, NerError
from hf_ner.modeling.heads import class_weights
from hf_ner.modeling.model import Targets
from hf_ner.models.classes import MODELS
from tests import tiny

TREE = {"place": {"city": ["capital", "port"], "region": None}, "person": ["Medication/Vaccine"]}


def build(encoder, labels, **options):
    return BertHierarchicalForFineGrainedNER.from_encoder_pretrained(encoder, labels=labels, head_size=16, **options)


@pytest.mark.parametrize(
    ("labels", "parents"),
    [
        (["person/athlete/basketball"], {"person/athlete/basketball": "person/athlete", "person/athlete": "person"}),
        (["person-actor", "person-artist/author"], {"person-actor": "person", "person-artist/author": "person"}),
        (["PER.NAM", "PER.NOM", "LOC.NAM"], {"PER.NAM": "PER", "PER.NOM": "PER", "LOC.NAM": "LOC"}),
        (
            ["B-art-film", "B-art-song", "B-event-film", "O"],
            {"art-film": "art", "art-song": "art", "event-film": "event"},
        ),
        (["WORK_OF_ART", "creative-work", "PER"], {}),
    ],
)
def test_the_tree_in_the_names(encoder, labels, parents):
    assert build(encoder, labels).config.schema.parents == parents


def test_a_declared_tree_wins(encoder):
    config = build(encoder, ["Medication/Vaccine", "port"], hierarchy=TREE).config
    assert config.schema.parents == {"Medication/Vaccine": "person", "port": "city", "city": "place"}


@pytest.mark.parametrize(
    ("hierarchy", "message"),
    [
        ({"a": ["b"], "b": ["c"], "c": ["a"]}, "cycle"),
        ({"a": ["a"]}, "cycle: a → a"),
        ({"x": ["a"], "y": ["a"]}, "a has two parents in the hierarchy: x and y"),
        ({"x": ["y"]}, "lacks these labels of the data: a"),
    ],
)
def test_bad_trees(encoder, hierarchy, message):
    with pytest.raises(NerError, match=message):
        build(encoder, ["a"], hierarchy=hierarchy)


@pytest.fixture(scope="module")
def ner(encoder, tmp_path_factory):
    """Lima is a capital as often as it is a port, so the model can be sure only that it is a city."""
    data = tiny.dataset(
        "in [Oslo|capital]",
        "in [Lima|capital]",
        "in [Lima|port]",
        "in [New York|region]",
        "we met [Ada|Medication/Vaccine]",
        "in [Acme|city]",
    )
    folder = tmp_path_factory.mktemp("tree")
    options = {"hierarchy": TREE, "focal_gamma": 0, "class_weights": "none"}
    tiny.trainer("hierarchical", encoder, folder, data, options=options, max_steps=120, save_strategy="no").train()
    return hf_ner.load(folder)


def test_an_entity_has_a_path_whose_scores_never_rise(ner):
    (entity,) = ner("in Oslo")
    assert [step["label"] for step in entity["path"]] == ["place", "city", "capital"]
    scores = [step["score"] for step in entity["path"]]
    assert scores == sorted(scores, reverse=True)
    assert (entity["entity_group"], entity["score"]) == ("capital", scores[-1])


def test_backing_off(ner):
    assert ner("in Lima")[0]["score"] == pytest.approx(0.5, abs=0.15)
    assert [found[0]["entity_group"] for found in ner(["in Oslo", "in Lima"], min_score=0.8)] == ["capital", "city"]
    assert ner("in Lima", min_score=1) == []


def test_a_parent_label_trains_only_the_levels_that_it_knows(encoder, ner):
    assert [step["label"] for step in ner("in Acme")[0]["path"][:2]] == ["place", "city"]
    model = build(encoder, ["capital", "port", "region", "city"], hierarchy=TREE)
    assert trained_nodes(model, "city") == {"city", "region"}
    assert trained_nodes(model, "port") == {"city", "region", "capital", "port"}


def test_finer_levels_fade_in(encoder):
    model = build(encoder, ["capital", "port", "region"], hierarchy=TREE, coarse_to_fine=0.2)
    assert trained_nodes(model, "port", progress=0) == set()
    assert trained_nodes(model, "port", progress=0.1) == {"city", "region"}
    assert trained_nodes(model, "port", progress=0.3) == {"city", "region", "capital", "port"}


def test_the_typer_learns_the_top_level_beside_the_crf(encoder):
    model = build(encoder, ["port", "Medication/Vaccine"], hierarchy=TREE)
    assert trained_nodes(model, "place", progress=0) == {"place", "person"}


def loss_of(model, label, progress=1.0):
    torch.manual_seed(0)
    spans = torch.tensor([[0, 1, 2, model.config.labels.index(label)]])
    features = model.classifier(torch.randn(1, 3, 32))
    return features, model.classifier.loss(features, torch.ones(1, 3, dtype=torch.bool), Targets(spans, progress))


def trained_nodes(model, label, progress=1.0):
    (gradient,) = torch.autograd.grad(loss_of(model, label, progress)[1], model.classifier.nodes.bias)
    return {name for name, value in zip(model.config.labels, gradient, strict=True) if value}


@pytest.mark.parametrize("names", ["group{0}/type{1}", "type{1}"])
def test_500_types_need_no_large_chain(encoder, tmp_path, names):
    data = tiny.dataset(*(f"in [x {index}|{names.format(index % 10, index)}]" for index in range(500)))
    run = tiny.trainer("hierarchical", encoder, tmp_path, data, max_steps=3, save_strategy="no")
    assert run.train().training_loss < 20
    assert run.model.classifier.crf.num_tags <= 21


def test_gamma_0_is_cross_entropy(encoder):
    def loss(head, gamma, **options):
        options |= {"labels": ["t/a", "t/b"], "focal_gamma": gamma, "class_weights": "none"}
        model = MODELS[head].from_encoder_pretrained(encoder, **options)
        return model.classifier, *loss_of(model, "t/b")

    head, features, value = loss("softmax", 0)
    torch.testing.assert_close(value, torch.nn.CrossEntropyLoss(reduction="sum")(features[0], torch.tensor([0, 3, 0])))
    losses = torch.nn.CrossEntropyLoss(reduction="none")(features[0], torch.tensor([0, 3, 0]))
    torch.testing.assert_close(loss("softmax", 2)[2], (losses * (1 - (-losses).exp()) ** 2).sum())

    for smoothing in (0, 0.1):
        head, features, value = loss("hierarchical", 0, type_smoothing=smoothing)
        finding = -head.crf(features[..., :3], torch.tensor([[0, 1, 0]]))
        vector = head.spans.between(features[..., 3:], *torch.tensor([[0], [1], [2]]))
        logits = head.nodes(torch.nn.functional.gelu(vector))[:, :2]
        typing = torch.nn.CrossEntropyLoss(label_smoothing=smoothing)(logits, torch.tensor([1]))
        torch.testing.assert_close(value, finding + 2 * typing)
    assert loss("hierarchical", 2)[2] < value
    assert loss("span", 2)[2] < loss("span", 0)[2]


def test_class_weights():
    counts = [10, 100, 100_000]
    data = {"labels": list("abc"), "training_data": {"label_counts": counts}}
    plain, inverse, effective = (
        class_weights(MODELS["softmax"].config_class(**data, class_weights=name, effective_beta=0.999))
        for name in ("none", "inverse", "effective")
    )
    assert plain.tolist() == [1, 1, 1]
    assert (inverse / inverse[0]).tolist() == pytest.approx([1, 0.1, 1e-4])
    assert (effective / effective[2]).tolist() == pytest.approx([1 / (1 - 0.999**count) for count in counts])
    assert (effective @ torch.tensor(counts).float()).item() == pytest.approx(sum(counts))


@pytest.mark.parametrize("head", ["softmax", "span", "hierarchical"])
def test_a_rare_type_weighs_more(encoder, head):
    def loss(label, weighting):
        model = MODELS[head].from_encoder_pretrained(encoder, labels=["t/rare", "t/usual"], class_weights=weighting)
        model.config.training_data = {"label_counts": [1, 99]}
        return loss_of(model, label)[1]

    assert loss("t/rare", "inverse") > loss("t/rare", "none")
    assert loss("t/usual", "inverse") < loss("t/usual", "none")
