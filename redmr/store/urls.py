"""Paths and URLs as text. Nothing here opens a file."""

import os


def is_local(url: str) -> bool:
    return "://" not in url


def locate(path: str, folder: str | os.PathLike[str] = ".") -> str:
    """A path as typed, as an absolute path or a URL with no final slash."""
    path = path.removeprefix("file://").removeprefix("local://")
    if is_local(path):
        return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
    return path.replace("s3a://", "s3://", 1).rstrip("/")


def contains(folder: str, url: str) -> bool:
    """Whether the URL is the folder, or is below it."""
    return url == folder or url.startswith(folder.rstrip("/") + "/")


def shown(url: str) -> str:
    """A path for a message: relative, if it is below the working folder."""
    return os.path.relpath(url) if contains(os.getcwd(), url) else url
