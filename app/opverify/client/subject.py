"""The user's kernel as a sweep sees it: a trial goes in, and a report with one result comes out."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opverify.backend import Call, Unsupported
from opverify.client.fields import Fields
from opverify.client.kernel import BadReturn, Kernel, Run
from opverify.client.layouts import STRIDED, Layout
from opverify.judge import Absent, Entry, Report, judge
from opverify.judge.report import Diagnosis, ResultReport
from opverify.judge.wording import listed
from opverify.messages.answers import VerifyAnswer
from opverify.sweeps import SweepSpec, Trial
from opverify.sweeps.spec import spellings
from opverify.workers.failures import Raised

CONSTANTS = ("mean", "variance", "cos", "sin", "mask")
"""Inputs that kernels rarely differentiate, so their gradients are asked for only by name."""
_ADMISSIONS = {
    "tf32": 'If that is intended, give precision={"operands": "tf32"}.',
    "narrow_accumulator": 'If that is intended, declare it, as in precision={"accumulate": "bfloat16"}.',
    "narrow_precision": 'If that is intended, declare it, as in precision={"compute": "bfloat16"}.',
}


class Evidence(NamedTuple):
    """What lies behind a report that did not pass."""

    case: Fields
    error: Exception | None
    url: str | None
    hint: str | None


@dataclass
class Subject:
    name: str
    kernel: Kernel
    spec: SweepSpec
    verify: Callable[..., VerifyAnswer]
    attrs: Mapping[str, Any]
    """As the user wrote them, where the spec has them as JSON."""
    gradients: Collection[str] | None
    layouts: Collection[Layout]
    """Those to try after the contiguous one."""
    mutates: Collection[str]
    evidence: dict[str, Evidence] = field(default_factory=dict)
    """By the report's id."""

    def examine(self, trial: Trial) -> Report:
        call = trial.call
        for name in call.inputs:
            if not self.kernel.forward.takes(name):
                raise self.kernel.forward.misfit(f"cannot take {name!r}, which these attributes require.")
        attrs, wanted = self._attrs(trial), self._wanted(call)
        plain = self.kernel.run(call, attrs, wanted, "contiguous")
        case = {"op": call.op, "attrs": trial.attrs, "inputs": call.inputs, "blind_spots": False}
        if plain.error:
            report = judge(call, {self.name: Entry(_absence(plain.error))})
            case["grad_outputs"] = call.grad_outputs
            self.evidence[report.id] = Evidence(case, plain.error, None, self._error_hint(call, plain))
            return report

        strided = {layout: self.kernel.run(call, attrs, wanted, layout) for layout in self.layouts}
        distinct = {
            f"{self.name} on {layout} inputs": run
            for layout, run in strided.items()
            if not run.error
            and run.bits != plain.bits
            and run.grad_outputs.keys() == plain.grad_outputs.keys()
        }
        case["grad_outputs"] = plain.grad_outputs
        case["candidates"] = {
            name: {"outputs": run.outputs, "gradients": run.gradients, "precision": self.spec.precision}
            for name, run in ({self.name: plain} | distinct).items()
        }
        answer = self.verify(**case)

        result, error = self._with_conduct(answer.results[self.name], plain, call), None
        for layout, run in strided.items():
            if result.verdict != "fail":
                judged = answer.results.get(f"{self.name} on {layout} inputs", result)
                result = _on_strides(self._with_conduct(judged, run, call), run, layout) or result
                error = run.error
        summary = f"{self.name} {result.summary}"
        changes = {"verdict": result.verdict, "summary": summary, "results": {self.name: result}, "pairs": []}
        report = Report(**dict(answer) | changes)
        if result.verdict != "pass":
            url = answer.url if answer.case_url else None  # the service sees no fault in a mutated input
            hint = next((_ADMISSIONS.get(diagnosis.cause) for diagnosis in result.diagnoses), None)
            self.evidence[report.id] = Evidence(case, error, url, hint)
        return report

    def _error_hint(self, call: Call, run: Run) -> str | None:
        if run.grad_outputs:
            return "The backward pass raised this. To check the forward pass alone, give gradients=False."
        if not all(x.size for x in call.inputs.values()):
            return "If it is never given empty tensors, give empty=False."
        if not self.kernel.framework.has_autodiff and "numpy." in str(run.error):
            return 'It was given NumPy arrays. For other tensors, give framework="torch" or "jax".'
        return None

    def _attrs(self, trial: Trial) -> dict[str, Any]:
        """Resolved, so that a kernel meets one spelling of each, except for what the user spelt out."""
        attrs: dict[str, Any] = trial.call.attrs.model_dump()
        for name, written in self.attrs.items():
            options = self.spec.attr_options(name)
            if options == [self.spec.attrs[name]]:
                attrs[name] = written
            elif trial.attrs.get(name) in options:
                attrs[name] = written["one_of"][options.index(trial.attrs.get(name))]
        return attrs

    def _wanted(self, call: Call) -> list[str]:
        if self.gradients is None:
            return [name for name in call.gradients if name not in CONSTANTS]
        return [name for name in call.gradients if set(spellings(name)) & set(self.gradients)]

    def _with_conduct(self, result: ResultReport, run: Run, call: Call) -> ResultReport:
        # Updating running statistics in place is how PyTorch and cuDNN return them.
        statistics = ("mean", "variance") if "running_mean" in call.outputs else ()
        if mutated := [name for name in run.mutated if name not in (*self.mutates, *statistics)]:
            return _blamed(
                result,
                "mutated_input",
                f"It writes to {listed(mutated)}, which the caller still owns.",
                f"If that is intended, give mutates={mutated}.",
            )
        failed = {path for path, tensor in result.tensors.items() if tensor.verdict == "fail"}
        if missing := [name for name in run.missing if f"gradients.{name}" in failed]:
            arrived = [name for name in run.gradients if name not in run.missing]
            return _blamed(
                result.model_copy(update={"diagnoses": []}),
                "missing_gradient",
                f"No gradient reaches {listed(missing)}.",
                f"If that is intended, give gradients={arrived or False}.",
            )
        return result


def _on_strides(result: ResultReport, run: Run, layout: Layout) -> ResultReport | None:
    """The failure, if any, of a kernel that was right on contiguous inputs."""
    advice = "If it is never given such inputs, give contiguous=True."
    if run.error:
        if (absence := _absence(run.error)).verdict == "unsupported":
            return None
        explanation = f"On inputs {STRIDED[layout]}, {absence.reason}"
        return _blamed(
            ResultReport(verdict="fail", summary=""), "refuses_strided_inputs", explanation, advice
        )
    if result.verdict != "fail":
        return None
    explanation = f"It is right on contiguous inputs, but not on inputs {STRIDED[layout]}."
    return _blamed(result, "non_contiguous_inputs", explanation, advice)


def _blamed(result: ResultReport, cause: str, explanation: str, advice: str) -> ResultReport:
    failed = [path for path, tensor in result.tensors.items() if tensor.verdict == "fail"]
    diagnosis = Diagnosis(cause=cause, explanation=explanation, evidence=advice, tensors=failed)
    summary = f"fails: {explanation[0].lower()}{explanation[1:]}"
    return result.model_copy(
        update={"verdict": "fail", "summary": summary, "diagnoses": [diagnosis, *result.diagnoses]}
    )


def _absence(error: Exception) -> Absent:
    if isinstance(error, BadReturn):
        return Absent("error", str(error))
    declines = isinstance(error, NotImplementedError | Unsupported)
    return Absent("unsupported" if declines else "error", f"it {Raised.describing(error)}")
