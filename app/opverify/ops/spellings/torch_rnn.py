"""PyTorch's LSTM and GRU modules, whose parameters already have the catalogue's names and layouts."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated

from pydantic import Field

from opverify.numerics.graph import Value
from opverify.ops.checks import check_rank, check_shapes
from opverify.ops.op import Input, Inputs
from opverify.ops.recurrent import network
from opverify.ops.spellings.attributes import Pasted, Size, check_stated, only
from opverify.ops.spellings.recurrent import BASE, MAX_LAYERS, Dropout, check_no_dropout
from opverify.ops.spellings.spelling import Kernel, Spelling, Values

THEIRS = {"x": "input", "h0": "h_0", "c0": "c_0", "sequence_lengths": "lengths", "y": "output"}
OURS = {theirs: ours for ours, theirs in THEIRS.items()}


class Attrs(Pasted):
    input_size: Size = None
    hidden_size: Size = None
    num_layers: int = Field(1, ge=1, le=MAX_LAYERS)
    bias: bool = True
    batch_first: bool = False
    dropout: Dropout = 0.0
    bidirectional: bool = False
    proj_size: Annotated[int, only(0, "an LSTM with a projection")] = 0
    training: bool = True

    def shared(self, mode: str) -> network.Attrs:
        return network.Attrs.model_validate(
            {
                "mode": mode,
                "num_layers": self.num_layers,
                "bidirectional": self.bidirectional,
                "time_major": not self.batch_first,
            }
        )


def _renamed(inputs: Iterable[Input], mode: str, bias: bool) -> Iterator[Input]:
    for entry in inputs:
        if entry.name.startswith("bias"):
            yield from [Input(entry.name)] * bias
        elif not entry.name.startswith("dropout") and (entry.name != "c0" or mode == "lstm"):
            yield dataclasses.replace(entry, name=THEIRS.get(entry.name, entry.name))


def _check(attrs: Attrs, inputs: Inputs) -> None:
    shape, hidden = check_rank(inputs, "input", 2, 3), check_rank(inputs, "weight_hh_l0", 2, 2)[1]
    check_stated(attrs, "input_size", shape[-1], "the last dimension of input")
    check_stated(attrs, "hidden_size", hidden, "the last dimension of weight_hh_l0")
    check_no_dropout(attrs.dropout, attrs.num_layers, attrs.training)
    if len(shape) == 2:
        states = (attrs.num_layers * (1 + attrs.bidirectional), hidden)
        check_shapes(inputs, {"h_0": states, "c_0": states}, "[layers·directions, H], as input has no batch")


def translate(mode: str, attrs: Attrs, kernel: Kernel, **inputs: Value) -> Values:
    given = {OURS.get(name, name): x for name, x in inputs.items()}
    if unbatched := given["x"].ndim == 2:
        attrs = attrs.changed(batch_first=False)
        given |= {
            name: x.reshape(x.shape[0], 1, x.shape[1])
            for name, x in given.items()
            if name in ("x", "h0", "c0")
        }
    own = kernel(attrs.shared(mode).model_dump(), **given)
    return {THEIRS.get(name, name): y[:, 0] if unbatched else y for name, y in own.items()}


def _spelling(mode: str, outputs: tuple[str, ...]) -> Spelling:
    weights = (len(network.GATES[mode]) * 2, 2)
    return Spelling(
        f"torch.{mode.upper()}",
        f"torch.nn.{mode.upper()}, with its state_dict among the inputs. lengths stands for a "
        "PackedSequence, whose output is padded back to the length of input.",
        BASE,
        partial(translate, mode),
        Attrs,
        tuple(_renamed(BASE.inputs, mode, bias=True)),
        outputs,
        {"input": (3, 1, 2), "weight_ih_l0": weights, "weight_hh_l0": weights},
        {"bias": False},
        inputs_for=lambda attrs: _renamed(network.inputs_for(attrs.shared(mode)), mode, attrs.bias),
        check=_check,
    )


SPELLINGS = [_spelling("lstm", ("output", "h_n", "c_n")), _spelling("gru", ("output", "h_n"))]
