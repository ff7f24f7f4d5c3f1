"""What is particular to the pytorch-crf back end. tests/modeling/test_chain.py checks its results."""

import torch

from hf_ner.modeling.chain import CRF


def test_it_draws_no_random_numbers():
    crf, emissions = CRF(3, backend="pytorch-crf"), torch.zeros(1, 2, 3)
    state = torch.get_rng_state()
    crf(emissions, crf.decode(emissions))
    assert torch.equal(torch.get_rng_state(), state)
