"""The decoders' chain, in NumPy and in Numba, against `Chain`, which is tested against the enumeration of all paths."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import hf_ner
from hf_ner.kernels import numba_lattice
from hf_ner.modeling.chain import Chain
from hf_ner.modeling.decoder_files import decoder_from_json, decoder_to_json
from hf_ner.modeling.head_crf import TagSet
from hf_ner.modeling.lattice import Lattice
from hf_ner.modeling.spans import TagOptions
from tests import tiny


@pytest.fixture(params=[Lattice.search.__wrapped__, numba_lattice.search], ids=["numpy", "numba"])
def search(request):
    return request.param


def drawn(scheme, words, spread):
    random, lattice = np.random.default_rng(0), TagSet(["A", "B"], scheme).lattice()
    scores = [part + random.normal(size=part.shape) for part in (lattice.start, lattice.transitions, lattice.end)]
    return Lattice(*scores, lattice.table), spread * random.normal(size=(words, len(lattice.end))).astype(np.float32)


def assert_as_chain(search, lattice, emissions, lengths):
    lengths = np.array(lengths)
    chain = Chain(*map(torch.tensor, (lattice.start, lattice.transitions, lattice.end)), "torch")
    mask = torch.arange(lengths.max()) < torch.tensor(lengths)[:, None]
    padded = torch.zeros(*mask.shape, len(lattice.end), dtype=torch.float64)
    padded[mask] = torch.tensor(emissions).double()
    path, tags = search(lattice, emissions, lengths), chain.viterbi(padded, mask)
    assert_array_equal(path.tags, tags[mask])
    assert_allclose(path.beliefs, chain.marginals(padded, mask)[mask], atol=1e-7)
    assert_allclose(path.log_partitions, chain.log_partition(padded, mask), atol=1e-8)

    starts, ends, types, probabilities = lattice.entities(path, lengths)
    rows, places = (part.numpy()[starts] for part in mask.nonzero(as_tuple=True))
    runs = np.stack([rows, places, places + ends - starts], axis=1)
    carries_on = 2 + 2 * types if len(lattice.end) == 5 else np.full_like(types, -1)
    assert len(runs)
    assert_allclose(probabilities, chain.run_probabilities(padded, tags, runs, carries_on, mask), atol=1e-7)


@pytest.mark.parametrize("scheme", ["BIO", "BIOES"])
@pytest.mark.parametrize("spread", [1, 30])
@pytest.mark.parametrize(
    "lengths", [[9], [1, 5, 1, 2], [700], [3, 129, 300, 128], [2] * 300], ids=lambda each: sum(each)
)
def test_paths_and_probabilities(search, scheme, spread, lengths):
    assert_as_chain(search, *drawn(scheme, sum(lengths), spread), lengths)


def test_an_entity_whose_first_word_settles_the_type_of_hundreds(search):
    emissions = np.tile(np.float32([-30, -30, 0, -30, 0.01]), (700, 1))  # I-B is a little likelier than I-A
    emissions[0] = -30, 0, -30, -30, -30
    lattice = TagSet(["A", "B"]).lattice()
    assert_as_chain(search, lattice, emissions, [700])
    assert search(lattice, emissions, np.array([700])).tags[-1] == 2


@pytest.mark.parametrize("gap", [150, 3000])
def test_scores_that_flatly_contradict_the_constraints_still_give_legal_tags(search, gap):
    tags, lengths = TagSet(["A", "B"], "BIOES"), np.array([4])
    emissions = gap * np.float32(np.array(tags.names) == np.array([["B-A"], ["I-A"], ["I-B"], ["E-B"]]))
    emissions[:, 1:5] += 5  # in favour of A
    path = search(tags.lattice(), emissions, lengths)
    assert [tags.names[tag] for tag in path.tags] == ["B-A", "I-A", "I-A", "E-A"]
    assert 0 < tags.lattice().entities(path, lengths)[3].item() <= 1


@pytest.mark.parametrize("head", tiny.HEADS)
def test_a_decoder_comes_back_from_strict_json(trained, head):
    model = hf_ner.load(trained(head)).model
    decoder, network = model.classifier.decoder(), model.classifier.network()
    copy = decoder_from_json(json.loads(json.dumps(decoder_to_json(decoder), allow_nan=False)))
    features = model.encode(**tiny.inputs(model.text_encoder(), "We met in Oslo"))[0].detach().numpy()
    expected = decoder.decode(network, features, [4], TagOptions())
    assert copy.decode(network, features, [4], TagOptions()) == expected != [[]]


def test_numba_is_loaded_only_once_it_pays():
    program = """
import sys, numpy as np
from hf_ner.modeling.lattice import Lattice
lattice = Lattice(np.zeros(2), np.zeros((2, 2)), np.zeros(2), np.array([[-1, 0, 0], [0, 1, 1]]))
for calls in (10, 200):
    for _ in range(calls):
        lattice.search(np.zeros((400, 2), np.float32), np.full(200, 2))
    print("numba" in sys.modules, "torch" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed == "False False\nTrue False\n"
