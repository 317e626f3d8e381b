"""A CUDA device must give the CPU's results. Run these with `make test-gpu`."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from cassi.data.records import Sample
from cassi.methods import load_checkpoint
from cassi.networks.ca_dun import CaDun
from cassi.optics import SingleDisperser, System
from cassi.training.graphed_loss import GraphedLoss

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
ONE_SCENE = "experiment=smoke", "dataset.scenes=[still_life_1]"


@pytest.mark.parametrize("system", ["sd_cassi", "dd_cassi"])
@pytest.mark.parametrize("model", ["ca_dun", "tv", "gap_tv", "lrsdn"])
def test_score_matches_the_cpu(cli, model, system):
    overrides = *ONE_SCENE, f"model={model}", f"system={system}"
    cpu, gpu = (cli("eval", *overrides, f"hardware={name}").psnr for name in ("cpu", "gpu"))
    # LRSDN's network draws other random numbers on each device.
    assert gpu == pytest.approx(cpu, abs=0.5 if model == "lrsdn" else 0.02)


@pytest.mark.parametrize("model", ["ca_dun", "lade_dun"])
def test_mixed_precision_keeps_the_score(cli, model):
    expected = cli("eval", *ONE_SCENE, f"model={model}", "hardware=cpu").psnr
    run = cli("eval", *ONE_SCENE, f"model={model}", "hardware=gpu", "hardware.amp=true")
    assert run.psnr == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("model", ["ca_dun", "lade_dun", "lrdun", "dauhst", "mst"])
def test_training_writes_a_checkpoint_that_loads_on_the_cpu(cli, model):
    overrides = "experiment=smoke", "dataset.training_count=3", "hardware=gpu", "hardware.amp=true"
    run = cli("train", f"model={model}", *overrides)
    assert np.isfinite(run.psnr)
    parameters = load_checkpoint(run.checkpoint()).network.parameters()
    assert all(each.isfinite().all() and not each.is_cuda for each in parameters)


def test_graphed_gradients_match_eager_ones_on_new_batches():
    network = CaDun((8, 8), 2, 1).cuda()
    parameters, system = list(network.parameters()), SingleDisperser().simulating(4, 16, 16)

    def compute_loss(batch):
        return (network(batch.measurement, batch.system)[-1] - batch.truth).square().mean()

    graphed = GraphedLoss(compute_loss, parameters)
    for _ in range(3):
        truth = torch.rand(1, 4, 16, 16)
        varied = system.with_mask(system.sensor_mask * torch.rand_like(system.sensor_mask))
        batch = Sample("", varied.forward(truth), varied, truth).to("cuda")
        actual = torch.autograd.grad(graphed(batch), parameters)
        eager_loss = compute_loss(replace(batch, system=replace(batch.system)))
        expected = torch.autograd.grad(eager_loss, parameters)
        torch.testing.assert_close(actual, expected, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("model", ["lade_dun", "lrdun", "dauhst", "mst"])
def test_training_reaches_the_score_of_the_cpu(cli, model):
    overrides = f"model={model}", "experiment=smoke", "dataset.training_count=3"
    cpu, gpu = (cli("train", *overrides, f"hardware={name}").psnr for name in ("cpu", "gpu"))
    assert gpu == pytest.approx(cpu, abs=0.1)


@pytest.mark.parametrize("model", ["ca_dun", "lade_dun"])
def test_batched_and_replayed_cubes_match_the_cpu(model):
    method = load_checkpoint(model_name=model).method()
    on_gpu, generator = deepcopy(method).cuda(), torch.Generator().manual_seed(0)
    results = []
    # Eager, captured, replayed; then a new shape.
    for row_count in (24, 24, 24, 32):
        masks = torch.rand(2, 1, row_count, 40, generator=generator).round().expand(-1, 28, -1, -1)
        system = System.from_scene_mask(masks, tuple(range(0, 56, 2)))
        spectra = torch.rand(2, 28, 1, 1, generator=generator) / 2
        measurement = system.forward(spectra.expand_as(masks))
        results.append((on_gpu(measurement.cuda(), system.to("cuda")), method(measurement, system)))
        assert (on_gpu.graph.replay is not None) == (len(results) in (2, 3))
    for actual, expected in results:
        torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=5e-3)
