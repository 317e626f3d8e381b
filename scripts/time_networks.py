"""Time one piece of work on random weights and input, at the size of its paper's benchmark."""

import argparse
import resource
import timeit
from collections.abc import Callable

import torch

from cassi.allocator import keep_freed_memory
from cassi.networks.compilation import compile_network
from cassi.networks.cuda_graphs import capture_graph
from cassi.networks.dgsan import DGSAN
from cassi.networks.lade_dun import Architecture, LadeDun
from cassi.optics import SingleDisperser
from cassi.training.graphed_loss import capture_loss_graph
from cassi.training.losses import compute_charbonnier_loss


def build_lade_dun_step(
    options: argparse.Namespace,
) -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    system = SingleDisperser(step=2).simulating(28, 256, 256).to(options.device)
    truth = torch.rand(1, 28, 256, 256, device=options.device)
    noise = torch.randn(1, 16, 256, device=options.device)
    measurement, network = system.forward(truth), LadeDun(Architecture(28, options.stages), 2)
    network.checkpoint_stages = options.checkpoint_stages
    if options.compile:
        compile_network(network)

    def loss() -> torch.Tensor:
        cube, prior, target = network(measurement, system, truth=truth, noise=noise)
        return compute_charbonnier_loss(cube, truth) + compute_charbonnier_loss(prior, target)

    if options.work == "inference":
        network.eval().requires_grad_(False)
        return network, lambda: network(measurement, system, noise=noise).cube
    return network, loss


def build_dgsan_step(
    options: argparse.Namespace,
) -> tuple[torch.nn.Module, Callable[[], torch.Tensor]]:
    network = DGSAN(10, 10, bands=31, shape=(512, 512))
    guide = torch.rand(1, 10, 512, 512, device=options.device)
    return network, lambda: (network(guide) - guide).square().mean()


def main() -> None:
    builders = {
        "inference": build_lade_dun_step,
        "phase2_step": build_lade_dun_step,
        "dgsan_step": build_dgsan_step,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=builders)
    parser.add_argument("--stages", type=int, default=9)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    for flag in ("--amp", "--compile", "--checkpoint-stages"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    keep_freed_memory()
    network, forward = builders[options.work](options)
    optimizer = torch.optim.Adam(network.to(options.device).parameters(), 1e-5, fused=True)
    forward = torch.autocast(options.device, torch.bfloat16, enabled=options.amp)(forward)
    if options.device == "cuda" and getattr(network, "supports_cuda_graphs", False):
        trainable = [each for each in network.parameters() if each.requires_grad]
        if not trainable:
            forward = capture_graph(forward)
        elif options.compile:
            forward = capture_loss_graph(forward, trainable)

    def work() -> None:
        result = forward()
        if result.requires_grad:
            optimizer.zero_grad()
            result.backward()
            optimizer.step()
        torch.get_device_module(options.device).synchronize()

    first, *later = timeit.repeat(work, number=1, repeat=1 + options.repeats)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    if options.device == "cuda":
        gigabytes = torch.cuda.max_memory_allocated() / 1e9
    print(f"First call {first:.3g} s, then {min(later):.3g} s at best; {gigabytes:.1f} GB")


if __name__ == "__main__":
    main()
