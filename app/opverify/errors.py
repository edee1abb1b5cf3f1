"""Refusals of a case, each naming the field, what arrived and what would be accepted."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator


class InvalidCase(ValueError):
    """The case cannot be served as it stands. `field` is a dotted path such as `inputs.x`."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(field, message)
        self.field = field
        self.message = message

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class LimitExceeded(InvalidCase):
    """The case is well formed, but past a stated limit."""


def unknown_name(name: object, known: Iterable[str], noun: str) -> str:
    """Says that `name` is no known `noun`, with the nearest one and the whole choice."""
    choices = list(known)
    lowered = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name)[:100].lower(), lowered, n=1, cutoff=0.5)
    hint = f"; did you mean {lowered[nearest[0]]!r}?" if nearest else "."
    return f"unknown {noun} {reprlib.repr(name)}{hint} Accepted: {', '.join(choices) or 'none'}."


class StrictModel(BaseModel):
    """A frozen record of user input that answers an unknown field with the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, data: Any) -> Any:
        for name in data if isinstance(data, Mapping) else ():
            if name not in cls.model_fields:
                raise InvalidCase(str(name), unknown_name(name, cls.model_fields, "name"))
        return data

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Request(StrictModel):
    """One in which null stands for a field that is left out, as many JSON writers have it."""

    @model_validator(mode="before")
    @classmethod
    def _take_null_as_absent(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


Model = TypeVar("Model", bound=BaseModel)


def parse(model: type[Model], data: object, field: str = "") -> Model:
    """Validates `data`, found at `field`, and turns the first complaint into an `InvalidCase`."""
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        error = failure.errors()[0]
        path = [field, *map(str, error["loc"])]
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, InvalidCase):
            raise type(cause)(_dotted([*path, cause.field]), cause.message) from None
        if error["type"] == "missing":
            raise InvalidCase(_dotted(path), "is required, but was not given.") from None
        # In JSON's words rather than Python's.
        wanted = re.sub(r" or instance of \w+", "", error["msg"]).replace("valid tuple", "list")
        message = str(cause) if cause else f"got {reprlib.repr(error['input'])}. {wanted}."
        raise InvalidCase(_dotted(path), message) from None


def _dotted(path: Iterable[str]) -> str:
    return ".".join(filter(None, path))
