"""Known faults of recurrent networks."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from opverify.numerics import functions as f
from opverify.numerics.faulty import hard_sigmoid
from opverify.numerics.graph import Value
from opverify.ops.op import Fault, Inputs
from opverify.ops.recurrent.network import (
    GATES,
    RIGHT,
    Attrs,
    Linear,
    State,
    Steps,
    define,
    gate,
    lstm,
)
from opverify.ops.variations import differentiated_as, with_attrs, with_input, without

VARIED = "several time steps with weights and states of order 1"
RAGGED = "sequences shorter than x"

GATE_ORDERS = {
    "lstm": {"iofg": "ONNX", "igfo": "TensorFlow 1", "ifog": "MIOpen", "figo": "some textbooks"},
    "gru": {"zrn": "ONNX and Keras"},
}


def _varied(cause: str, explanation: str, revealed_by: str, steps: Steps) -> Fault:
    return Fault(cause, explanation, revealed_by, partial(define, steps=steps))


def _celled(cause: str, explanation: str, cell: Callable[..., State]) -> Fault:
    return _varied(cause, explanation, VARIED, Steps(cell=cell))


def regated(right: str, read: str, weight: Value) -> Value:
    parts = f.split(weight, len(right), 0)
    return f.concat([parts[read.index(name)] for name in right], 0)


def _lstm_with(
    x: Value,
    recurrent: Linear,
    h: Value,
    c: Value,
    *,
    forget_bias: float = 0.0,
    squash: Callable[[Value], Value] = f.tanh,
    stale: bool = False,
) -> State:
    i, forget, g, o = f.split(x + recurrent(h), 4, 1)
    new = gate(forget + forget_bias) * c + gate(i) * f.tanh(g)
    return gate(o) * squash(c if stale else new), new


def _lstm_faults() -> Iterator[Fault]:
    yield _celled(
        "forget_bias_added", "A bias of 1 is added to the forget gate.", partial(_lstm_with, forget_bias=1.0)
    )
    yield _celled(
        "cell_tanh_omitted",
        "The output is o·c instead of o·tanh(c).",
        partial(_lstm_with, squash=lambda c: c),
    )
    yield _celled(
        "stale_cell_state", "The output uses the previous step's cell state.", partial(_lstm_with, stale=True)
    )
    yield _celled(
        "gradient_not_carried",
        "The backward pass does not carry the cell state's gradient to earlier steps.",
        lambda x, recurrent, h, c: lstm(x, recurrent, h, f.stop_gradient(c)),
    )


def _gru_with(
    candidate: Callable[[Value, Value, Linear], Value], swapped: bool, x: Value, recurrent: Linear, h: Value
) -> State:
    (x_r, x_z, x_n), (h_r, h_z, _) = f.split(x, 3, 1), f.split(recurrent(h), 3, 1)
    z, n = gate(x_z + h_z), f.tanh(x_n + candidate(gate(x_r + h_r), h, recurrent))
    return (z * n + (1.0 - z) * h if swapped else (1.0 - z) * n + z * h,)


def _third(x: Value) -> Value:
    return f.split(x, 3, 1)[2]


def _bias_outside_reset(r: Value, h: Value, recurrent: Linear) -> Value:
    return _third(recurrent(h)) - (1.0 - r) * _third(h @ recurrent.weight)


def _gru_faults() -> Iterator[Fault]:
    yield _celled(
        "gru_reset_before_product",
        "The reset gate multiplies the hidden state before the recurrent product instead of after it.",
        partial(_gru_with, lambda r, h, recurrent: _third(recurrent(r * h)), False),
    )
    yield _celled(
        "gru_bias_outside_reset",
        "The recurrent bias is merged with the input's, so the reset gate does not multiply it.",
        partial(_gru_with, _bias_outside_reset, False),
    )
    yield _celled(
        "gru_update_gate_swapped",
        "The update gate weighs the candidate instead of the old state.",
        partial(_gru_with, lambda r, h, recurrent: r * _third(recurrent(h)), True),
    )


def _length_faults(attrs: Attrs) -> Iterator[Fault]:
    def unmasked(live: Value, x: Value) -> Value:
        return x

    yield Fault(
        "sequence_lengths_ignored",
        "The sequence lengths are ignored.",
        RAGGED,
        without(define, "sequence_lengths"),
    )
    yield _varied(
        "padding_not_zeroed",
        "Past a sequence's end, y holds the last state instead of zeros.",
        RAGGED,
        Steps(emit=unmasked),
    )
    for read in (unmasked, RIGHT.read):
        padding = "padding" if read is unmasked else "zeroed padding"
        yield _varied(
            "state_not_held",
            f"The state runs on through the {padding} instead of being held at each sequence's end.",
            RAGGED,
            Steps(hold=lambda live, new, old, reverse: new, read=read),
        )
        if attrs.bidirectional:
            yield _varied(
                "reverse_starts_in_padding",
                f"The reverse direction starts in the {padding} instead of at each sequence's own end.",
                RAGGED,
                Steps(
                    hold=lambda live, new, old, reverse: new if reverse else f.where(live, new, old),
                    read=read,
                ),
            )
    yield _varied(
        "state_not_held",
        "The state is zeroed past each sequence's end instead of being held.",
        RAGGED,
        Steps(hold=lambda live, new, old, reverse: f.where(live, new, 0.0)),
    )
    for shift in (-1, 1):
        explanation = f"Each sequence runs one step too {'long' if shift > 0 else 'short'}."
        yield Fault(
            "sequence_length_off_by_one",
            explanation,
            RAGGED,
            with_input(define, partial(operator.add, shift), "sequence_lengths"),
        )
    yield Fault(
        "empty_sequence_state_zeroed",
        "A sequence of length 0 returns a zero state instead of its first.",
        "a sequence of length 0",
        _empty_zeroed,
    )


def _empty_zeroed(attrs: Attrs, **given: Any) -> dict[str, Value]:
    started = given["sequence_lengths"].reshape(given["sequence_lengths"].size, 1) > 0
    return {
        name: y if name == "y" else f.where(started, y, 0.0) for name, y in define(attrs, **given).items()
    }


def _dropout_faults() -> Iterator[Fault]:
    dropped = "a mask that drops some values"
    yield Fault("dropout_ignored", "Dropout is not applied.", dropped, with_attrs(define, is_training=False))
    for cause, explanation, drop in (
        (
            "dropout_not_scaled",
            "The kept values are not scaled by 1/(1 − dropout).",
            lambda y, mask, rate: RIGHT.drop(y, mask, 0.0),
        ),
        (
            "dropout_mask_inverted",
            "The dropout mask is inverted.",
            lambda y, mask, rate: RIGHT.drop(y, f.equal(mask, False), rate),
        ),
        (
            "dropout_ignored_in_gradient",
            "The backward pass ignores the dropout mask.",
            lambda y, mask, rate: differentiated_as(RIGHT.drop(y, mask, rate), y),
        ),
        (
            "dropout_ignored_in_gradient",
            "The backward pass masks the gradient but leaves out dropout's scale.",
            lambda y, mask, rate: differentiated_as(RIGHT.drop(y, mask, rate), RIGHT.drop(y, mask, 0.0)),
        ),
    ):
        yield _varied(cause, explanation, dropped, Steps(drop=drop))


def faults(attrs: Attrs, inputs: Inputs) -> Iterator[Fault]:
    def named(*prefixes: str) -> list[str]:
        return [name for name in inputs if name.startswith(prefixes)]

    right = GATES[attrs.mode]
    for read, origin in GATE_ORDERS.get(attrs.mode, {}).items():
        explanation = (
            f"The gates are read in the order {','.join(read)}, as in {origin}, instead of {','.join(right)}."
        )
        yield Fault(
            "gate_order",
            explanation,
            VARIED,
            with_input(define, partial(regated, right, read), *named("weight", "bias")),
        )
    yield from {"lstm": _lstm_faults(), "gru": _gru_faults()}.get(attrs.mode, ())
    if len(right) > 1:
        for slope in (0.2, 1 / 6, 0.25):
            explanation = f"The gates use the hard sigmoid clip({slope:.3g}·x + 0.5)."
            yield Fault("hard_sigmoid", explanation, VARIED, arithmetic=partial(hard_sigmoid, slope))
    for prefixes in (("bias_hh",), ("bias_ih",), ("h0", "c0"), ("c0",), ("h0",)):
        if len(names := named(*prefixes)) >= len(prefixes):
            cause = "bias_ignored" if "bias" in prefixes[0] else "initial_state_ignored"
            yield Fault(
                cause, f"The input {' and '.join(prefixes)} is ignored.", VARIED, without(define, *names)
            )
    if "sequence_lengths" in inputs:
        yield from _length_faults(attrs)
    if attrs.drops and attrs.num_layers > 1:
        yield from _dropout_faults()
    if attrs.bidirectional:
        yield _varied(
            "reverse_runs_forward",
            "The reverse direction runs forward in time.",
            VARIED,
            Steps(order=lambda steps, reverse: range(steps)),
        )
        yield _varied(
            "directions_swapped",
            "The two directions' outputs are swapped.",
            VARIED,
            Steps(join=lambda both: RIGHT.join(both[::-1])),
        )
        yield _varied(
            "reverse_output_not_flipped",
            "The reverse direction's output is left in reversed time order.",
            VARIED,
            Steps(join=lambda both: RIGHT.join([both[0], f.flip(both[1], 0)])),
        )
    yield _celled(
        "gradient_not_carried",
        "The backward pass does not carry the hidden state's gradient to earlier steps.",
        lambda x, recurrent, h, *rest: attrs.cell(x, recurrent, f.stop_gradient(h), *rest),
    )
    yield Fault(
        "final_state_gradient_ignored",
        "The backward pass ignores the upstream gradient of the final states.",
        "an upstream gradient for the final states",
        lambda attrs, **given: {
            name: y if name == "y" else f.stop_gradient(y) for name, y in define(attrs, **given).items()
        },
    )
    yield Fault(
        "weights_transposed",
        "The recurrent weights are read transposed.",
        VARIED,
        with_input(
            define,
            lambda w: w.reshape(len(right), w.shape[1], w.shape[1]).mT.reshape(*w.shape),
            *named("weight_hh"),
        ),
    )
    if other := {"rnn_tanh": "rnn_relu", "rnn_relu": "rnn_tanh"}.get(attrs.mode):
        yield Fault(
            "wrong_activation", f"The kernel computes {other}.", VARIED, with_attrs(define, mode=other)
        )
