"""Time hf-ner's CRF layer beside pytorch-crf, on the same scores, and check that they agree.

python scripts/benchmarks/crf.py [--backend torch] [--device cuda] [--tags 9 37 133]
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import torchcrf
from torch import Tensor, nn

from hf_ner.modeling.chain import CRF, Constraints

ROUNDS = 5
# pytorch-crf has no constraints, so the check imitates them with a penalty. It is timed without, which is faster.
PENALTY = -1e4


def bio_constraints(num_tags: int) -> Constraints:
    """For the tags O, B-1, I-1, B-2, I-2..."""
    tags = np.arange(num_tags)
    inside = (tags > 0) & (tags % 2 == 0)
    continues = (tags[:, None] == tags) | (tags[:, None] == tags - 1)
    return Constraints(~inside, ~inside | continues, np.ones(num_tags, bool))


def build_layers(num_tags: int, constrained: bool, backend: str) -> tuple[CRF, torchcrf.CRF]:
    """Both with the same random scores."""
    constraints = bio_constraints(num_tags) if constrained else None
    ours, theirs = CRF(num_tags, constraints, backend), torchcrf.CRF(num_tags, batch_first=True)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def loss_and_gradients(layer: nn.Module, emissions: Tensor, tags: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    layer.zero_grad()
    emissions.grad = None
    loss = -layer(emissions, tags, mask)
    loss.backward()
    return loss, emissions.grad, layer.start_transitions.grad, layer.transitions.grad, layer.end_transitions.grad


def check_agreement(ours: CRF, theirs: torchcrf.CRF, emissions: Tensor, tags: Tensor, mask: Tensor) -> None:
    """Against pytorch-crf in float64, since in float32 its own rounding is the larger error."""
    theirs = copy.deepcopy(theirs).double()
    if ours.constraints is not None:
        theirs.start_transitions.data[~ours.constraints.start] = PENALTY
        theirs.transitions.data[~ours.constraints.transitions] = PENALTY
    exact = emissions.detach().double().requires_grad_()
    expected = [value.float() for value in loss_and_gradients(theirs, exact, tags, mask)]
    torch.testing.assert_close(loss_and_gradients(ours, emissions, tags, mask), expected, atol=1e-4, rtol=1e-5)
    with torch.no_grad():
        if ours.decode(emissions, mask).tolist() != theirs.decode(exact, mask):
            raise AssertionError("The Viterbi paths differ.")


def median_milliseconds(calls: list[Callable[[], object]], seconds: float, device: torch.device) -> list[float]:
    """The calls take turns, so that a change in the machine's load falls on all of them."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            deadline = time.perf_counter() + seconds / ROUNDS
            while (started := time.perf_counter()) < deadline:
                call()
                if device.type != "cpu":
                    torch.accelerator.synchronize()
                times.append(1000 * (time.perf_counter() - started))
    return [statistics.median(times) for times in samples]


def measure(num_tags: int, constrained: bool, options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    ours, theirs = (layer.to(options.device) for layer in build_layers(num_tags, constrained, options.backend))
    emissions = torch.randn(options.batch, options.length, num_tags, device=options.device, requires_grad=True)
    mask = torch.ones(options.batch, options.length, dtype=torch.bool, device=options.device)
    tags = ours.decode(torch.randn_like(emissions))  # random, and allowed
    check_agreement(ours, theirs, emissions, tags, mask)

    jobs: dict[str, list[Callable[[], object]]] = {
        "loss + backward": [
            lambda: loss_and_gradients(theirs, emissions, tags, mask),
            lambda: loss_and_gradients(ours, emissions, tags, mask),
        ],
        "Viterbi": [torch.no_grad()(lambda: theirs.decode(emissions, mask)), lambda: ours.decode(emissions, mask)],
    }
    for work, calls in jobs.items():
        slow, fast = median_milliseconds(calls, options.seconds, options.device)
        scheme = "BIO" if constrained else "none"
        print(f"| {work} | {num_tags} | {scheme} | {slow:.1f} | {fast:.2f} | {slow / fast:.0f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--tags", type=int, nargs="+", default=[9, 37, 133])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=1.0, help="time spent on each cell")
    options = parser.parse_args()

    print(
        f"Batch {options.batch} × {options.length} on {options.device}, back end {options.backend}, "
        f"{torch.get_num_threads()} threads, torch {torch.__version__}. Median times.\n"
    )
    print("| work | tags | constraints | pytorch-crf, ms | hf-ner, ms | ratio |\n|---|--:|---|--:|--:|--:|")
    for constrained in (False, True):
        for num_tags in options.tags:
            measure(num_tags, constrained, options)
    print("\nLosses, gradients and paths agree.")


if __name__ == "__main__":
    main()
