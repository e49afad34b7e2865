"""The models' formulas, one patient and one visit at a time, on PyTorch's own recurrent layers."""

import torch
from torch import nn
from torch.func import functional_call

DAYS = 40.0


def lstm_states(visits, input_weight, input_bias, recurrent):
    """torch.nn.LSTM orders its gates input, forget, cell, output; the package puts the output gate third."""
    hidden = recurrent.shape[1]

    def reordered(gates):
        return gates.unflatten(0, (4, hidden))[[0, 1, 3, 2]].flatten(0, 1)

    weights = {}
    for direction, suffix in enumerate(["l0", "l0_reverse"]):
        weights[f"weight_ih_{suffix}"] = reordered(input_weight.chunk(2)[direction])
        weights[f"bias_ih_{suffix}"] = reordered(input_bias.chunk(2)[direction])
        weights[f"weight_hh_{suffix}"] = reordered(recurrent[direction].T)
        weights[f"bias_hh_{suffix}"] = torch.zeros(4 * hidden)
    return functional_call(nn.LSTM(visits.shape[1], hidden, bidirectional=True), weights, (visits,))[0]


def multi_head(queries, keys, values, heads):
    parts = zip(queries.chunk(heads, 1), keys.chunk(heads, 1), values.chunk(heads, 1), strict=True)
    return torch.cat([torch.softmax(q @ k.T / q.shape[1] ** 0.5, 1) @ v for q, k, v in parts], 1)


def head(model, patient):
    """For a sample that lies DAYS after its last visit."""
    absence = 1 - torch.exp(-DAYS / torch.tensor([4.0, 16.0, 64.0, 256.0, 1024.0]))
    return model.head(patient)[0] + absence @ model.time_effect.weight


def mlrl(model, history):
    """The logit, the patient vector and the penalty of one history, which is a list of lists of codes."""
    codes, pooling, visits = model.code_attention, model.visit_attention, []
    for visit in history:
        embedded = model.embedding.weight[torch.tensor(visit, dtype=torch.long)]
        z = multi_head(*(embedded @ w.T for w in codes.qkv.weight.chunk(3)), codes.heads) @ codes.w_o.weight.T
        visits.append(torch.relu(z @ codes.w_c.weight.T + codes.w_c.bias).sum(0))
    h = lstm_states(torch.stack(visits), model.lstm_input.weight, model.lstm_input.bias, model.lstm.recurrent)
    a = torch.softmax(pooling.w_2.weight @ torch.tanh(pooling.w_1.weight @ h.T), 1)
    patient = pooling.hop_weights @ (a @ h)
    penalty = model.settings.penalty * torch.linalg.matrix_norm(a @ a.T - torch.eye(len(a))) ** 2
    return head(model, patient), patient, penalty


def multi_hot(history, size):
    visits = torch.zeros(len(history), size)
    for row, visit in enumerate(history):
        visits[row, visit] = 1
    return visits


def bilstm(model, history):
    lstm = model.lstm
    visits = multi_hot(history, len(lstm.embedding.weight))
    states = lstm_states(visits, lstm.embedding.weight.T, lstm.input_bias, lstm.recurrence.recurrent)
    return head(model, states.mean(0) if model.settings.pooling == "mean" else states.sum(0))


def retain(model, history):
    visits = (multi_hot(history, len(model.vocabulary)) @ model.embedding.weight).flip(0)
    states = []
    for index in range(2):
        weights = {
            "weight_ih_l0": model.gru_input.weight.chunk(2)[index],
            "bias_ih_l0": model.gru_input.bias.chunk(2)[index],
            "weight_hh_l0": model.gru_recurrent[index].T,
            "bias_hh_l0": model.gru_bias[index, 0],
        }
        states.append(functional_call(nn.GRU(visits.shape[1], visits.shape[1]), weights, (visits,))[0])
    return head(model, (model.alpha(states[0]).softmax(0) * model.beta(states[1]).tanh() * visits).sum(0))


def med2vec_losses(model, histories):
    """The skip-gram and the neighbour loss, with full softmaxes."""
    table = model.embedding.weight.relu()
    log_p = (table @ table.T).log_softmax(1)
    pairs = [-log_p[i, j] for history in histories for visit in history for i in visit for j in visit if i != j]
    neighbours = []
    for history in histories:
        visits = model.visit_layer(
            (multi_hot(history, len(table)) @ model.embedding.weight + model.code_bias).relu()
        ).relu()
        log_q = model.neighbour_softmax(visits).log_softmax(1)
        steps = range(len(history))
        neighbours += [
            -log_q[t, code] for t in steps for near in (t - 1, t + 1) if near in steps for code in history[near]
        ]
    return torch.stack(pairs).mean(), torch.stack(neighbours).mean()
