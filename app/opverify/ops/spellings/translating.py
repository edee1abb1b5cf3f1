"""Runs spellings on backends, which only ever see the catalogue's calls."""

from collections.abc import Mapping

import numpy as np

from opverify.backend import Backend, Call, Description, Result, Unsupported, by_path
from opverify.numerics.autodiff import gradients
from opverify.numerics.graph import Value, ancestry
from opverify.numerics.plain import ROUNDING, Plain
from opverify.numerics.precision import FORMATS, Precision
from opverify.numerics.program import Program
from opverify.ops.catalogue import find, prepare
from opverify.ops.evaluation import feed
from opverify.ops.spellings import BY_NAME
from opverify.ops.spellings.recorder import Recorder, Use, blanks, dtype_of, placeholders, sources
from opverify.tensors.dtypes import Array, convert


class Translating:
    """A backend that also takes the spellings of its ops."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def describe(self) -> Description:
        return self._backend.describe()

    def supports(self, call: Call) -> bool | str:
        if (spelling := BY_NAME.get(call.op)) is None:
            return self._backend.supports(call)
        if reason := spelling.unsupported(call.attrs, call.inputs):
            return reason
        translation = _Translation(call)
        for use in translation.uses:
            supported = self._backend.supports(translation.call(use, blanks(use.upstream)))
            if isinstance(supported, str):
                return f"{call.op} runs as {spelling.base.name}: {supported}"
            if not supported:
                return False
        return True

    def run(self, call: Call) -> Result:
        return _Translation(call).run(self._backend) if call.op in BY_NAME else self._backend.run(call)


class _Translation:
    """The graph of a spelling's outputs and gradients, with a backend's results as placeholders in it."""

    def __init__(self, call: Call) -> None:
        spelling, self._call, self._known = BY_NAME[call.op], call, feed(call)
        self._op, values = find(spelling.base.name), placeholders(self._known)
        recorder = Recorder(spelling.base, call.inputs)
        outputs = spelling.translate(
            call.attrs, kernel=recorder, **{name: values[name] for name in call.inputs}
        )
        upstream = [(outputs[name], values[f"grad_outputs.{name}"]) for name in call.grad_outputs]
        wanted = {name: values[name] for name in call.gradients}
        self._results = by_path(outputs, gradients(upstream, wanted, saves=False))
        self.uses = recorder.uses

    def call(self, use: Use, upstream: Mapping[str, Array]) -> Call:
        attrs = use.attrs.model_dump(include=set(self._op.attrs.model_fields))
        return prepare(self._op.name, attrs, self._evaluate(use.inputs, use.blanks), upstream)

    def run(self, backend: Backend) -> Result:
        precisions = []
        for use in self.uses:
            # Behind a clamp, the upstream gradient depends on the output.
            if not all(map(self._is_known, use.upstream.values())):
                self._run(backend, use, {})
            precisions.append(self._run(backend, use, self._evaluate(use.upstream, blanks(use.upstream))))
        results = {path: value for path, value in self._results.items() if self._is_known(value)}
        if not results:
            raise Unsupported(
                f"{self._call.op} needs gradients of {self._op.name}, which the backend does not give."
            )
        tensors = self._evaluate(
            results, {path: np.empty(0, spec.dtype) for path, spec in self._call.specs.items()}
        )

        def group(prefix: str) -> dict[str, Array]:
            return {path.removeprefix(prefix): x for path, x in tensors.items() if path.startswith(prefix)}

        omitted = tuple(path for path in self._results if path not in tensors)
        return Result(group("outputs."), group("gradients."), self._declared(precisions[0]), omitted)

    def _is_known(self, value: Value) -> bool:
        return all(source.params["name"] in self._known for source in sources(value))

    def _run(self, backend: Backend, use: Use, upstream: Mapping[str, Array]) -> Precision:
        call = self.call(use, upstream)
        result = backend.run(call)
        for path, spec in call.specs.items():
            if path in result.omitted:
                continue
            tensor = result.tensors.get(path)
            if tensor is None or np.shape(tensor) != spec.shape:
                raise ValueError(f"its {call.op} did not return {path} with the shape {list(spec.shape)}.")
            self._known[use.prefix + path] = np.array(tensor)  # the next call may reuse the buffer
        return result.precision

    def _evaluate(self, values: Mapping[str, Value], like: Mapping[str, Array]) -> dict[str, Array]:
        wide = any(x.dtype == np.float64 for x in self._known.values())
        arrays = Program(values).run(Plain(np.float64 if wide else np.float32), self._known)
        return {name: np.asarray(convert(x[0], like[name].dtype), order="C") for name, x in arrays.items()}

    def _declared(self, precision: Precision) -> Precision:
        """The tensors that the translation does arithmetic on are intermediates, rounded to their dtype."""
        steps = ancestry(self._results.values())
        dtypes = [dtype_of(step) for step in steps if step.primitive in ROUNDING]
        formats = [FORMATS[dtype.name] for dtype in dtypes if dtype is not None and dtype.name in FORMATS]
        declared = precision.resolve(self._call.first_input.dtype).compute
        narrowest = min([declared, *formats], key=lambda format: format.digits)
        return precision if narrowest is declared else precision.changed(compute=narrowest.name)
