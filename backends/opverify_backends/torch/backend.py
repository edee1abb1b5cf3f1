"""Runs a call through PyTorch, and its gradient through autograd."""

import re
import warnings
from collections.abc import Mapping

import torch

from opverify.backend import Call, Description, Result, Unsupported
from opverify.numerics.precision import Precision
from opverify.tensors.dtypes import Array, is_float
from opverify_backends import adapter
from opverify_backends.torch.kernels import KERNELS, OWN_DTYPE, WIDENED
from opverify_backends.torch.tensors import to_array, to_tensor

KEPT_GPU_BYTES = 2**30
"""Past this much, PyTorch's cache of GPU memory is handed back after a call, for other backends to use."""

_REFUSAL = re.compile(
    r"not implemented|not support|unsupported|only support|expected scalar type|mixed dtype|"
    r"could not infer output dtype|to have (the same )?(d|scalar )?type|dtype to be|non-zero|non-empty",
    re.IGNORECASE,
)


class TorchBackend:
    def __init__(self, device: str) -> None:
        self._device = device
        if device == "cuda":
            # By default cuDNN cuts float32 to TF32, and cuBLAS may add partial sums in 16 bits.
            torch.backends.cudnn.allow_tf32 = False
            torch.backends.cuda.matmul.allow_tf32 = False
            torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
            torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    def describe(self) -> Description:
        details: dict[str, str | int | bool]
        if self._device == "cuda":
            device = f"cuda:{torch.cuda.current_device()} ({torch.cuda.get_device_name()})"
            details = {
                "cuda": str(torch.version.cuda),
                "cudnn": str(torch.backends.cudnn.version()),
                "tf32": torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32,
            }
        else:
            device = "cpu"
            details = {
                "isa": torch.backends.cpu.get_cpu_capability(),
                "onednn": torch.backends.mkldnn.is_available(),
                "threads": torch.get_num_threads(),
            }
        return Description(
            about="PyTorch's own ops in eager mode, with autograd's gradients.",
            version=str(torch.__version__),
            device=device,
            ops=list(KERNELS),
            details=details,
        )

    def supports(self, call: Call) -> bool | str:
        return adapter.has_op(call, KERNELS, "PyTorch")

    def run(self, call: Call) -> Result:
        adapter.require_one_float_dtype(call, but=OWN_DTYPE.get(call.op, ()))
        try:
            with warnings.catch_warnings(action="ignore"):  # such as advice on cuDNN's weight layout
                return self._run(call)
        except RuntimeError as error:
            if isinstance(error, NotImplementedError) or _REFUSAL.search(str(error)):
                raise Unsupported(f"PyTorch refuses it: {str(error).splitlines()[0]}") from error
            raise
        finally:
            if self._device == "cuda" and torch.cuda.memory_reserved() > KEPT_GPU_BYTES:
                torch.cuda.empty_cache()

    def _run(self, call: Call) -> Result:
        inputs = {
            name: to_tensor(x, self._device).requires_grad_(name in call.gradients)
            for name, x in call.inputs.items()
        }
        given = KERNELS[call.op](call, **inputs)
        outputs = given if isinstance(given, dict) else {"y": given}
        arrays = {name: to_array(y) for name, y in outputs.items()}
        return adapter.result(call, arrays, self._gradients(call, inputs, outputs), self._precision(call))

    def _gradients(
        self, call: Call, inputs: Mapping[str, torch.Tensor], outputs: Mapping[str, torch.Tensor]
    ) -> dict[str, Array]:
        upstream = adapter.upstream_gradients(call, [name for name, y in outputs.items() if y.requires_grad])
        if not upstream:
            return {}
        gradients = torch.autograd.grad(
            [outputs[name] for name in upstream],
            [inputs[name] for name in call.gradients],
            [to_tensor(g, self._device) for g in upstream.values()],
            allow_unused=True,
        )
        return {name: to_array(g) for name, g in zip(call.gradients, gradients, strict=True) if g is not None}

    def _precision(self, call: Call) -> Precision:
        first = call.first_input.dtype
        if (self._device, call.op, first.name) == ("cuda", "rnn", "float32"):
            return Precision(function_bits=16)  # cuDNN's gates are fast approximations
        widened = call.op in WIDENED and is_float(first) and first.itemsize < 4
        return Precision(compute="float32") if widened else Precision()
