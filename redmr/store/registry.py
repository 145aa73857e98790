"""Which store holds a path."""

import os
from functools import lru_cache

from redmr.errors import StoreError
from redmr.store.base import Store
from redmr.store.disk import Disk
from redmr.store.urls import is_local

_DISK = Disk()


def at(url: str) -> Store:
    """The store that holds a path or URL."""
    if is_local(url):
        return _DISK
    scheme, _, rest = url.partition("://")
    if scheme == "s3":
        return _s3(os.getpid(), tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_")))
    if "::" in scheme or scheme in ("zip", "tar"):
        raise StoreError(f"cannot use {url}: fsspec's chained URLs are not supported; name the store, or unpack first")
    return _remote(os.getpid(), f"{scheme}://{rest.partition('/')[0]}")


# A filesystem does not survive a fork and reads its credentials once, so both are part of the caches' keys.
@lru_cache(maxsize=1)
def _s3(_pid: int, _environment: object) -> Store:
    from redmr.store.s3 import S3

    return S3()


@lru_cache
def _remote(_pid: int, root: str) -> Store:
    import fsspec

    from redmr.store.remote import Remote

    if root.startswith("memory://"):
        raise StoreError("memory:// files exist in one process only, so workers cannot see them; use redmr.Pairs")
    try:
        return Remote(fsspec.core.url_to_fs(root, use_listings_cache=False)[0])
    except (ImportError, ValueError, OSError) as error:
        raise StoreError(f"cannot use {root}: {error}") from None
