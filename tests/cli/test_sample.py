import json


def test_the_sample_is_written_again_but_never_over_an_edit(cli, tmp_path):
    folder = tmp_path / "new" / "data"
    assert [cli("sample", folder)[0] for _ in range(2)] == [0, 0]
    splits = json.loads(cli("inspect", folder, "--json")[1])["splits"]
    assert {name: split["examples"] for name, split in splits.items()} == {"train": 449, "validation": 70, "test": 100}

    (folder / "test.jsonl").write_text("mine")
    status, _, error = cli("sample", folder)
    assert (status, (folder / "test.jsonl").read_text()) == (2, "mine")
    assert "--overwrite" in error
