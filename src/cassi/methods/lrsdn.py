"""LRSDN: a spectral subspace and a guided network, fitted to one measurement."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cassi.errors import check_choice
from cassi.methods.base import Method, Noise, Solver
from cassi.methods.tv import TV
from cassi.networks.guided_unet import GuidedUNet
from cassi.optics import System
from cassi.solvers.estimate import Estimate, get_final_cube
from cassi.solvers.lrsdn.admm import AdmmSolver
from cassi.solvers.lrsdn.fitting import NetworkFitter, SolverContext
from cassi.solvers.lrsdn.self_supervised_fit import SelfSupervisedFit
from cassi.solvers.lrsdn.shrinkage import (
    DemultiplexingShrinkage,
    LowRankShrinkage,
    RefiningShrinkage,
)
from cassi.solvers.solver_checkpoint import SolverCheckpoint


class Effort(NamedTuple):
    """Multiples of the configured amounts."""

    first_pass: float = 1.0
    rounds: float = 1.0
    steps: float = 1.0


EFFORTS = {
    "smoke": Effort(first_pass=0.055, steps=0.003),
    # Shorter rounds would train on too few pairs, and the network would lower the PSNR.
    "fast": Effort(rounds=0.15),
    "default": Effort(),
    # A longer first pass would desaturate the colors of fine texture.
    "best": Effort(steps=4.0),
}
# The first pass's part of the progress bar.
FIRST_PASS_FRACTION = 0.2
REFINEMENT_ROUND_FRACTION = 1 / 3


class LRSDN(Solver):
    """A first pass of `start`, `untangle` and `shrinkage`, then the `rounds` of Algorithm 1.

    In the paper's method the first pass is the start alone. After a trained start, `refinement`
    replaces both shrinkages, and fewer rounds follow.
    `variant` names the configuration in tables. Each scene starts from `seed`, so its result
    doesn't depend on the other scenes.

    Args:
        start: The method that gives the initial estimate; by default, `TV()`.
        effort: `fast`, `default` or `best`: scales the rounds and their steps.
        untangle: The shrinkage that separates a single disperser's bands, or None.
        shrinkage: The local low-rank shrinkage, or None.
        rounds: The ADMM schedule.
        network: Builds the network from the guide's channel count and the rank.
        fit: Fits that network in each round.
        noise: `auto`, or the noise's standard deviation as a fraction of the measurement's peak.
        variant: The configuration's name in tables.
        seed: The seed of the network and its training pairs.
        refinement: The shrinkage after a trained start, or None.

    Examples:
        >>> LRSDN(effort="fast").label
        'lrsdn (quick, fast effort, from tv)'
    """

    def __init__(
        self,
        start: Method | None = None,
        effort: str = "default",
        untangle: LowRankShrinkage | None = DemultiplexingShrinkage(),
        shrinkage: LowRankShrinkage | None = LowRankShrinkage(),
        rounds: AdmmSolver = AdmmSolver(),
        network: Callable[..., nn.Module] = GuidedUNet,
        fit: NetworkFitter = SelfSupervisedFit(),
        noise: Noise = "auto",
        variant: str = "quick",
        seed: int = 0,
        refinement: LowRankShrinkage | None = RefiningShrinkage(),
    ) -> None:
        super().__init__(noise)
        check_choice("model.effort", effort, EFFORTS)
        self.start, self.seed = TV() if start is None else start, seed
        self.label = f"lrsdn ({variant}, {effort} effort, from {self.start.label})"

        factors = EFFORTS[effort]
        # Strong shrinkage converges to its own fixed point, which would discard a trained start.
        is_trained = not isinstance(self.start, Solver)
        stages = filter(None, [refinement] if is_trained else [untangle, shrinkage])
        if is_trained and refinement:
            self.version += 1
            factors = factors._replace(rounds=factors.rounds * REFINEMENT_ROUND_FRACTION)
        self.stages = [
            replace(stage, iterations=math.ceil(stage.iterations * factors.first_pass))
            for stage in stages
        ]
        self.rounds = replace(
            rounds,
            count=math.ceil(rounds.count * factors.rounds),
            steps=math.ceil(rounds.steps * factors.steps),
            step_growth=int(rounds.step_growth * factors.steps),
        )
        self.build_network, self.fit = network, fit

    def bytes_per_pixel(self, band_count: int) -> float:
        return super().bytes_per_pixel(band_count) + self.fit.bytes_per_pixel

    def solve(self, measurement: Tensor, system: System) -> Iterator[Estimate]:
        fraction = FIRST_PASS_FRACTION if self.rounds.count else 1
        checkpoint, variance = (
            self.solver_checkpoint or SolverCheckpoint(),
            self.compute_variance(measurement, system),
        )
        cube = checkpoint.get_state("first_pass")
        if cube is None:
            for cube, progress in self._iterate_first_pass(measurement, system, variance):
                yield Estimate(cube, fraction * progress)
            checkpoint.update_state(first_pass=cube)
        context = SolverContext(
            measurement,
            system,
            variance,
            cube,
            self._run_first_pass,
            self.network_precision,
            checkpoint,
            self.seed,
        )
        with torch.random.fork_rng([cube.device] if cube.is_cuda else []):
            torch.manual_seed(self.seed)
            for cube, progress in self.rounds.refine(context, self.build_network, self.fit):
                yield Estimate(cube, fraction + (1 - fraction) * progress)

    def _run_first_pass(self, measurement: Tensor, system: System) -> Tensor:
        variance = self.compute_variance(measurement, system)
        return get_final_cube(self._iterate_first_pass(measurement, system, variance))

    def _iterate_first_pass(
        self, measurement: Tensor, system: System, variance: Tensor
    ) -> Iterator[Estimate]:
        cube = self.start(measurement, system)
        yield Estimate(cube, 0.0)
        rng = np.random.default_rng(self.seed)
        completed, total = 0, sum(stage.get_iteration_count(system) for stage in self.stages)
        for stage in self.stages:
            for cube, progress in stage.refine(cube, measurement, system, variance, rng):  # noqa: B020
                yield Estimate(
                    cube, (completed + stage.get_iteration_count(system) * progress) / total
                )
            completed += stage.get_iteration_count(system)
