"""The service's settings. Each is read from an environment variable: `port` from OPVERIFY_PORT."""

import contextlib
import os
from pathlib import Path

import psutil
from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from opverify.tensors.limits import Limits

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _share_of_memory(share: float) -> ByteSize:
    total = psutil.virtual_memory().total
    for limit in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text()))
    return ByteSize(total * share)


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="OPVERIFY_", env_ignore_empty=True, str_strip_whitespace=True
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    token: SecretStr | None = Field(None, min_length=1)
    data_dir: Path = Path("~/.local/share/opverify")

    memory_budget: ByteSize = Field(default_factory=lambda: _share_of_memory(0.75), gt=0)
    max_requests: PositiveInt = 512
    queue_seconds: PositiveFloat = 120
    stall_seconds: PositiveFloat = 60

    disabled_backends: str = ""
    max_jobs: PositiveInt = 100
    max_sweep_cases: PositiveInt = 10_000

    backend_workers: PositiveInt = 2
    backend_memory: ByteSize = Field(default_factory=lambda: _share_of_memory(0.5), gt=0)
    backend_seconds: PositiveFloat = 120
    start_seconds: PositiveFloat = 45
    judge_workers: PositiveInt = max(3, min((os.cpu_count() or 1) // 2, 16))
    judge_seconds: PositiveFloat = 900
