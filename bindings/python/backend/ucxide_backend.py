"""What pip calls to build Ucxide from its source. The work is `cargo xtask wheel`'s."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


class UnsupportedOperation(Exception):
    """Tells a front end to build the wheel straight from the repository."""


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """`pip install --config-settings profile=dev` chooses cargo's profile."""
    if shutil.which("cargo") is None:
        sys.exit("building Ucxide needs Rust's cargo on PATH; a ready-made wheel needs none")
    profile = (config_settings or {}).get("profile", "release")
    printed = subprocess.check_output(
        ["cargo", "xtask", "wheel", "--profile", profile],
        env=os.environ | {"PYTHON": sys.executable},
        text=True,
    )
    return Path(shutil.copy(printed.rstrip("\n"), wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    raise UnsupportedOperation("Ucxide has no source distribution: install from its repository")
