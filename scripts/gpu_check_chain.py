"""The checks of the CRF's Triton kernels, for gpu_check.py, which first chooses between a GPU and the interpreter."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from torch.testing import assert_close

from hf_ner.modeling.chain import IGNORE, Chain, HostChain
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.head_crf import TagSet

Check = Callable[[], str | None]  # raises an error, or passes with an optional remark

ON_GPU = not triton.knobs.runtime.interpret
DEVICE = "cuda" if ON_GPU else "cpu"
SIZES = (9, 37, 133)
BATCH, LENGTH = (32, 128) if ON_GPU else (2, 3)
LONG_LENGTH = 2000 if ON_GPU else 4
REPEATS = 5 if ON_GPU else 1


class Problem(NamedTuple):
    start: Tensor  # (K,)
    transitions: Tensor  # (K, K)
    end: Tensor  # (K,)
    emissions: Tensor  # (B, L, K)
    tags: Tensor  # (B, L), IGNORE where masked

    @classmethod
    def draw(cls, size: int, spread: float = 1, batch: int = BATCH, length: int = LENGTH) -> "Problem":
        """Random scores under BIO constraints, with -inf emissions, holes in the mask and an empty row."""
        torch.manual_seed(size)
        constraints = TagSet([f"T{index}" for index in range(size // 2)], "BIO").constraints()
        bio = Chain.from_constraints(constraints, "cpu", "torch")
        mask = torch.rand(batch, length) < 0.8
        mask[0], mask[1:2] = True, False
        forbidden = torch.rand(batch, length, size) < 0.05
        forbidden[..., 0] = False  # so that every row has a path
        emissions, others = (spread * torch.randn(2, batch, length, size)).masked_fill(forbidden, -torch.inf)
        tags = bio.viterbi(others, mask)
        scores = [part + spread * torch.randn_like(part) for part in (bio.start, bio.transitions, bio.end)]
        emissions = emissions.masked_fill(~mask[..., None], torch.nan)
        inputs = [part.to(DEVICE).requires_grad_() for part in (*scores, emissions)]
        return cls._make([*inputs, tags.to(DEVICE)])

    def chain(self, backend: str) -> Chain:
        chain = Chain(self.start, self.transitions, self.end, "torch" if backend == "host" else backend)
        chain.__class__ = HostChain if backend == "host" else type(chain)  # as where Triton is missing
        return chain

    def loss(self, backend: str) -> dict[str, Any]:
        likelihood = self.chain(backend).log_likelihood(self.emissions, self.tags)
        weights = torch.linspace(0.5, 1, len(likelihood), device=DEVICE)
        *for_scores, for_emissions = torch.autograd.grad((likelihood * weights).sum(), self[:4])
        return {"likelihood": likelihood, "score gradients": for_scores, "emission gradients": for_emissions}

    def viterbi(self, backend: str) -> Tensor:
        return self.chain(backend).viterbi(self.emissions, self.tags != IGNORE)

    def results(self, backend: str) -> dict[str, Any]:
        chain, inputs = self.chain(backend), (self.emissions, self.tags != IGNORE)
        marginals = {"marginals": chain.marginals(*inputs), "partition": chain.log_partition(*inputs)}
        return self.loss(backend) | marginals | {"viterbi": self.viterbi(backend)}


def check_results(size: int, backend: str = "triton", **settings: Any) -> None:
    problem = Problem.draw(size, **settings)
    actual, expected = problem.results(backend), problem.results("torch")
    # These are sums over the batch, in which rounding adds up while the terms cancel.
    assert_close(actual.pop("score gradients"), expected.pop("score gradients"), atol=1e-3, rtol=1e-5)
    assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def check_repeats(size: int) -> None:
    problem = Problem.draw(size)
    first = problem.results("triton")
    for _ in range(REPEATS):
        assert_close(problem.results("triton"), first, atol=0, rtol=0)


def check_default() -> None:
    assert type(Problem.draw(SIZES[0]).chain("auto")).__name__ == "TritonChain"


def check_impossible_rows() -> None:
    problem = Problem.draw(SIZES[0])
    problem.emissions.detach()[0, 1] = -torch.inf
    for work in (problem.loss, problem.viterbi):
        try:
            work("triton")
        except NerError as error:
            assert "row 0" in str(error).lower(), error
        else:
            raise AssertionError(f"{work.__name__} raised no error.")


def compare_speed(size: int) -> str:
    problem, backends = Problem.draw(size), ("triton", "host", "torch")
    return "; ".join(
        f"{name}: " + ", ".join(f"{backend} {milliseconds(work, backend):.2f} ms" for backend in backends)
        for name, work in [("loss + backward", problem.loss), ("Viterbi", problem.viterbi)]
    )


def milliseconds(work: Callable[[str], Any], backend: str) -> float:
    """The fastest of several runs, which leaves out compilation."""
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work(backend)
        torch.get_device_module(DEVICE).synchronize()
        times.append(time.perf_counter() - began)
    return 1000 * min(times)


def chain_checks() -> Iterator[tuple[str, Check]]:
    for size in SIZES:
        yield f"kernels, {size} tags, results", partial(check_results, size)
        if ON_GPU or size == SIZES[0]:  # the interpreter is slow
            yield f"kernels, {size} tags, extreme scores", partial(check_results, size, spread=1000)
            yield f"kernels, {size} tags, long row", partial(check_results, size, batch=1, length=LONG_LENGTH)
            yield f"kernels, {size} tags, same bits each run", partial(check_repeats, size)
            yield f"kernels, {size} tags, speed at {BATCH} x {LENGTH}", partial(compare_speed, size)
    yield "kernels, impossible rows", check_impossible_rows
    yield "kernels, on the host", partial(check_results, SIZES[0], "host")
    if ON_GPU:
        yield "kernels, Triton is the default", check_default
