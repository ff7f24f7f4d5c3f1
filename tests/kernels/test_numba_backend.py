"""The Numba back end against the torch one, at the sizes where groups, blocks and tiles have edges."""

import math
import multiprocessing
import os
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from numba.core import caching
from torch.testing import assert_close

from hf_ner.kernels import numba_backend, threads
from hf_ner.kernels.numba_layout import find_links
from hf_ner.kernels.numba_simd import LANES, exp, kernel, load, store
from hf_ner.kernels.torch_backend import TorchChain
from hf_ner.modeling.chain import Chain


def random_problem(batch, length, num_tags, spread=1.0):
    """Half of the transitions are forbidden, but never those into tag 0. A fifth of the positions are masked."""
    torch.manual_seed(0)
    forbidden = (torch.rand(num_tags, num_tags) < 0.5) & (torch.arange(num_tags) > 0)
    transitions = torch.randn(num_tags, num_tags).masked_fill(forbidden, -math.inf)
    scores = (part.requires_grad_() for part in (torch.randn(num_tags), transitions, torch.randn(num_tags)))
    emissions = (spread * torch.randn(length, batch, num_tags)).transpose(0, 1).requires_grad_()  # not contiguous
    mask = (torch.rand(batch, length) < 0.8) & (torch.arange(length) <= torch.randint(length, (batch, 1)))
    mask[0] = True
    return Chain(*scores, "numba"), emissions, mask


def everything(chain, emissions, mask):
    tags = chain.viterbi(emissions.flip(2), mask)
    likelihood = chain.log_likelihood(emissions, tags)
    inputs = (emissions, chain.start, chain.transitions, chain.end)
    gradients = torch.autograd.grad(likelihood, inputs, torch.linspace(-1, 1, len(mask)))
    return tags, likelihood.detach(), chain.marginals(emissions, mask), chain.max_marginals(emissions, mask), *gradients


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(numba_backend, "_MIN_EMISSIONS_FOR_THREADS", 0)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("spread", [1, 5])
@pytest.mark.parametrize("shape", [(1, 70, 1), (3, 1, 4), (15, 65, 2), (16, 66, 9), (17, 130, 37), (40, 9, 133)])
def test_equals_the_torch_back_end_without_falling_back_on_it(shape, spread, monkeypatch):
    chain, emissions, mask = random_problem(*shape, spread)
    expected = everything(replace(chain, backend="torch"), emissions, mask)
    for method in ("log_likelihood", "viterbi", "_forward_backward", "_max_marginals"):
        monkeypatch.setattr(TorchChain, method, None)
    assert_close(everything(chain, emissions, mask), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("part", ["start", "transitions", "end"])
def test_scores_that_forbid_everything(part):
    chain, emissions, mask = random_problem(8, 3, 4)
    chain = replace(chain, **{part: torch.full_like(getattr(chain, part), -math.inf)})
    for method in ("log_partition", "marginals", "max_marginals"):
        assert_close(*(getattr(each, method)(emissions, mask) for each in (chain, replace(chain, backend="torch"))))


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_ties_go_to_the_lower_tag(backend):
    chain = Chain(torch.zeros(6), torch.zeros(6, 6), torch.zeros(6), backend)
    assert chain.viterbi(torch.tensor([0.0, 0, 1, 0, 1, 1]).expand(1, 3, 6)).tolist() == [[2, 2, 2]]


def test_forbidden_transitions_are_left_out():
    tags = np.arange(133)
    inside = (tags > 0) & (tags % 2 == 0)
    allowed = ~inside | (tags[:, None] == tags) | (tags[:, None] == tags - 1)  # BIO
    links = find_links(allowed.astype(np.float32), 0.0)
    assert links.sizes.sum() * links.targets.shape[1] < 1.1 * allowed.sum()


def test_exp_is_right_to_float32_precision():
    @kernel
    def exp_in_place(matrix):
        for row in range(len(matrix)):
            store(matrix, row, exp(load(matrix, row)))

    values = np.linspace(-87, 0, 1000 * LANES, dtype=np.float32)
    values[:3] = -np.inf, -1000, np.nan
    expected = np.exp(values.astype(np.float64))
    exp_in_place(values.reshape(-1, LANES))
    np.testing.assert_allclose(values, expected, rtol=2e-7)


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(locator):
        raise PermissionError("read-only file system")

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    successor = kernel(lambda number: number + 1)
    assert successor(1) == 2
    assert successor.stats.cache_path is None


@pytest.mark.usefixtures("two_threads")
def test_threads_change_no_bit():
    problem = random_problem(50, 60, 37)
    threaded = everything(*problem)
    torch.set_num_threads(1)
    assert_close(everything(*problem), threaded, atol=0, rtol=0)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("openmp", [True, False])
def test_jobs_run_side_by_side_and_their_errors_arrive(openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp_parallel", None)
    both = threading.Barrier(2, timeout=30)

    def job(index):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            raise KeyError(index)

    with pytest.raises(KeyError):
        threads.run_each(job, 2)


@pytest.mark.usefixtures("two_threads")
def test_one_torch_thread_means_one_thread():
    torch.set_num_threads(1)
    calls = []
    threads.run_each(lambda index: calls.append((index, threading.get_ident())), 3)
    assert calls == [(index, threading.get_ident()) for index in range(3)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.usefixtures("two_threads")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    chain, emissions, mask = random_problem(50, 60, 37)
    emissions = emissions.detach().contiguous()
    expected = chain.marginals(emissions, mask).numpy()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(chain.marginals(emissions, mask).numpy(), expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_new_process_imports_numba_late_and_finds_the_kernels_compiled():
    chain, emissions, mask = random_problem(2, 2, 2)
    chain.viterbi(emissions, mask)
    script = """
import sys, torch
from hf_ner.modeling.chain import CRF

assert "numba" not in sys.modules
CRF(2).decode(torch.zeros(1, 1, 2))
from hf_ner.kernels.numba_kernels import best_scores
assert best_scores.stats.cache_hits and not best_scores.stats.cache_misses
"""
    subprocess.run([sys.executable, "-c", script], check=True)
