from dataclasses import asdict
from functools import partial
from pathlib import Path

import cassi.conf
import numpy as np
import pytest
import torch
import yaml
from scipy.fft import dctn, idctn

from cassi.data.synthetic import generate_scene
from cassi.methods import LRSDN, TV, load_checkpoint
from cassi.metrics import PSNR
from cassi.networks.dgsan import DGSAN
from cassi.optics import DoubleDisperser, SensorNoise, SingleDisperser
from cassi.solvers.estimate import get_final_cube
from cassi.solvers.lrsdn import shrinkage
from cassi.solvers.lrsdn.admm import AdmmSolver
from cassi.solvers.lrsdn.fitting import WholeSceneFit
from cassi.solvers.lrsdn.pseudo_ground_truth import add_highlights
from cassi.solvers.lrsdn.self_supervised_fit import SelfSupervisedFit, compute_guide_features
from cassi.solvers.lrsdn.shrinkage import (
    LowRankShrinkage,
    RefiningShrinkage,
    build_block_dct_basis,
    shrink_blocks,
)
from cassi.solvers.subspace import apply_spectral_matrix, compute_basis_correction

ABLATIONS = {
    path.stem: path.read_text() for path in Path(cassi.conf.__file__).parent.glob("ablation/*.yaml")
}


def simulate_scene(camera, row_count=48, column_count=64, band_count=10):
    ground_truth = torch.from_numpy(
        generate_scene(2, np.linspace(430, 670, band_count), row_count, column_count)
    )[None]
    system = camera.simulating(band_count, row_count, column_count)
    return ground_truth, system, system.forward(ground_truth)


def test_dgsan_parameter_count_and_gradients():
    network = DGSAN(10, 10, bands=31, shape=(70, 33))
    assert sum(parameter.numel() for parameter in network.parameters()) == 235_658
    output = network(torch.rand(1, 10, 70, 33))
    assert output.shape == (1, 10, 70, 33)
    output.square().mean().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize("camera", [SingleDisperser(), DoubleDisperser()])
def test_default_psnr_exceeds_initial_estimate(camera):
    ground_truth, system, y = simulate_scene(camera, 96, 96, 16)
    method = LRSDN(rounds=AdmmSolver(count=1, steps=60))
    assert PSNR()(method(y, system), ground_truth) > PSNR()(TV()(y, system), ground_truth) + 1


def test_shrinkage_reduces_energy_in_zero_regions_for_sd_cassi():
    ground_truth, system, _ = simulate_scene(SingleDisperser(), 32, 96)
    ground_truth[..., :30] = ground_truth[..., 66:] = 0
    y = system.forward(ground_truth)
    start, cube = TV()(y, system), LRSDN(rounds=AdmmSolver(count=0))(y, system)
    assert cube[..., :28].square().sum() < start[..., :28].square().sum()


def test_self_supervised_fit_corrects_first_pass_bias():
    class AttenuatedTV(TV):
        def solve(self, measurement, system):
            return super().solve(0.8 * measurement, system)

    ground_truth, system, y = simulate_scene(DoubleDisperser())
    start = AttenuatedTV(60, noise=0)
    # penalty=1e6 disables data consistency, so any gain comes from the network.
    rounds, fit = AdmmSolver(count=2, steps=120, penalty=1e6), SelfSupervisedFit(batch_size=4)
    method = LRSDN(start, untangle=None, shrinkage=None, rounds=rounds, fit=fit)
    attenuated_psnr, corrected_psnr, baseline_psnr = (
        PSNR()(solver(y, system), ground_truth) for solver in (start, method, TV(60, noise=0))
    )
    assert corrected_psnr - attenuated_psnr > 0.75 * (baseline_psnr - attenuated_psnr) > 1


def test_add_highlights_desaturates_small_spots_and_preserves_band_mean():
    red = torch.tensor([0.5, 0.1, 0.0]).view(1, 3, 1, 1)
    brightness, spots = torch.full((1, 1, 120, 120), 0.2), (..., *[slice(5, 60, 10)] * 2)
    brightness[spots] = brightness[..., 80:100, 80:100] = 2
    cube = red * brightness
    glossy = add_highlights(cube, 1, np.random.default_rng(0))
    torch.testing.assert_close(glossy.mean(1), cube.mean(1))
    saturation = 1 - glossy[spots].amin(1) / glossy[spots].amax(1)
    assert saturation.min() < 0.5 and saturation.max() == 1
    glossy[spots] = cube[spots]
    assert torch.equal(glossy, cube)


