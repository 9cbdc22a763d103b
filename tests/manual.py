"""What the tests of the pages and of the notebooks share."""

import os
import shutil
from pathlib import Path

from acid.cli import demo_sky

ROOT = Path(__file__).parent.parent


def as_a_new_reader(tmp_path_factory, monkeypatch):
    """Move into `sky`, a copy of the demo sky, away from the settings of whoever runs the tests."""
    home, sky = tmp_path_factory.mktemp("reader"), tmp_path_factory.getbasetemp() / "demo_sky"
    for name in [name for name in os.environ if name.startswith(("ACID_", "XDG_CONFIG", "JUPYTERHUB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    monkeypatch.setenv("ACID_WORKERS", "1")  # each worker process takes seconds to start
    if not sky.exists():
        demo_sky.write(sky)
    monkeypatch.chdir(shutil.copytree(sky, home / "sky"))
