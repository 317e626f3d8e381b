from dataclasses import replace

import numpy as np
import pytest
import torch

from cassi.checkpoints.registry import BUILTIN_FILES
from cassi.checkpoints.targets import instantiate_network
from cassi.methods.checkpoints import LoadedCheckpoint, load_checkpoint


def test_builtin_lade_dun_psnr_exceeds_gap_tv(cli):
    run = cli("eval", "experiment=smoke", "model=lade_dun")
    assert "built-in" in run.metrics["method"]
    assert run.psnr > cli("eval", "experiment=smoke", "model=gap_tv").psnr


@pytest.mark.parametrize(("name", "max_bytes"), [("lade_dun", 8e6), ("ca_dun", 16e6)])
def test_builtin_weights_are_small_and_hold_no_mask_or_test_scene(name, max_bytes):
    assert BUILTIN_FILES[name].stat().st_size < max_bytes
    metadata = load_checkpoint(model_name=name).metadata
    assert metadata.mask is None
    assert len({scene["name"] for scene in metadata.scenes}) == 22
    test_names = {"balloons", "beads", "chart_and_stuffed_toy", "feathers", "flowers"}
    assert not test_names & {scene["name"] for scene in metadata.scenes}


def test_shared_weights_are_the_checkpoints_in_half_precision(training_run, tmp_path):
    original = load_checkpoint(training_run.checkpoint())
    original.save_for_sharing(tmp_path / "small.ckpt")
    shared = load_checkpoint(tmp_path / "small.ckpt").network.state_dict()
    torch.testing.assert_close(shared, original.network.state_dict(), rtol=2**-11, atol=2**-24)


def test_lade_dun_recipe_builds_the_builtin_architecture(cli):
    schedule = "schedule.phase2_epochs=1 schedule.crops_per_epoch=6 model.start.iterations=5"
    data = "dataset=synthetic dataset.size=32 dataset.crop=null dataset.training_count=2"
    run = cli(
        "train", "experiment=lade_dun_compact", "batches.crop=16", *schedule.split(), *data.split()
    )
    training_run = load_checkpoint(run.checkpoint()).network
    assert training_run.architecture == load_checkpoint().network.architecture
    assert np.isfinite(run.psnr)


@pytest.mark.parametrize("system", ["sd_cassi", "dd_cassi"])
def test_builtin_ca_dun_psnr_exceeds_gap_tv_at_another_band_count(cli, system):
    overrides = "experiment=smoke", "dataset.bands=12", "dataset.test_count=1", f"system={system}"
    ca_dun, gap_tv = (cli("eval", *overrides, f"model={name}") for name in ("ca_dun", "gap_tv"))
    assert ca_dun.psnr > gap_tv.psnr + 1.5


def test_ca_dun_recipe_builds_the_builtin_architecture(cli):
    schedule = "schedule.epochs=1 schedule.crops_per_epoch=8 batches.batch_size=1 batches.crop=16"
    data = "dataset=synthetic dataset.size=16 dataset.training_count=2"
    run = cli("train", "experiment=ca_dun", *schedule.split(), *data.split())
    expected = load_checkpoint(model_name="ca_dun").metadata.network_config
    assert load_checkpoint(run.checkpoint()).metadata.network_config == expected


def test_ca_dun_fine_tuning_starts_from_the_builtin_weights(cli, tmp_path):
    np.save(tmp_path / "mask.npy", np.random.default_rng(0).random((24, 32)))
    overrides = "experiment=smoke", "dataset.bands=5", "dataset.training_count=2", "system.step=3"
    run = cli("train", "model=ca_dun", f"system.mask={tmp_path / 'mask.npy'}", *overrides)
    initial = load_checkpoint(model_name="ca_dun").network.state_dict()
    tuned = load_checkpoint(run.checkpoint()).network.state_dict()
    assert 0 < max((tuned[key] - initial[key]).abs().max() for key in initial) < 0.01
    scored = cli("eval", f"ckpt={run.checkpoint()}", "dataset.test_count=1")
    assert scored.cube("still_life_1").shape == (5, 24, 32)


def test_fine_tuning_resumes_after_the_builtin_weights_change(cli, monkeypatch, tmp_path):
    builtin = load_checkpoint(model_name="ca_dun")
    config = builtin.metadata.network_config | {"widths": [8, 8], "group_count": 1}
    metadata = replace(builtin.metadata, network_config=config)
    monkeypatch.setitem(BUILTIN_FILES, "ca_dun", tmp_path / "builtin.ckpt")

    def release_weights(seed):
        torch.manual_seed(seed)
        network = instantiate_network(config, band_count=4)
        LoadedCheckpoint(network, metadata).save_for_sharing(BUILTIN_FILES["ca_dun"])

    release_weights(0)
    overrides = "experiment=smoke", "dataset.bands=4", "dataset.training_count=2"
    run = cli("train", "model=ca_dun", *overrides, "schedule.epochs=1")
    before = load_checkpoint(run.checkpoint("last"))
    release_weights(1)
    cli("train", f"resume={run.directory}", "schedule.epochs=2")
    after = load_checkpoint(run.checkpoint("last"))
    assert after.step == 2 * before.step
    torch.testing.assert_close(
        after.network.state_dict(), before.network.state_dict(), atol=0.01, rtol=0
    )