def test_constant_cube_has_zero_detail_and_mask_correlation():
    _, system, _ = simulate_scene(SingleDisperser(), 9, 12, 4)
    cube = torch.arange(4.0).view(1, 4, 1, 1).expand(1, 4, 9, 12)
    expected = torch.cat([cube, torch.zeros(1, 8, 9, 12)], 1)
    torch.testing.assert_close(compute_guide_features(cube, system, torch.eye(4)), expected)


def test_whole_scene_fit_psnr_increases_with_steps():
    ground_truth, system, y = simulate_scene(DoubleDisperser(), 32, 32)
    network = partial(DGSAN, width=8, halvings=2)
    options = {"untangle": None, "shrinkage": None, "network": network, "fit": WholeSceneFit(0.02)}
    short, long = (LRSDN(rounds=AdmmSolver(1, steps), **options)(y, system) for steps in (1, 150))
    assert PSNR()(long, ground_truth) > PSNR()(short, ground_truth) + 1


def test_seed_determines_result_and_preserves_global_rng_state():
    _, system, y = simulate_scene(SingleDisperser(), 16, 24, 4)
    state = torch.get_rng_state()
    first, again, other = (
        LRSDN(TV(10), effort="smoke", seed=seed)(y, system) for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_paper_schedule_matches_reference():
    config = yaml.safe_load(
        (Path(cassi.conf.__file__).parent / "model/lrsdn_paper.yaml").read_text()
    )
    round_config = {
        key: value for key, value in config["rounds"].items() if key not in ("_target_", "penalty")
    }
    assert sum(AdmmSolver(**round_config).schedule) == 51_600

    constructor_calls, penalties = [], []

    def network(guide_channels, rank, **options):
        constructor_calls.append((len(penalties), guide_channels, rank))
        return torch.nn.Identity()

    def fit(problem, steps):
        penalties.append(problem.penalty)
        yield apply_spectral_matrix(problem.basis.T, problem.target)

    fit.features_per_channel = 1
    _, system, y = simulate_scene(DoubleDisperser(), 12, 12, 31)
    LRSDN(
        TV(5),
        shrinkage=None,
        rounds=AdmmSolver(**round_config, penalty=0.03),
        network=network,
        fit=fit,
    )(y, system)
    assert constructor_calls == [
        *[(0, 7, 7), (1, 7, 7), (2, 7, 7), (4, 7, 10), (5, 10, 10), (6, 10, 10)],
        *[(8, 10, 13), (9, 13, 13), (12, 13, 16), (13, 16, 16), (16, 16, 19), (17, 19, 19)],
    ]
    np.testing.assert_allclose(penalties, 0.03 * 1.1 ** np.arange(24))


def test_shrinking_one_band_is_a_wiener_filter_on_the_dct():
    image = 3 * np.random.default_rng(0).standard_normal((8, 8))
    terms = dctn(image, norm="ortho")
    gains = terms**2 / (terms**2 + 1)
    gains[0, 0] = 1
    tensor = torch.tensor(image, dtype=torch.float32)[None, None]
    shrinkage_result = shrink_blocks(tensor, build_block_dct_basis(8, tensor), (0, 0), 1.0)
    np.testing.assert_allclose(
        shrinkage_result[0, 0], idctn(terms * gains, norm="ortho"), atol=1e-4
    )


def test_basis_correction_recovers_a_known_change():
    torch.manual_seed(0)
    system = SingleDisperser().simulating(4, 20, 30)
    coefficients = torch.randn(1, 2, 20, 30)
    change = apply_spectral_matrix(torch.randn(4, 2), coefficients)
    actual = compute_basis_correction(coefficients, system.forward(change), system, step_count=8)
    torch.testing.assert_close(actual, change, atol=1e-3, rtol=0)


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_each_ablation_runs(cli, one_step_training_overrides, ablation):
    if "lade_dun" in ABLATIONS[ablation]:
        run = cli("train", *one_step_training_overrides, f"ablation={ablation}")
        ((key, value),) = yaml.safe_load(ABLATIONS[ablation])["model"].items()
        assert load_checkpoint(run.checkpoint()).metadata.network_config[key] == value
    else:
        run = cli(
            "eval",
            "experiment=smoke",
            "dataset.test_count=1",
            "dataset.size=16",
            "model.rounds.steps=1",
            f"ablation={ablation}",
        )
        assert yaml.safe_load(ABLATIONS[ablation])["model"]["variant"] in run.metrics["method"]
    assert np.isfinite(run.psnr)


@pytest.mark.parametrize(("system", "rate"), [("sd_cassi", 0.002), ("dd_cassi", 0.1)])
def test_the_paper_overlay_takes_each_systems_settings(cli, system, rate):
    small = "model.effort=smoke", "model.rounds.count=2", "dataset.size=24", "dataset.test_count=1"
    run = cli("eval", "experiment=lrsdn_paper", f"system={system}", *small)
    assert run.metrics["method"] == "lrsdn (paper, smoke effort, from gap_tv)"
    assert (
        yaml.safe_load((run.directory / "config.yaml").read_text())["model"]["fit"]["learning_rate"]
        == rate
    )


def test_the_lambda_sweep_gives_one_run_a_value(cli):
    small = "model.effort=smoke", "model.rounds.count=1", "dataset.size=16", "dataset.test_count=1"
    run = cli("eval", "-m", "experiment=lrsdn_lambda", *small)
    configs = [yaml.safe_load(path.read_text()) for path in run.directory.glob("*/config.yaml")]
    assert sorted(c["model"]["fit"]["measurement_weight"] for c in configs) == [
        0.001,
        0.01,
        0.1,
        1,
        10,
    ]


def test_trained_network_as_initial_method(cli, training_run):
    run = cli(
        "eval",
        "experiment=smoke",
        "model=lrsdn",
        "model.start=lade_dun",
        f"ckpt={training_run.checkpoint()}",
    )
    assert "from lade_dun (2 stages)" in run.metrics["method"]
    assert run.psnr > cli("eval", "experiment=smoke", f"ckpt={training_run.checkpoint()}").psnr


def test_basis_update_is_stable_under_noise_for_sd_cassi():
    spectra = torch.from_numpy(generate_scene(2, np.linspace(430, 670, 28), 48, 64))[
        None, :, ::24, ::22
    ]
    ground_truth = spectra.repeat_interleave(24, 2).repeat_interleave(48, 3)
    system = SingleDisperser().simulating(28, *ground_truth.shape[2:])
    y = SensorNoise(shot_bits=11)(system.forward(ground_truth), np.random.default_rng(0))
    demultiplexed_psnr, shrinkage_result = (
        PSNR()(LRSDN(shrinkage=stage, rounds=AdmmSolver(count=0))(y, system), ground_truth)
        for stage in (None, LowRankShrinkage())
    )
    assert shrinkage_result > demultiplexed_psnr - 1.5


def test_shrink_blocks_preserves_positions_at_unequal_offsets():
    image = 1e3 * torch.randn(1, 2, 9, 11, generator=torch.Generator().manual_seed(0))
    shrunk = shrink_blocks(image, build_block_dct_basis(4, image), (1, 3), 1.5)
    torch.testing.assert_close(shrunk, image, atol=1, rtol=0)


def test_trained_start_takes_the_refinement_and_a_third_of_the_rounds():
    start = load_checkpoint(model_name="ca_dun").method()
    refined, unchanged = LRSDN(start), LRSDN(start, refinement=None)
    assert ([type(each) for each in refined.stages], refined.rounds.count) == (
        [RefiningShrinkage],
        2,
    )
    assert (unchanged.stages, unchanged.rounds.count) == ([], 6)
    assert RefiningShrinkage not in map(type, LRSDN().stages)

    truth = torch.from_numpy(generate_scene(0, np.linspace(450, 650, 12), 48, 48))[None]
    system = SingleDisperser().simulating(12, 48, 48)
    methods = start, LRSDN(start, rounds=AdmmSolver(count=0))
    before, after = ((method(system.forward(truth), system) - truth).norm() for method in methods)
    assert after < 0.9 * before


@pytest.mark.parametrize(
    ("camera", "band_count", "divisor"),
    [(DoubleDisperser(), 27, 1), (SingleDisperser(), 8, 2), (SingleDisperser(), 27, 3)],
)
def test_refinement_thresholds_fall_with_the_cube_root_of_multiplexing(
    camera, band_count, divisor, monkeypatch
):
    system = camera.simulating(band_count, 16, 16)
    cube = torch.rand(1, band_count, 16, 16, generator=torch.Generator().manual_seed(0))
    measurement = system.forward(cube)
    variance = torch.full_like(measurement, 0.1)
    refinement = RefiningShrinkage(iterations=2, first_threshold=0.6, last_threshold=0.12)
    scaled = asdict(refinement) | {
        "first_threshold": 0.6 / divisor,
        "last_threshold": 0.12 / divisor,
    }
    inputs = cube, measurement, system, variance
    actual = get_final_cube(refinement.refine(*inputs, np.random.default_rng(0)))
    monkeypatch.setattr(shrinkage, "NOISE_THRESHOLD", shrinkage.NOISE_THRESHOLD / divisor)
    expected = get_final_cube(LowRankShrinkage(**scaled).refine(*inputs, np.random.default_rng(0)))
    torch.testing.assert_close(actual, expected)
