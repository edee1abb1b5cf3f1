"""What the spellings of recurrent networks share."""

from typing import Annotated

from pydantic import Field

from opverify.errors import InvalidCase
from opverify.ops import recurrent

[BASE] = recurrent.OPS
MAX_LAYERS: int = BASE.attrs.model_json_schema()["properties"]["num_layers"]["maximum"]

Dropout = Annotated[
    float, Field(ge=0, le=1, description="Refused where it acts: in training, between layers.")
]


def check_no_dropout(rate: float, layers: int, training: bool) -> None:
    if rate and layers > 1 and training:
        raise InvalidCase(
            "attrs.dropout",
            f"got {rate} in training, but the library does not reveal its random mask. "
            "Run without dropout, or use the op rnn, which takes the masks as inputs.",
        )
