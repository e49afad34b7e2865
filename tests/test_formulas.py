"""The fast paths compute the same functions as the plain formulas."""

import numpy as np
import pytest
import reference
import torch
from helpers import config_of
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models import build_model, leave_one_out, ops, recurrent
from mlrl.models.attention import attend_within_sets
from mlrl.models.attention_kernel import attend_in_chunks
from mlrl.models.embedding import sample_codes

SIZE = 60
TIGHT = {"atol": 1e-5, "rtol": 0}


def make(name, *overrides, size=SIZE):
    torch.manual_seed(0)
    model = build_model(config_of(f"model={name}", *overrides)["model"], Vocabulary(list(map(str, range(size))), {}))
    torch.nn.init.normal_(model.time_effect.weight)
    return model.eval()


def random_histories(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        [rng.permutation(SIZE)[: rng.integers(0, 14)].tolist() for _ in range(rng.integers(1, 7))] for _ in range(count)
    ]


def padded(histories, extra=0, filler=0):
    shape = len(histories), max(map(len, histories)) + extra, max(len(v) for h in histories for v in h) + extra
    codes, code_mask = torch.full(shape, filler), torch.zeros(shape, dtype=torch.bool)
    for row, history in enumerate(histories):
        for step, visit in enumerate(history):
            codes[row, step, : len(visit)], code_mask[row, step, : len(visit)] = torch.tensor(visit), True
    return codes, code_mask, torch.arange(shape[1]) < torch.tensor(list(map(len, histories)))[:, None]


def assert_same_gradients(model, fast, plain):
    parameters = list(model.parameters())
    for ours, theirs in zip(torch.autograd.grad(fast, parameters), torch.autograd.grad(plain, parameters), strict=True):
        assert theirs.abs().max() > 0
        assert_close(ours, theirs, **TIGHT)
        assert (ours - theirs).norm() <= 2e-3 * theirs.norm()  # many gradients are far smaller than 1e-5


def some_days_later(histories, label=None):
    codes, code_mask, visit_mask = padded(histories)
    return Batch.from_padded(codes, code_mask, visit_mask, label, torch.full(visit_mask.shape, reference.DAYS))


@pytest.fixture(params=["loop", "stock layers"])
def recurrence(request, monkeypatch):
    """The second is what runs on CUDA."""
    monkeypatch.setattr(recurrent, "uses_stock_layers", lambda _: request.param == "stock layers")


needs_onednn = pytest.mark.skipif(not ops.HAS_ONEDNN, reason="products go through oneDNN only with AVX-512")


@pytest.mark.parametrize("onednn", [False, pytest.param(True, marks=needs_onednn)], ids=["PyTorch's linear", "oneDNN"])
@pytest.mark.parametrize("count", [3, 30], ids=["few codes", "folded weights and several chunks"])
def test_mlrl_at_the_papers_sizes_equals_its_formulas(count, onednn, recurrence, monkeypatch):
    monkeypatch.setattr(ops, "HAS_ONEDNN", onednn)
    monkeypatch.setattr(ops, "ROWS_PER_CHUNK", 32)
    monkeypatch.setattr(ops, "ONEDNN_MIN_MULTIPLICATIONS", 4_000_000)
    model, histories = make("mlrl", "model.embedding_std=0.5"), random_histories(count)
    label = (torch.arange(count) % 2).float()
    batch = some_days_later(histories, label)
    logit, patient, penalty = map(
        torch.stack, zip(*(reference.mlrl(model, history) for history in histories), strict=True)
    )
    output = model(batch)
    assert_close(output.logit, logit, **TIGHT)
    assert_close(output.patient, patient, **TIGHT)
    assert_close(output.penalty, penalty.mean(), **TIGHT)
    assert_same_gradients(model, model.loss(batch), binary_cross_entropy_with_logits(logit, label) + penalty.mean())


@pytest.mark.parametrize("attend", [attend_within_sets, attend_in_chunks])
def test_attention_within_sets_larger_than_a_heads_depth(attend):
    table, members = torch.randn(9, 12, requires_grad=True), torch.tensor([0, 1, 2, 3, 4, 5, 8, 2, 0])
    fast = attend(table, members, [(0, 1), (2, 2), (5, 1)], heads=2)
    plain = torch.cat([reference.multi_head(*table[rows].chunk(3, 1), 2) for rows in members.split([2, 2, 5])])
    assert_close(fast, plain)
    assert_close(*(torch.autograd.grad(result.square().sum(), table) for result in (fast, plain)))


@pytest.mark.parametrize("name", ["bilstm", "retain"])
def test_recurrent_models_equal_pytorchs_layers(name, recurrence):
    model, histories = make(name), random_histories(12)
    fast = model(some_days_later(histories)).logit
    plain = torch.stack([getattr(reference, name)(model, history) for history in histories])
    assert_close(fast, plain, **TIGHT)
    assert_same_gradients(model, fast.mean(), plain.mean())


def test_med2vecs_losses_equal_the_full_softmaxes():
    model, histories = make("med2vec", "model.width=16"), random_histories(5)
    model.embedding.weight.data *= 20
    batch = Batch.from_padded(*padded(histories))
    everything = sample_codes(batch, SIZE, SIZE)
    skip_gram, neighbours = reference.med2vec_losses(model, histories)
    assert_close(model.skip_gram_loss(batch, *everything), skip_gram)
    assert_close(model.neighbour_loss(batch, *everything), neighbours)


def test_sampled_codes_estimate_a_sum_over_the_vocabulary_without_bias():
    torch.manual_seed(0)
    batch, values = Batch.from_padded(*padded(random_histories(5))), torch.rand(1000)
    draws = (sample_codes(batch, 1000, 64) for _ in range(500))
    assert np.mean([(values[codes] * share).sum() for codes, share in draws]) == pytest.approx(
        float(values.sum()), rel=0.02
    )


@pytest.mark.parametrize(
    "histories", [random_histories(4), [[[3]], [[4]]], [[[]]]], ids=["usual", "one code", "no code"]
)
def test_med2vec_stays_finite_with_huge_weights(histories):
    model = make("med2vec", "model.sampled_codes=16").train()
    model.embedding.weight.data *= 1e4
    loss = model.pretraining_loss(Batch.from_padded(*padded(histories)))
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_a_batch_gives_back_the_padded_form_that_it_was_made_from():
    codes, code_mask, visit_mask = padded(random_histories(9))
    batch = Batch.from_padded(codes, code_mask, visit_mask)
    assert batch.codes.equal(codes)
    assert batch.code_mask.equal(code_mask)
    assert batch.visit_mask.equal(visit_mask)


@pytest.mark.parametrize("spread", [0.5, 40.0], ids=["even attention", "one code takes it all"])
@torch.inference_mode()
def test_leaving_each_code_out_equals_encoding_the_rest(spread, monkeypatch):
    monkeypatch.setattr(leave_one_out, "TILE", 5)
    monkeypatch.setattr(leave_one_out, "ROWS_PER_CHUNK", 16)
    model = make("mlrl", "model.width=24", "model.heads=3", f"model.embedding_std={spread}")
    batch = Batch.from_padded(*padded(random_histories(12)))
    visits = [visit.tolist() for visit in batch.tokens.split(batch.visit_offsets.diff().tolist())]
    assert {0, 1, 2, 12} <= set(map(len, visits))
    rest = Batch.from_padded(*padded([[v[:slot] + v[slot + 1 :]] for v in visits for slot in range(len(v))]))
    plain = model.encode_visits(rest)[rest.step_visit]
    assert_close(model.visit_variants(batch).without_code, plain, atol=1e-4 * spread, rtol=1e-4)
