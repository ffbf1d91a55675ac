"""The programs that the docs show."""

import re
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from support import PATIENCE, until

ROOT = Path(__file__).parents[3]
PYTHON = Path(sys.executable).name
urlopen = build_opener(ProxyHandler({})).open


@pytest.mark.parametrize("page", ["README.md", "sdk/python/README.md"])
def test_the_readmes_example(brokers, run, page):
    example = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    process = run(PYTHON, "-c", example)
    assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")
    assert process.stdout.read() == "{'file': '2026-11.csv'}\nprices.eur 1.08\n"


def test_the_exports_site(client, run):
    example = ROOT / "sdk/examples/exports"
    run("felix-fila", "worker", "tasks:app", cwd=example)
    site = run(PYTHON, "web.py", "0", cwd=example).stdout.readline().split()[1]
    until(lambda: len(client.admin.list_queues()) == 2)

    def get(url, **form):
        with urlopen(url, urlencode(form).encode() or None) as response:
            return response.url, response.read().decode()

    assert "<form" in get(site)[1]
    for _ in range(40):
        last_of_many, _ = get(f"{site}/exports", tenant="big", year=2026)
    url, _ = get(f"{site}/exports", tenant="<small>", year=2026)
    until(lambda: re.search(r'<progress value="0\.\d+">', get(url)[1]))
    page = until(lambda: "2026-12," in (page := get(url)[1]) and page)
    assert "for &lt;small&gt;: succeeded" in page
    assert "waiting" in get(last_of_many)[1]
