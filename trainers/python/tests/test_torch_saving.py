"""Saving, loading and copying models that have tables."""

import copy
import io
import shutil
import zipfile

import pytest
import torch
import warpstore
import warpstore.torch as wt
from torch import nn


def new_model(device, dim=4):
    embedding = wt.Embedding(
        None, dim, optimizer=warpstore.Adam(), precision="bf16", seed=1
    )
    return nn.Sequential(embedding, nn.Linear(dim, 1)).to(device)


def step(model, keys):
    keys = torch.tensor(keys, device=model[1].weight.device)
    model(keys).square().sum().backward()
    return model[0].table.digest()


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("way", ["state_dict", "folder", "deepcopy", "pickle"])
def test_a_restored_model_goes_on_to_the_same_bits(device, way, tmp_path):
    model, restored = new_model(device), new_model(device)
    step(model, [1, 2])
    step(restored, [9])
    if way == "state_dict":
        restored.load_state_dict(
            through_a_file(model.state_dict(), map_location=device)
        )
    elif way == "folder":
        wt.save(model, tmp_path)
        wt.load(restored, tmp_path)
    elif way == "deepcopy":
        restored = copy.deepcopy(model)
    else:
        restored = through_a_file(model, weights_only=False)
    assert step(restored, [2, 3]) == step(model, [2, 3])


def test_a_saved_folder_is_not_overwritten_and_its_table_loads_alone(tmp_path):
    model = new_model("cpu")
    digest = step(model, [1, 2])
    wt.save(model, tmp_path)
    step(model, [3])
    with pytest.raises(FileExistsError):
        wt.save(model, tmp_path)
    assert warpstore.load(tmp_path / "tables" / "0").digest() == digest
    with pytest.raises(ValueError, match="saved apart"):
        model.load_state_dict(torch.load(tmp_path / "state_dict.pt"))


def test_a_state_that_does_not_fit_is_refused():
    module = wt.Embedding(None, 4)
    with pytest.raises((ValueError, warpstore.CheckpointError), match="dim"):
        module.load_state_dict(wt.Embedding(None, 3).state_dict())
    state = module.state_dict()
    state["_extra_state"] = state["_extra_state"][:-30]
    with pytest.raises(warpstore.CheckpointError, match="damaged"):
        module.load_state_dict(state)


def test_a_save_tells_of_skipped_gradients(device):
    module = wt.Embedding(None, 4, device=device)
    (module(torch.tensor([1], device=device)) * torch.nan).sum().backward()
    with pytest.warns(RuntimeWarning, match="1 skipped"):
        module.state_dict()


def test_the_factors_of_a_step_are_not_saved(device, tmp_path):
    module = wt.Embedding(None, 2, device=device)
    optimizer, scaler = wt.Optimizer(module), torch.amp.GradScaler(device)
    optimizer.param_groups[0]["lr"] = 0
    module.table.set_rate_factor(0.5)
    scaler.scale(module(torch.tensor([1], device=device)).sum()).backward()
    scaler.step(optimizer)
    own = module.table.config
    wt.save(module, tmp_path)
    tables = [warpstore.load(tmp_path / "table"), copy.deepcopy(module).table]
    for config in [own, *(table.config for table in tables)]:
        assert (config.get("gradient_scale", 1), config["rate_factor"]) == (1, 0.5)


@pytest.mark.parametrize("fault", ["table", "dense"])
def test_a_failed_load_changes_nothing(tmp_path, fault):
    saved, model = (nn.ModuleList([new_model("cpu"), new_model("cpu")]) for _ in "ab")
    step(saved[0], [1])
    if fault == "dense":
        saved[1][1] = nn.Linear(4, 2)
    wt.save(saved, tmp_path)
    if fault == "table":
        shutil.rmtree(tmp_path / "tables" / "1.0")

    def contents():
        return [(each[0].table.digest(), each[1].weight.tolist()) for each in model]

    before = contents()
    with pytest.raises(RuntimeError):
        wt.load(model, tmp_path)
    assert contents() == before


def test_a_state_has_no_file_times():
    state = wt.Embedding(None, 2).state_dict()["_extra_state"]
    files = zipfile.ZipFile(io.BytesIO(state.numpy())).infolist()
    assert {file.date_time for file in files} == {(1980, 1, 1, 0, 0, 0)}


def test_a_load_takes_the_saved_seed_unless_one_was_given():
    state = wt.Embedding(None, 2, seed=5).state_dict()
    for settings, seed in [({}, 5), ({"seed": 6}, 6)]:
        module = wt.Embedding(None, 2, **settings)
        module.load_state_dict(state)
        assert module.table.config["seed"] == seed
