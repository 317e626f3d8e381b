"""The GPU's batching and graph bookkeeping, on a CPU. A replay is simulated by another call."""

from copy import deepcopy

import pytest
import torch

from cassi.methods import load_checkpoint
from cassi.methods.base import split_batch
from cassi.networks import cuda_graphs
from cassi.optics import System


@pytest.fixture
def captured_functions(monkeypatch):
    functions = []
    monkeypatch.setattr(cuda_graphs, "capture_graph", lambda each: functions.append(each) or each)
    return functions


def simulate_batch(batch_size, seed, step=2):
    generator = torch.Generator().manual_seed(seed)
    masks = torch.rand(batch_size, 1, 16, 16, generator=generator).round().expand(-1, 28, -1, -1)
    system = System.from_scene_mask(masks, tuple(range(0, 28 * step, step)))
    return system.forward(torch.rand(masks.shape, generator=generator) / 2), system


@pytest.mark.parametrize("model", ["ca_dun", "lade_dun"])
@torch.no_grad()
def test_batch_matches_separate_solves(model, captured_functions):
    method = load_checkpoint(model_name=model).method(seed=3)
    # Eager, captured, then replayed on new measurements and masks.
    for seed in range(3):
        batch = simulate_batch(2, seed)
        torch.testing.assert_close(method._solve_batch(*batch), method(*batch), atol=1e-4, rtol=0)
    assert len(captured_functions) == 1
    assert deepcopy(method).graph.replay is None


@pytest.mark.parametrize("change", ["shape", "precision", "addresses"])
@torch.no_grad()
def test_graph_is_dropped_when_its_assumptions_change(change, captured_functions):
    method = load_checkpoint(model_name="ca_dun").method()
    for seed in range(2):
        method._solve_batch(*simulate_batch(1, seed))
    assert method.graph.replay is not None
    method.use_amp(change == "precision")
    if change == "addresses":
        method.network = deepcopy(method.network)
    method._solve_batch(*simulate_batch(1, 0, step=1 if change == "shape" else 2))
    assert method.graph.replay is None


def test_batches_keep_each_measurement_with_its_mask():
    measurement, system = simulate_batch(5, 0)
    measurements, systems = zip(*split_batch(measurement, system, 2), strict=True)
    assert list(map(len, measurements)) == [2, 2, 1]
    assert torch.equal(torch.cat([each.sensor_mask for each in systems]), system.sensor_mask)
    with pytest.raises(ValueError, match="Expected 1 or 4 masks, not 5"):
        list(split_batch(measurement[:4], system, 2))
