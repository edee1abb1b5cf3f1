"""Start the service. Further settings are read from OPVERIFY_* environment variables."""

import argparse
import sys

_SECONDS_TO_FINISH = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", help="default: 127.0.0.1; any address off loopback needs OPVERIFY_TOKEN")
    parser.add_argument("--port", help="default: 8000; 0 takes any free port")
    parser.add_argument("--data-dir", help="where reports are kept; default: ~/.local/share/opverify")


def run(options: argparse.Namespace) -> None:
    import uvicorn
    from pydantic import ValidationError

    from opverify.api.app import create_app
    from opverify.api.guard import is_loopback
    from opverify.settings import Settings
    from opverify.store import Store, StoreError

    flags = {name: value for name in ("host", "port", "data_dir") if (value := getattr(options, name))}
    try:
        settings = Settings(**flags)
    except ValidationError as failure:
        error = failure.errors()[0]
        name = str(error["loc"][0])
        source = f"--{name.replace('_', '-')}" if name in flags else f"OPVERIFY_{name.upper()}"
        sys.exit(f"opverify: {source} is {error['input']!r}. {error['msg']}.")
    if settings.token is None and not is_loopback(settings.host):
        sys.exit(
            f"opverify: other machines can reach {settings.host}, so it needs a token. "
            "Set OPVERIFY_TOKEN, for example to the output of `openssl rand -hex 32`."
        )
    try:
        Store(settings.data_dir).close()  # tried here, where a failure can be one line and not a traceback
    except StoreError as failure:
        sys.exit(f"opverify: {settings.data_dir}: {failure}")
    uvicorn.run(
        create_app(settings),
        host=settings.host,
        port=settings.port,
        workers=1,
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
