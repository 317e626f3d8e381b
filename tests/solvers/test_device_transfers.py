"""Iterations neither read values on the host nor copy tensors to the device.

Reading a value of a `meta` tensor raises, and so does combining one with a CPU tensor.
"""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cassi.networks.ca_dun import CaDun
from cassi.networks.dauhst import Dauhst
from cassi.networks.guided_unet import GuidedUNet
from cassi.networks.lade_dun import Architecture, LadeDun
from cassi.networks.lrdun import Lrdun
from cassi.networks.mst import Mst
from cassi.optics import System
from cassi.solvers.lrsdn.shrinkage import LowRankShrinkage
from cassi.solvers.total_variation import solve_gap_tv, solve_joint_tv
from cassi.solvers.twist import solve_twist
from cassi.training.losses import LogErrorLoss


class HostAccessCounter(TorchDispatchMode):
    """Counts operations on CPU tensors, and scalar reads, which it answers with zero."""

    def __init__(self):
        super().__init__()
        self.cpu_operation_count = self.scalar_read_count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            self.scalar_read_count += 1
            return 0.0
        self.cpu_operation_count += any(torch.is_tensor(x) and x.is_cpu and x.ndim for x in args)
        return operation(*args, **kwargs or {})


def count_host_accesses(function):
    with HostAccessCounter() as counter:
        function()
    return counter.cpu_operation_count, counter.scalar_read_count


def create_meta_inputs():
    system = System.from_scene_mask(torch.ones(1, 2, 8, 8), (0, 1)).to("meta")
    return torch.empty(1, *system.sensor_shape, device="meta"), system


def run_shrinkage(measurement, system, variance, iterations):
    cube, rng = system.adjoint(measurement), np.random.default_rng(0)
    return LowRankShrinkage(iterations).refine(cube, measurement, system, variance, rng)


SOLVERS = {
    "tv": partial(solve_joint_tv, rank=2, smoothness=1, first_step=0.5, last_step=0.1),
    "gap_tv": partial(solve_gap_tv, weight=0.1, denoising_steps=1),
    "twist": partial(solve_twist, weight=0.1, denoising_steps=1),
    "shrinkage": run_shrinkage,
}


@pytest.mark.parametrize("name", SOLVERS)
def test_host_accesses_do_not_grow_with_iterations(name):
    measurement, system = create_meta_inputs()
    solve = partial(SOLVERS[name], measurement, system, measurement)
    first = count_host_accesses(lambda: list(solve(iterations=1)))
    assert count_host_accesses(lambda: list(solve(iterations=9))) == first


def test_guided_unet_does_not_access_the_host():
    _, system = create_meta_inputs()
    unet = GuidedUNet(2, 2, widths=(4, 4)).to("meta")
    assert count_host_accesses(lambda: unet(system.scene_mask)) == (0, 0)


NETWORKS = {
    "ca_dun": partial(CaDun, (4, 4), 1, 2),
    "lade_dun": partial(LadeDun, Architecture(2, stages=1, width=4, diffusion_steps=1), 2),
    "lrdun": partial(Lrdun, 2, stages=1, rank=1),
    "dauhst": partial(Dauhst, 2, stages=1),
    "mst": partial(Mst, 2, "s"),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_training_step_does_not_access_the_host(name):
    measurement, system = create_meta_inputs()
    network, truth = NETWORKS[name]().to("meta"), system.adjoint(measurement)
    inputs = {"noise": torch.empty(1, 16, 256, device="meta"), "truth": truth}

    def compute_gradients():
        output = network(measurement, system, **inputs if name == "lade_dun" else {})
        LogErrorLoss()([output if torch.is_tensor(output) else output[0]], truth).backward()

    # The first step may fill caches, as it does before a CUDA graph's capture.
    compute_gradients()
    assert count_host_accesses(compute_gradients) == (0, 0)
