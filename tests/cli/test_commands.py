import csv

import h5py
import numpy as np
import pytest
import yaml


def test_a_run_writes_the_documented_outputs(cli):
    run = cli("eval", "experiment=smoke", "seed=7", "convention=mst")
    with h5py.File(run.directory / "cubes" / "still_life_1.h5") as file:
        assert (file["cube"].dtype, file["cube"].shape) == (np.float32, (28, 48, 48))
        assert file["wavelengths"].shape == (28,)
    metrics = run.metrics
    assert metrics["convention"] == "mst"
    assert list(metrics["mean"]) == ["psnr", "ssim", "fsim", "ergas", "sam", "seconds"]
    assert run.psnr == pytest.approx(np.mean([row["psnr"] for row in metrics["scenes"].values()]))
    with (run.directory / "metrics.csv").open(encoding="utf-8-sig") as table:
        assert float(list(csv.DictReader(table))[-1]["psnr"]) == pytest.approx(run.psnr)
    config = yaml.safe_load((run.directory / "config.yaml").read_text())
    assert (config["seed"], config["system"]["step"], config["model"]["iterations"]) == (7, 2, 40)
    assert "torch" in config["versions"]
    assert "still_life_1" in (run.directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("command", "overrides", "named"),
    [
        ("eval", "model.iteratons=3", "Did you mean iterations"),
        ("eval", "modle=tv", "Did you mean model"),
        ("eval", "model=vt", "gap_tv"),
        ("eval", "model.iterations=0", "model.iterations"),
        ("eval", "model.noise=loud", "model.noise"),
        ("eval", "model=lade_dun stages=9", "cassi-train"),
        ("eval", "model=lade_dun system=dd_cassi", "cassi-train model=lade_dun"),
        ("eval", "model=tv stages=3", "doesn't use stages"),
        ("eval", "ckpt=nowhere.ckpt", "nowhere.ckpt"),
        ("eval", "system.mask=nowhere.mat", "nowhere.mat"),
        ("eval", "system.step=100000000", "system.step"),
        ("eval", "system.offsets=[0,1] dataset.bands=3", "2 bands"),
        ("eval", "dataset=cave", "dataset.root"),
        ("eval", "dataset.scenes=[nothing]", "still_life_1"),
        ("eval", "convention=best", "matlab"),
        ("eval", "formats=[jpeg]", "envi"),
        ("eval", "hardware=gpu hardware.devices=99", "GPU"),
        ("eval", "resume=nowhere", "config.yaml"),
        ("eval", "seed", "KEY=VALUE"),
        ("train", "model=lrsdn", "cassi-eval"),
        ("train", "phase=2", "phase1.ckpt"),
        ("train", "phase=3", "both"),
        ("train", "experiment=smoke stages=0", "stages"),
        ("train", "experiment=smoke batches.crop=64", "batches.crop"),
        ("reconstruct", "model=tv", "measurement="),
    ],
)
def test_bad_settings_name_the_remedy(run_cli_expecting_error, command, overrides, named):
    assert named in run_cli_expecting_error(command, *overrides.split())


def test_bad_masks_name_the_cause(run_cli_expecting_error, tmp_path):
    masks = {
        "doesn't fit": np.ones((9, 9)),
        "NaN": np.full((48, 48), np.nan),
        "no light": np.zeros((48, 48)),
    }
    for cause, mask in masks.items():
        np.save(tmp_path / "mask.npy", mask)
        assert cause in run_cli_expecting_error(
            "eval", f"system.mask={tmp_path / 'mask.npy'}", "dataset.size=48"
        )


def test_resume_skips_finished_scenes_and_nothing_is_overwritten(cli, run_cli_expecting_error):
    run = cli("eval", "experiment=smoke", "model=gap_tv", "system.noise.gaussian=0.01")
    before, cube = run.metrics["scenes"], run.cube("still_life_2")
    assert "already holds a run" in run_cli_expecting_error("eval", directory=run.directory)
    assert "gap_tv" in run_cli_expecting_error("eval", f"resume={run.directory}", "model=tv")
    assert "seed=0" in run_cli_expecting_error("eval", f"resume={run.directory}", "seed=1")
    (run.directory / "cubes" / "still_life_2.h5").unlink()
    cli("eval", f"resume={run.directory}", "model=gap_tv", "experiment=smoke", "hardware=cpu")
    assert run.metrics["scenes"]["still_life_1"] == before["still_life_1"]
    np.testing.assert_array_equal(run.cube("still_life_2"), cube)


def test_a_sweep_comes_back_as_one_table(cli):
    run = cli("eval", "-m", "experiment=smoke", "model=tv,gap_tv", "system=sd_cassi,dd_cassi")
    with (run.directory / "comparison.csv").open(encoding="utf-8-sig") as table:
        assert len(list(csv.DictReader(table))) == 4
    assert len(list(run.directory.glob("*/report.html"))) == 4


def test_wandb_logs_scores_and_pictures_offline(cli, monkeypatch, tmp_path):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    run = cli("eval", "experiment=smoke", "logger=wandb", "logger.offline=true")
    (logged,) = (run.directory / "wandb").glob("offline-run-*")
    assert b"mean/psnr" in next(logged.glob("*.wandb")).read_bytes()
    assert len(list(logged.rglob("*.png"))) >= 3


def test_input_error_prints_nothing_but_its_message(run_cli_expecting_error, capsys, tmp_path):
    message = run_cli_expecting_error("eval", f"system.mask={tmp_path / 'missing.npy'}")
    assert "missing.npy" in message
    assert capsys.readouterr().err == ""
