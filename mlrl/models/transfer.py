"""Starting from an earlier model, whose vocabulary is the first part of the new one.

A network takes over its weights. A model that is fitted exactly keeps the earlier one whole, and learns a correction.
"""

import json
from itertools import chain
from typing import Any, Self, get_args

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from mlrl.arrays import Array, offsets_of, ranges
from mlrl.cohort.inheritance import counterparts
from mlrl.cohort.target_spec import TargetKind
from mlrl.cohort.vocabulary import UNKNOWN, UNKNOWN_TOKEN, Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories, origins
from mlrl.errors import MlrlError
from mlrl.evaluation.link import Likelihood
from mlrl.models.base import Model, Output
from mlrl.models.embedding import CodeEmbedding
from mlrl.models.ridge import Ridge
from mlrl.sources.features import DIAGNOSIS_FIELDS
lazy from mlrl.models import build_model

Counterparts = list[list[int]]  # for each entry of the new vocabulary, entries of the earlier one
PULL_TO_EARLIER = 10.0  # the penalty on weighing the earlier model's logits otherwise than it did


def counterparts_in(earlier: Vocabulary, new: Vocabulary) -> Counterparts:
    """A token with none is unknown to it or, if it is of a kind that it has never read, nothing at all."""
    kinds = {UNKNOWN_TOKEN, *earlier.fields, *DIAGNOSIS_FIELDS}
    return [counterparts(token, earlier) or [UNKNOWN] * (token.partition(":")[0] in kinds) for token in new.tokens]


def _flat(entries: Counterparts) -> tuple[Array, Array]:
    """All of them in one array, and each token's offset in it."""
    return np.fromiter(chain(*entries), np.int64), offsets_of(np.array(list(map(len, entries))))


class Translated(Model):
    """An earlier model, which reads batches of a later vocabulary."""

    predicts = get_args(TargetKind)

    def __init__(self, earlier: Model, entries: Counterparts) -> None:
        super().__init__((), earlier.vocabulary)
        self.earlier = earlier
        self.counterparts = entries
        self._entries, self._offsets = _flat(entries)

    def forward(self, batch: Batch) -> Output:
        tokens = batch.tokens.cpu().numpy()
        sizes = np.diff(self._offsets)[tokens]
        source = np.repeat(np.arange(len(tokens)), sizes)  # each entry's place among the batch's tokens
        entry = self._entries[ranges(self._offsets[tokens], sizes)]
        visit = batch.token_visit.cpu().numpy()[source]
        kept = origins(visit, entry)  # each entry once in a visit
        offsets = offsets_of(np.bincount(visit[kept], minlength=batch.visit_count))
        is_number = self.vocabulary.quantity[entry[kept], None] >= 0
        values = batch.token_values.float().cpu().numpy()[source[kept]] * is_number
        steps, lengths, days_back = (part.cpu().numpy() for part in (batch.step_visit, batch.lengths, batch.days_back))
        translated = Batch.gather(entry[kept], offsets, steps, lengths, days_back, values=values)
        return self.earlier.eval()(translated.to(batch.tokens.device))


class Offset(nn.Module):
    """The logits that a correction starts from: a linear map of those of an earlier model. It describes itself."""

    description: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, model: Translated, logits: int) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        self.register_buffer("weight", torch.zeros(model.target.width, logits, dtype=torch.float64))
        self.register_buffer("bias", torch.zeros(logits, dtype=torch.float64))
        earlier = model.earlier
        parts = [dict(earlier.hparams["model"]), earlier.vocabulary.as_json(), model.counterparts, logits]
        self.register_buffer("description", torch.frombuffer(bytearray(json.dumps(parts).encode()), dtype=torch.uint8))

    @classmethod
    def described_by(cls, description: Tensor) -> Self:
        """One of the right shape, to load a state dict into."""
        keys, vocabulary, entries, logits = json.loads(description.cpu().numpy().tobytes())
        offset = cls(Translated(build_model(keys, Vocabulary.from_json(vocabulary)), entries), logits)
        offset.description = description.cpu().clone()
        return offset

    def fit(self, train: Histories, likelihood: Likelihood, same_outcome: bool) -> None:
        """For the same outcome it stays close to the earlier logits, and for another close to none."""
        earlier = self._earlier_logits(train)
        prior = np.eye(*self.weight.shape) * same_outcome
        centre = earlier.mean(0)
        weight, bias = Ridge(sparse.csr_matrix(earlier - centre), likelihood, earlier @ prior).fit(PULL_TO_EARLIER)
        self.weight.copy_(torch.from_numpy(prior + weight))
        self.bias.copy_(torch.from_numpy(bias - centre @ weight))

    def of(self, histories: Histories) -> Array:
        """[samples, R]"""
        return np.concatenate([self(batch) for batch in histories.batches()])

    @torch.no_grad()
    def forward(self, batch: Batch) -> Array:
        """[B, R]"""
        return (self.model(batch).logits.cpu().double() @ self.weight.cpu().double() + self.bias.cpu()).numpy()

    @torch.no_grad()
    def _earlier_logits(self, histories: Histories) -> Array:
        return torch.cat([self.model(batch).logits for batch in histories.batches()]).double().numpy()


@torch.no_grad()
def take_over_weights(model: nn.Module, earlier: Model, new: Vocabulary, but: tuple[str, ...]) -> None:
    """Copies each learned weight, but those of the layers with these names. A new code gets its counterparts' mean."""
    entries = counterparts_in(earlier.vocabulary, new)
    flat, offsets = map(torch.from_numpy, _flat(entries))

    def by_new_entry(rows: Tensor) -> Tensor:
        means = nn.functional.embedding_bag(flat, rows.reshape(len(rows), -1), offsets, include_last_offset=True)
        return means.view(len(entries), *rows.shape[1:])

    layers = dict(earlier.named_modules())
    for name, layer in model.named_modules():
        if set(name.split(".")) & set(but):
            continue
        old: Any = layers.get(name)
        if isinstance(layer, CodeEmbedding) and isinstance(old, CodeEmbedding):
            _check_fits(name, layer.weight.shape[1:] == old.weight.shape[1:])
            layer.start_at(by_new_entry(old.look_up(torch.arange(len(earlier.vocabulary)))), old.directions)
            continue
        for key, weight in _learned(layer).items():
            source = _learned(old).get(key) if old is not None else None
            _check_fits(name, source is not None)
            assert source is not None
            for axis, sizes in enumerate(zip(source.shape, weight.shape, strict=False)):
                if sizes[0] != sizes[1] and sizes == (len(earlier.vocabulary), len(new)):
                    source = by_new_entry(source.movedim(axis, 0)).movedim(0, axis)
            _check_fits(name, source.shape == weight.shape)
            weight.copy_(source)


def _learned(layer: nn.Module) -> dict[str, Tensor]:
    """A layer's own parameters. PyTorch's layers also learn their buffers, where mlrl's follow from the vocabulary."""
    buffers = layer.named_buffers(recurse=False) if type(layer).__module__.startswith("torch.") else ()
    return dict([*layer.named_parameters(recurse=False), *buffers])


def _check_fits(layer: str, fits: bool) -> None:
    if not fits:
        raise MlrlError(
            f"The weights of init do not fit the layer {layer or 'at the top'}. Leave out the `model` keys that change "
            "its shape."
        )
