"""Installs the npm packages that package-lock.json pins."""

import shutil
import subprocess
import sys
from pathlib import Path

from opverify_backends.tfjs import HOME

if not shutil.which("npm"):
    sys.exit("npm was not found. Install Node.js 20 or later first.")
HOME.mkdir(parents=True, exist_ok=True)
for name in ("package.json", "package-lock.json"):
    shutil.copy(Path(__file__).with_name(name), HOME)
options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
sys.exit(subprocess.call(["npm", "ci", *options], cwd=HOME))
