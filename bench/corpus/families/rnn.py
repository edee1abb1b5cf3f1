"""LSTM, GRU and plain recurrent layers."""

import math

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from bench.corpus.arithmetic import differentiated_as
from bench.corpus.draws import Draw
from bench.corpus.families import parts
from bench.corpus.records import (
    Attrs,
    Case,
    Drawn,
    Fault,
    Inputs,
    Library,
    Op,
    Tensors,
    Variant,
    always,
    sums_in_16_bits,
)

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def _sigmoid(x: Tensor, v: Variant) -> Tensor:
    return (0.2 * x + 0.5).clamp(0, 1) if v("hard_sigmoid") else x.sigmoid()


def _lstm(gates: Tensor, c: Tensor, v: Variant) -> tuple[Tensor, Tensor]:
    named = dict(zip(v.amount if v("lstm_gate_order") else "ifgo", gates.chunk(4, -1), strict=True))
    forget = _sigmoid(named["f"] + 1 if v("forget_bias_added") else named["f"], v)
    kept = c.detach() if v("backward_drops_cell_carry") else c
    c = forget * kept + _sigmoid(named["i"], v) * named["g"].tanh()
    c = c.clamp(-v.amount, v.amount) if v("cell_clipped") else c
    return _sigmoid(named["o"], v) * c.tanh(), c


def _gru(from_x: Tensor, h: Tensor, weight: Tensor, bias: Tensor | None, v: Variant) -> Tensor:
    (xr, xz, xn), (hr, hz, hn) = from_x.chunk(3, -1), parts.affine(h @ weight.T, None, bias).chunk(3, -1)
    r, z = _sigmoid(xr + hr, v), _sigmoid(xz + hz, v)
    if v("gru_gate_order"):
        r, z = z, r
    if v("gru_reset_before_product"):
        n = xn + parts.affine((r * h) @ weight.T, None, bias).chunk(3, -1)[2]
    else:
        n = xn + r * hn
    if v("gru_update_reversed"):
        z = 1 - z
    return (1 - z) * n.tanh() + z * h


