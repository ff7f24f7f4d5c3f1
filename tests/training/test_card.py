import html
import re

from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from tests import tiny


def test_metadata_and_contents(encoder, tmp_path, monkeypatch, capsys):
    data = tiny.dataset(*tiny.sentences("crf"))
    arguments = {"language": "no, zh", "license": "apache-2.0", "dataset_name": "trips", "max_steps": 20}
    run = tiny.trainer(
        "crf", encoder, tmp_path / "tagger", data, data, eval_strategy="no", save_strategy="no", **arguments
    )
    run.model.config.base_model = "org/encoder"
    run.train()
    card = ModelCard.load(tmp_path / "tagger/README.md")
    metadata = card.data
    assert (metadata.pipeline_tag, metadata.base_model) == ("token-classification", "org/encoder")
    assert (metadata.language, metadata.license) == (["no", "zh"], "apache-2.0")
    f1 = next(result for result in metadata.eval_results if result.metric_type == "f1")
    assert (f1.dataset_name, f1.dataset_split) == ("trips", "validation")
    assert f1.metric_value == round(run.scores["validation"]["f1"], 4) > 0
    for line in ("- LOC (8 in training)", "| train | 9 | 13 |", "| `learning_rate` | 0.002 |", "transformers 5."):
        assert line in card.text

    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1])
    assert capsys.readouterr().out.startswith("[")


def test_labels_stay_text(encoder, tmp_path):
    labels = ["a|b", "<img src=x>", '"quoted" & more', "*x* _y_ `z` [l](u)", "{{ 1 }}", "# 1. 地点", "- item", "1. one"]
    data = tiny.Dataset.from_list([{"text": "x", "entities": [{"start": 0, "end": 1, "label": n}]} for n in labels])
    tiny.trainer("crf", encoder, tmp_path, data, data, max_steps=1).train()
    page = MarkdownIt("commonmark").enable("table").render(ModelCard.load(tmp_path / "README.md").text)
    cells = {html.unescape(cell) for cell in re.findall("<td>([^<]*)</td>", page)}
    items = {html.unescape(item) for item in re.findall(r"<li>([^<]*) \(1 in training\)</li>", page)}
    assert set(labels) == items <= cells
    assert page.count("<ul>") == 2


def test_the_tree_is_shown(encoder, tmp_path):
    tiny.trainer("hierarchical", encoder, tmp_path, tiny.dataset("[Oslo|place/city]"), max_steps=1).train()
    assert "- place\n  - place/city (1 in training)" in (tmp_path / "README.md").read_text()


def test_training_again_keeps_an_edited_card(encoder, tmp_path):
    def train(head):
        tiny.trainer(head, encoder, tmp_path, max_steps=1, overwrite_output_dir=True).train()
        return (tmp_path / "README.md").read_text()

    train("crf")
    generated = train("softmax")
    assert "`softmax` head" in generated
    (tmp_path / "README.md").write_text(generated + "My own notes.")
    assert train("span") == generated + "My own notes."
    assert "`span` head" in (tmp_path / "README.generated.md").read_text()
