"""The user's cache folder, which holds compiled kernels and lessons."""

from __future__ import annotations

from pathlib import Path

import platformdirs


def folder() -> Path:
    return platformdirs.user_cache_path("linalg-autotune")


def builds_folder() -> Path:
    return folder() / "builds"


def lessons_folder() -> Path:
    return folder() / "learnt"


def builds() -> list[Path]:
    """Each ends in its architecture."""
    return [path for ending in ("sm_*", "compute_*") for path in builds_folder().glob(f"*.{ending}")]


def lessons() -> list[Path]:
    """They lie in a folder for each kind of machine, with its rejected routes."""
    return list(lessons_folder().glob("*/*.json"))
