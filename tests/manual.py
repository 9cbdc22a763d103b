"""What the tests of the pages and of the notebooks share."""

import functools
import os
import shutil
from pathlib import Path

from acid.cli import demo_sky

ROOT = Path(__file__).parent.parent


@functools.cache
def _demo_sky(tmp_path_factory):
    demo_sky.write(home := tmp_path_factory.mktemp("demo_sky"))
    return home


def as_a_new_reader(tmp_path_factory, monkeypatch):
    """Move to a directory with a copy of the demo sky, away from the settings of whoever runs the tests."""
    home = tmp_path_factory.mktemp("reader")
    for name in [name for name in os.environ if name.startswith(("ACID_", "XDG_CONFIG", "JUPYTERHUB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    monkeypatch.setenv("ACID_WORKERS", "1")  # each worker process takes seconds to start
    monkeypatch.chdir(shutil.copytree(_demo_sky(tmp_path_factory), home / "sky"))
