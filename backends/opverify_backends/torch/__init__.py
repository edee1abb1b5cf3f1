"""PyTorch's own ops and autograd, on the CPU or on an NVIDIA GPU."""

from opverify.backend import Backend, Unavailable
from opverify_backends.adapter import require_installed


def cpu() -> Backend:
    return _open("cpu")


def cuda() -> Backend:
    return _open("cuda")


def _open(device: str) -> Backend:
    require_installed("torch", extra="torch")
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        lack = "finds no NVIDIA GPU with a driver" if torch.version.cuda else "was built without CUDA"
        raise Unavailable(f"PyTorch {torch.__version__} {lack}. It needs such a GPU, and a CUDA build.")

    from opverify_backends.torch.backend import TorchBackend

    return TorchBackend(device)
