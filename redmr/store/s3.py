"""S3 and compatible servers, through s3fs: time-outs, pinned reads, conditional writes and bulk deletes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, cast

import aiohttp
import botocore.exceptions as boto
from fsspec.asyn import sync
from s3fs import S3FileSystem

from redmr import settings
from redmr.errors import RedmrError, StoreError, Unreachable, redact
from redmr.store.base import File, changed
from redmr.store.remote import Remote

_NETWORK = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError, aiohttp.ClientError, TimeoutError)
_DELETE_BATCH = 1000  # S3's limit


def _status_and_code(error: BaseException) -> tuple[int, str]:
    """The HTTP status and S3's code behind one of s3fs's errors."""
    response = getattr(error.__cause__, "response", None) or getattr(error, "response", None) or {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), response.get("Error", {}).get("Code", "")


class S3(Remote):
    def __init__(self) -> None:
        config = {
            "connect_timeout": settings.S3_CONNECT_TIMEOUT,
            "read_timeout": settings.S3_READ_TIMEOUT,
            "retries": {"mode": "standard", "total_max_attempts": settings.S3_ATTEMPTS},
            "max_pool_connections": settings.S3_CONCURRENCY,
        }
        super().__init__(S3FileSystem(use_listings_cache=False, skip_instance_cache=True, config_kwargs=config))
        self.fs.retries = 1  # botocore backs off and retries; s3fs's own loop would multiply its waits

    def explain(self, url: str, error: Exception) -> Exception:
        status, code = _status_and_code(error)
        if code == "NoSuchBucket":
            return StoreError(f"cannot use {url}: the bucket does not exist")
        if isinstance(error, FileNotFoundError | RedmrError):
            return error
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or "S3"
        cause = str(error) or type(error).__name__
        if isinstance(error, _NETWORK) or status >= 500 or status == 429 or code == "RequestTimeout":
            return Unreachable(redact(f"cannot reach {endpoint} for {url}: {cause}"))
        denied = isinstance(error, PermissionError | boto.NoCredentialsError) or status in (401, 403)
        hint = "; check this machine's AWS credentials and their access to the bucket" if denied else ""
        return StoreError(redact(f"cannot use {url}: {cause.rstrip('.')}{hint}"))

    def children(self, url: str) -> list[str]:
        """s3fs's own `ls` answers an empty folder by listing the one above it, which may be a whole table."""
        with suppress(FileNotFoundError), self._using(url):
            paths = (entry["name"] for entry in sync(self.fs.loop, self.fs._lsdir, url))
            return sorted({self._url(url, path)[len(url) :].strip("/") for path in paths} - {""})
        return []

    def _get(self, url: str, start: int, end: int | None, **conditions: str) -> tuple[bytes, str]:
        """Content and ETag in one GET. s3fs's own read asks for the size first, and takes no conditions."""
        bucket, key, _ = self.fs.split_path(url)
        if start or end is not None:
            conditions["Range"] = f"bytes={start}-{'' if end is None else end - 1}"

        async def get() -> Any:
            response = await self.fs._call_s3("get_object", Bucket=bucket, Key=key, **conditions)
            async with response["Body"]:
                return bytes(await response["Body"].read()), response["ETag"]

        return (b"", "") if start == end else cast(tuple[bytes, str], sync(self.fs.loop, get))

    def read(self, url: str, start: int = 0, end: int | None = None) -> bytes:
        with self._using(url):
            try:
                return self._get(url, start, end)[0]
            except OSError as error:
                if _status_and_code(error)[0] == 416:  # a range past the end is empty, as on disk
                    return b""
                raise

    def read_unchanged(self, file: File, start: int, end: int) -> bytes:
        with self._using(file.url):
            try:
                return self._get(file.url, start, end, IfMatch=file.version)[0]
            except OSError as error:
                if _status_and_code(error)[0] in (404, 412, 416):
                    raise changed(file) from None
                raise

    def read_versioned(self, url: str) -> tuple[bytes, str]:
        with self._using(url):
            return self._get(url, 0, None)

    def swap(self, url: str, content: bytes, expected: str | None, folder: str) -> str | None:
        bucket, key, _ = self.fs.split_path(url)
        condition = {"IfMatch": expected} if expected else {"IfNoneMatch": "*"}
        with self._using(url):
            try:  # in one PUT, however large: s3fs's own upload in parts would drop the condition
                return str(self.fs.call_s3("put_object", Bucket=bucket, Key=key, Body=content, **condition)["ETag"])
            except OSError as error:
                status, _ = _status_and_code(error)
                if status == 409:  # another conditional write is under way, and may yet fail
                    raise Unreachable(f"{url} is being written by another run") from None
                if status in (404, 412):
                    return None
                raise

    def remove(self, urls: Iterable[str], prune_below: str | None = None) -> None:
        """s3fs's own `rm` takes names as patterns, and does not report the keys that S3 refused to delete."""
        by_bucket: dict[str, list[dict[str, str]]] = {}
        for url in urls:
            bucket, key, _ = self.fs.split_path(url)
            by_bucket.setdefault(bucket, []).append({"Key": key})
        for bucket, keys in by_bucket.items():
            for start in range(0, len(keys), _DELETE_BATCH):
                batch = {"Objects": keys[start : start + _DELETE_BATCH], "Quiet": True}
                with self._using(f"s3://{bucket}"):
                    answer = self.fs.call_s3("delete_objects", Bucket=bucket, Delete=batch)
                # S3 answers 200 even when it deleted none of them.
                for refusal in answer.get("Errors", []):
                    kind = Unreachable if refusal.get("Code") in ("InternalError", "SlowDown") else StoreError
                    raise kind(f"cannot delete s3://{bucket}/{refusal.get('Key')}: {refusal.get('Message')}")
