"""Files on disk, on S3 or in any fsspec filesystem, behind one small protocol."""

from redmr.store.base import File, Store, contains, is_local, locate, shown
from redmr.store.registry import at

__all__ = ["File", "Store", "at", "contains", "is_local", "locate", "shown"]
