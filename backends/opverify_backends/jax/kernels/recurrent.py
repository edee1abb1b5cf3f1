"""Stacked, bidirectional recurrent networks over padded sequences."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from opverify_backends.jax.kernels.elementwise import relu, sigmoid, tanh

State = tuple[Array, ...]
"""`h`, and for an LSTM also `c`."""
Cell = Callable[[Array, Array, State], State]
"""Takes the projections of the input and of `h`, and the state; gives the next state."""


def _lstm(from_input: Array, from_hidden: Array, state: State) -> State:
    i, f, g, o = jnp.split(from_input + from_hidden, 4, axis=-1)
    c = sigmoid(f) * state[1] + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


def _gru(from_input: Array, from_hidden: Array, state: State) -> State:
    input_r, input_z, input_n = jnp.split(from_input, 3, axis=-1)
    hidden_r, hidden_z, hidden_n = jnp.split(from_hidden, 3, axis=-1)
    candidate = tanh(input_n + sigmoid(input_r + hidden_r) * hidden_n)
    update = input_z + hidden_z
    return (sigmoid(-update) * candidate + sigmoid(update) * state[0],)


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda from_input, from_hidden, state: (tanh(from_input + from_hidden),),
    "rnn_relu": lambda from_input, from_hidden, state: (relu(from_input + from_hidden),),
}


def rnn(attrs: Any, x: Array, sequence_lengths: Array | None = None, **tensors: Array) -> dict[str, Array]:
    def swap_if_batch_major(sequence: Array) -> Array:
        return sequence if attrs.time_major else sequence.swapaxes(0, 1)

    x = swap_if_batch_major(x)
    steps, batch, _ = x.shape
    lengths = jnp.full(batch, steps) if sequence_lengths is None else sequence_lengths.astype(jnp.int64)
    active = (jnp.arange(steps)[:, None] < lengths)[..., None]
    directions = ("", "_reverse") if attrs.bidirectional else ("",)
    state_names = ("h", "c") if attrs.mode == "lstm" else ("h",)
    zeros = jnp.zeros((attrs.num_layers * len(directions), batch, tensors["weight_hh_l0"].shape[1]), x.dtype)
    initial = [tensors.get(f"{name}0", zeros) for name in state_names]

    finals: list[State] = []
    for layer in range(attrs.num_layers):
        if layer and attrs.is_training and attrs.dropout:
            x = x * swap_if_batch_major(tensors[f"dropout_mask_l{layer - 1}"]) / (1 - attrs.dropout)
        outputs = []
        for direction in directions:
            start = tuple(states[len(finals)] for states in initial)
            final, y = _scan(_CELLS[attrs.mode], tensors, f"l{layer}{direction}", x, active, start)
            finals.append(final)
            outputs.append(y)
        x = jnp.concatenate(outputs, axis=-1)
    states = {f"{name}_n": jnp.stack([final[i] for final in finals]) for i, name in enumerate(state_names)}
    return {"y": swap_if_batch_major(x), **states}


def _scan(
    cell: Cell, tensors: Mapping[str, Array], suffix: str, x: Array, active: Array, start: State
) -> tuple[State, Array]:
    """One direction of one layer. Padded steps compute on zeros, so that they add no NaN to a gradient."""

    def project(values: Array, side: str) -> Array:
        return values @ tensors[f"weight_{side}_{suffix}"].T + tensors.get(f"bias_{side}_{suffix}", 0)

    def step(held: State, now: tuple[Array, Array]) -> tuple[State, Array]:
        from_input, live = now
        state = tuple(jnp.where(live, part, 0) for part in held)
        state = cell(from_input, project(state[0], "hh"), state)
        carried = tuple(jnp.where(live, new, old) for new, old in zip(state, held, strict=True))
        return carried, jnp.where(live, state[0], 0)

    from_inputs = project(jnp.where(active, x, 0), "ih")
    return lax.scan(step, start, (from_inputs, active), reverse=suffix.endswith("_reverse"))