def _direction(
    a: Attrs, t: Inputs, v: Variant, x: Tensor, suffix: str, h: Tensor, c: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    steps, backwards = len(x), suffix.endswith("reverse")
    w_ih, w_hh, b_ih, b_hh = (
        getattr(t, f"{n}_{suffix}") for n in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    from_x = parts.affine(x @ w_ih.T, None, b_ih).unbind()
    # A view for each step makes the parameters' gradients one sum, not a chain of rounded additions.
    weights = w_hh.expand(steps, -1, -1).unbind()
    biases = (
        [None] * steps if b_hh is None or v("recurrent_bias_ignored") else b_hh.expand(steps, -1).unbind()
    )
    lengths = (
        None if v("lengths_ignored") or (backwards and v("reverse_starts_in_padding")) else t.sequence_lengths
    )
    outputs = []
    for step in reversed(range(steps)) if backwards else range(steps):
        if v("backward_truncated") and step % v.amount == 0:
            h, c = h.detach(), c.detach()
        if v("state_lost_between_chunks") and step == v.amount:
            h = h * 0
        if a.mode == "gru":
            new_h, new_c = _gru(from_x[step], h, weights[step], biases[step], v), c
        else:
            gates = from_x[step] + parts.affine(h @ weights[step].T, None, biases[step])
            plain = torch.tanh if a.mode == "rnn_tanh" else torch.relu
            new_h, new_c = _lstm(gates, c, v) if a.mode == "lstm" else (plain(gates), c)
        if lengths is None:
            h, c = new_h, new_c
            outputs.append(h)
            continue
        live = (step < lengths)[:, None]
        h, c = (new_h, new_c) if v("state_not_held") else (new_h.where(live, h), new_c.where(live, c))
        outputs.append(h if v("padding_not_zeroed") else h.where(live, 0.0))
    in_time_order = outputs[::-1] if backwards and not v("reverse_output_not_flipped") else outputs
    return torch.stack(in_time_order), h, c


def _dropout(y: Tensor, mask: Tensor, rate: float, v: Variant) -> Tensor:
    dropped = y * mask if v("dropout_not_rescaled") else y * mask / (1 - rate)
    return (
        y
        if v("dropout_ignored")
        else differentiated_as(dropped, y)
        if v("backward_ignores_dropout")
        else dropped
    )


def rnn(a: Attrs, t: Inputs, v: Variant) -> Tensors:
    def time_first(x: Tensor) -> Tensor:
        return x if a.time_major else x.transpose(0, 1)

    x, finals = time_first(t.x), []
    if t.sequence_lengths is not None and not v("lengths_ignored", "reverse_starts_in_padding"):
        x = x.where((torch.arange(len(x))[:, None] < t.sequence_lengths)[..., None], 0.0)
    zero = x.new_zeros(x.shape[1], t.weight_hh_l0.shape[1])
    for layer in range(a.num_layers):
        sides = []
        for suffix in (f"l{layer}", f"l{layer}_reverse")[: 1 + a.bidirectional]:
            initial = (
                zero if s is None or v("initial_state_ignored") else s[len(finals)] for s in (t.h0, t.c0)
            )
            y, *final = _direction(a, t, v, x, suffix, *initial)
            sides.append(y)
            finals.append(final)
        x = torch.cat(sides, -1)
        if a.is_training and a.dropout and layer < a.num_layers - 1:
            x = _dropout(x, time_first(getattr(t, f"dropout_mask_l{layer}")), a.dropout, v)
    h_n, c_n = (torch.stack(states) for states in zip(*finals, strict=True))
    return {"y": time_first(x), "h_n": h_n} | ({"c_n": c_n} if a.mode == "lstm" else {})


def _draw(d: Draw) -> Drawn:
    mode = d.pick("lstm", "lstm", "lstm", "gru", "gru", "rnn_tanh", "rnn_relu")
    layers, sides, gain = d.pick(1, 1, 2, 2), d.pick(1, 1, 2), d.pick(0.6, 0.6, 1.0)
    steps, batch, width, hidden = d.integer(2, 20), d.integer(1, 5), d.integer(2, 16), d.integer(3, 24)
    if d.size == "large":
        steps, batch, width, hidden = d.integer(32, 64), d.pick(32, 48), d.pick(64, 96), d.pick(48, 64)
    elif d.size == "long":
        mode = d.pick("lstm", "lstm", "gru", "rnn_tanh")
        steps, batch, hidden, layers, sides = 1000, d.integer(1, 2), d.pick(16, 24, 32), 1, 1
        gain = d.magnitude(1, 2.5) if mode == "rnn_tanh" else d.magnitude(2.5, 8)
    time_major, rate = d.chance(0.7), d.pick(0.0, 0.2, 0.5) if layers > 1 else 0.0
    leading = [steps, batch] if time_major else [batch, steps]
    inputs = {"x": d.data([*leading, width])}
    if d.chance(0.6):
        inputs |= {
            s: d.normal([layers * sides, batch, hidden], 0.5) for s in ("h0", "c0")[: 1 + (mode == "lstm")]
        }
    rows, has_bias = GATES[mode] * hidden, d.chance(0.8)
    for layer in range(layers):
        for suffix in (f"l{layer}", f"l{layer}_reverse")[:sides]:
            fan_in = hidden * sides if layer else width
            inputs[f"weight_ih_{suffix}"] = d.normal([rows, fan_in], 1 / math.sqrt(fan_in))
            inputs[f"weight_hh_{suffix}"] = d.normal([rows, hidden], gain / math.sqrt(hidden))
            if has_bias:
                inputs |= {f"bias_{kind}_{suffix}": d.normal([rows], 0.2) for kind in ("ih", "hh")}
        if rate and layer < layers - 1:
            inputs[f"dropout_mask_l{layer}"] = d.flags([*leading, hidden * sides], 1 - rate)
    if d.size != "long" and d.chance(0.35):
        inputs["sequence_lengths"] = d.tensor(d.rng.integers(d.pick(0, 1, 1), steps + 1, batch), torch.int32)
    attrs = {"mode": mode, "num_layers": layers, "bidirectional": sides == 2, "time_major": time_major}
    return attrs | {"is_training": bool(rate), "dropout": rate}, inputs


def _pytorch(a: Attrs, t: Inputs) -> Tensors:
    kind = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}.get(a.mode, torch.nn.RNN)
    module = kind(
        t.x.shape[-1],
        t.weight_hh_l0.shape[1],
        num_layers=a.num_layers,
        bias=t.bias_ih_l0 is not None,
        batch_first=not a.time_major,
        bidirectional=a.bidirectional,
        device=t.x.device,
        dtype=t.x.dtype,
        **({"nonlinearity": a.mode.removeprefix("rnn_")} if kind is torch.nn.RNN else {}),
    )
    x, packed = t.x, t.sequence_lengths is not None
    if packed:
        x = pack_padded_sequence(x, t.sequence_lengths.cpu(), not a.time_major, enforce_sorted=False)
    initial = (t.h0, t.c0) if a.mode == "lstm" and t.h0 is not None else t.h0
    # On a GPU the module moves its weights into one buffer, so it gets copies.
    parameters = {name: getattr(t, name).clone() for name, _ in module.named_parameters()}
    y, final = torch.func.functional_call(module, parameters, (x, initial))
    if packed:
        y, _ = pad_packed_sequence(y, not a.time_major, total_length=t.x.shape[0 if a.time_major else 1])
    return {"y": y} | ({"h_n": final[0], "c_n": final[1]} if a.mode == "lstm" else {"h_n": final})


def _pytorch_applies(case: Case) -> bool:
    lengths = case.inputs.get("sequence_lengths")
    return not case.attrs.dropout and (lengths is None or bool(lengths.all()))


def _runs_step_by_step(case: Case) -> bool:
    """oneDNN takes over an unpacked bfloat16 LSTM where the processor allows, and its sums are wide."""
    fits = (
        case.attrs.mode == "lstm" and case.dtype == torch.bfloat16 and "sequence_lengths" not in case.inputs
    )
    return not (fits and torch.ops.mkldnn._is_mkldnn_bf16_supported())


OPS = [
    Op(
        "rnn",
        _draw,
        rnn,
        # Autograd adds each step's share of the parameters' gradients in their own dtype.
        Library(
            _pytorch,
            _pytorch_applies,
            sums_in_16_bits("gradients.weight_hh", "gradients.bias_hh", where=_runs_step_by_step),
            stepwise=always,
        ),
        faults=[
            Fault("lstm_gate_order", "The LSTM's gates are read in another order.", ("igfo", "iofg", "ifog")),
            Fault("forget_bias_added", "1 is added to the forget gate."),
            Fault("cell_clipped", "The cell state is clipped.", (1.0, 3.0)),
            Fault("hard_sigmoid", "The gates use a piecewise linear sigmoid."),
            Fault(
                "backward_drops_cell_carry", "The backward pass carries no gradient through the cell state."
            ),
            Fault("gru_gate_order", "The GRU's reset and update gates are swapped."),
            Fault(
                "gru_reset_before_product", "The GRU's reset gate is applied before the recurrent product."
            ),
            Fault("gru_update_reversed", "The GRU's update gate weighs the new state, not the old."),
            Fault("recurrent_bias_ignored", "The recurrent bias is not added."),
            Fault("initial_state_ignored", "The initial state is taken to be zero."),
            Fault("lengths_ignored", "Sequence lengths are ignored."),
            Fault("reverse_starts_in_padding", "The reverse direction ignores sequence lengths."),
            Fault("state_not_held", "The state keeps changing past a sequence's length."),
            Fault("padding_not_zeroed", "Past a sequence's length the output repeats the state."),
            Fault("reverse_output_not_flipped", "The reverse direction's outputs are left in reverse order."),
            Fault(
                "backward_truncated", "The backward pass stops at every chunk of this many steps.", (4, 16)
            ),
            Fault("state_lost_between_chunks", "The hidden state is zeroed at this time step.", (8, 17)),
            Fault("dropout_ignored", "Dropout is not applied."),
            Fault("dropout_not_rescaled", "Dropout does not divide by the share kept."),
            Fault("backward_ignores_dropout", "The backward pass does not apply the dropout mask."),
        ],
        cases=120,
        products=True,
        long_share=0.14,
    )
]
