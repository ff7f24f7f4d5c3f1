import torch

from hf_ner import RowCollator
from tests import tiny


def test_rows_longer_than_any_text_hold_less_padding_and_give_the_same_loss(tmp_path):
    encoder = tiny.save_encoder(tmp_path / "wide", hidden_size=256, num_hidden_layers=1)
    data = tiny.dataset(*("x " * count + "[Oslo|LOC]" for count in (12, 7, 6, 6, 7, 1)))
    run = tiny.trainer("crf", encoder, tmp_path / "out", data)
    model, collate, rows = run.model.eval(), RowCollator(run.model), list(run.train_dataset.__getitems__(range(6)))
    batch = collate(rows)
    assert batch["input_ids"].shape == (3, 20)  # Rows of the longest text's 15 subwords would take five.
    alone = sum(model(**collate([row]), num_items_in_batch=1).loss for row in rows)
    torch.testing.assert_close(model(**batch, num_items_in_batch=1).loss, alone)
