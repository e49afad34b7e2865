"""A training step: in parts, in bfloat16, and on a device."""

import contextlib

import pytest
import torch
from helpers import NEURAL_MODELS, cohort_of, config_of, quick, table_overrides
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mlrl import api
from mlrl.data import histories
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.models import build_model, ops

WIDE = {name: ["model.width=32"] for name in ("mlrl", "med2vec", "transformer")}


@pytest.fixture(scope="module")
def cohort(planted_file):
    return cohort_of(*table_overrides(planted_file))


def stages(name, cohort, *overrides, device="cpu"):
    """The model at the start of each stage of descent, with the stage's data."""
    torch.manual_seed(0)
    model = build_model(config_of(*quick(name), *overrides)["model"], cohort.vocabulary).to(device)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # some start at zero, which would hide gradients
    data = CohortDataModule(cohort, 100, 0)
    for stage in [*model.pretraining_stages(), model.outcome_stage()]:
        with model.in_stage(stage):
            yield model, data.training_loader(*model.training_data())


def first_batch(loader):
    """As a list of parts."""
    batch = next(iter(loader))
    return [batch] if isinstance(batch, Batch) else batch


def gradients(model, loss):
    return torch.autograd.grad(loss, model.stage.parameters)


@pytest.mark.parametrize("name", NEURAL_MODELS)
def test_a_batch_in_parts_has_the_whole_batchs_loss_and_gradients(name, cohort, monkeypatch):
    *_, (model, data) = stages(name, cohort)
    whole = first_batch(data)
    monkeypatch.setattr(histories, "CODES_PER_TRAINING_PART", 150)
    parts = first_batch(data)
    assert len(whole) == 1
    assert len(parts) > 2
    losses = [model.eval().loss_over(batch) for batch in (whole, parts)]
    assert_close(*losses)
    assert_close(*(gradients(model, loss) for loss in losses))


def test_a_part_that_is_computed_again_drops_out_the_same_units(cohort, monkeypatch):
    monkeypatch.setattr(histories, "CODES_PER_TRAINING_PART", 300)
    ((model, data),) = stages("retain", cohort, "model.dropout=0.5")
    parts = first_batch(data)
    torch.manual_seed(1)
    held = gradients(model, sum(model.loss(part) * len(part) for part in parts) / sum(map(len, parts)))
    torch.manual_seed(1)
    assert_close(gradients(model, model.loss_over(parts)), held)


def test_training_in_parts_gives_the_same_run(planted_file, tmp_path, monkeypatch):
    overrides = [*table_overrides(planted_file), *quick("mlrl", 1)]
    whole = api.train(*overrides, out=tmp_path / "whole").result
    monkeypatch.setattr(histories, "CODES_PER_TRAINING_PART", 500)
    assert api.train(*overrides, out=tmp_path / "parts").result["test"] == pytest.approx(whole["test"], abs=1e-3)


@pytest.mark.parametrize("name", NEURAL_MODELS)
def test_bfloat16_gives_nearly_the_same_loss_and_gradients(name, cohort, monkeypatch):
    monkeypatch.setattr(ops, "ONEDNN_MIN_MULTIPLICATIONS", 10_000)  # so that the two precisions meet
    for model, data in stages(name, cohort, *WIDE.get(name, [])):
        results = []
        for mixed in (False, True):
            torch.manual_seed(1)
            with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
                loss = model.eval().loss_over(first_batch(data))
            results.append((loss.item(), torch.cat([values.flatten() for values in gradients(model, loss)])))
        (loss, gradient), (mixed_loss, mixed_gradient) = results
        assert mixed_loss == pytest.approx(loss, rel=0.02)
        assert (mixed_gradient - gradient).norm() < 0.1 * gradient.norm()


class OnlyOnTheDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta or tensor.shape in ((), (0,)) for tensor in tensors), f"{operation} involves the host"
        return result


@pytest.mark.parametrize("name", NEURAL_MODELS)
def test_a_step_neither_reads_from_the_device_nor_copies_to_it(name, cohort, monkeypatch):
    """Tensors on the meta device have shapes and no values, so reading one, which would wait for a GPU, raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())  # which knows no meta device
    sampled = ["model.sampled_codes=8"] if name in ("med2vec", "deep_patient") else []
    for model, data in stages(name, cohort, *sampled, device="meta"):
        batch = [part.to("meta") for part in first_batch(data)]
        with OnlyOnTheDevice():
            model.loss_over(batch).backward()
        assert any(parameter.grad is not None for parameter in model.parameters())
        model.zero_grad()
