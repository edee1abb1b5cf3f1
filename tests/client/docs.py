import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_page(page, wanted, url=""):
    """Runs a page's Python blocks in order, and the tests that they define. Says how many blocks ran."""
    blocks = list(filter(wanted, re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)))
    names = {}
    for block in blocks:
        exec(block.replace("http://127.0.0.1:8000", url), names)
    for name, test in names.items():
        if name.startswith("test_"):
            test()
    return len(blocks)
