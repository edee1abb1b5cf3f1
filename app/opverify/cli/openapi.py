"""Print the service's OpenAPI document."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> None:
    from opverify.api.app import create_app
    from opverify.settings import Settings

    print(json.dumps(create_app(Settings()).openapi(), indent=2))
