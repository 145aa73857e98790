"""Errors that come from the machine, the network or a service, and so say nothing about a record.

A library's error is known by its package and its class, so that no library has to be imported.
"""

import errno
from typing import Any

from redmr.errors import StoreError, Unreachable

_MACHINE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EROFS}
_MACHINE_ERRORS |= {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ESTALE, errno.EFBIG, errno.EAGAIN}

_CLASSES = {
    "builtins": "ConnectionError TimeoutError ImportError MemoryError",
    "socket": "gaierror herror",
    "ssl": "SSLError",
    "subprocess": "TimeoutExpired",
    "multiprocessing": "TimeoutError",
    "concurrent": "BrokenExecutor",
    "http": "IncompleteRead BadStatusLine ImproperConnectionState",
    "urllib": "ContentTooShortError",
    "smtplib": "SMTPConnectError SMTPServerDisconnected",
    "urllib3": "TimeoutError ProtocolError PoolError ProxyError SSLError",
    "requests": "ConnectionError Timeout ChunkedEncodingError RetryError",
    "httpx": "TimeoutException NetworkError RemoteProtocolError ProxyError",
    "aiohttp": "ClientConnectionError ClientPayloadError",
    "botocore": "ConnectionError HTTPClientError IncompleteReadError NoCredentialsError CredentialRetrievalError",
    "azure": "ServiceRequestError ServiceResponseError",
    "openai": "APIConnectionError",
    "anthropic": "APIConnectionError",
    "redis": "ConnectionError TimeoutError",
    "pymongo": "ConnectionFailure ExecutionTimeout WTimeoutError",
    "sqlalchemy": "TimeoutError DisconnectionError",
    "asyncpg": "PostgresConnectionError InsufficientResourcesError OperatorInterventionError",
    "psycopg2": "InterfaceError",
    "pymysql": "InterfaceError",
    "elastic_transport": "ConnectionError ConnectionTimeout",
    "cassandra": "OperationTimedOut Timeout Unavailable NoHostAvailable",
    "kafka": "KafkaConnectionError KafkaTimeoutError NoBrokersAvailable",
    "_duckdb": "ConnectionException",
    "duckdb": "ConnectionException",
}
_OUTSIDE = {(package, name) for package, names in _CLASSES.items() for name in names.split()}

_HTTP_STATUS_PATHS = {
    ("urllib", "HTTPError"): "code",
    ("requests", "HTTPError"): "response.status_code",
    ("httpx", "HTTPStatusError"): "response.status_code",
    ("aiohttp", "ClientResponseError"): "status",
    ("botocore", "ClientError"): "response.ResponseMetadata.HTTPStatusCode",
    ("google", "GoogleAPICallError"): "code",
    ("azure", "HttpResponseError"): "status_code",
    ("openai", "APIStatusError"): "status_code",
    ("anthropic", "APIStatusError"): "status_code",
}
_OUTSIDE_STATUSES = {401, 407, 408, 425, 429, *range(500, 600)}  # no credentials, too slow, too many, or the server's
# AWS answers these with the status 400.
_AWS_CODES = {"Throttling", "ThrottlingException", "ThrottledException", "RequestThrottledException", "RequestTimeout"}
_AWS_CODES |= {"ProvisionedThroughputExceededException", "RequestLimitExceeded", "TooManyRequestsException"}
_AWS_CODES |= {"ExpiredToken", "ExpiredTokenException"}


def is_outside(error: BaseException) -> bool:
    classes = _classes(error)
    return (
        isinstance(error, StoreError | Unreachable)
        or (isinstance(error, OSError) and error.errno in _MACHINE_ERRORS)
        or not _OUTSIDE.isdisjoint(classes)
        or {"OperationalError", "DatabaseError"} <= {name for _, name in classes}  # every DB-API driver has this pair
        or http_status(error) in _OUTSIDE_STATUSES
        or (("botocore", "ClientError") in classes and _follow(error, "response.Error.Code") in _AWS_CODES)
    )


def http_status(error: BaseException) -> int | None:
    found = (_follow(error, path) for kind in _classes(error) if (path := _HTTP_STATUS_PATHS.get(kind)))
    return next((int(status) for status in found if isinstance(status, int)), None)


def _classes(error: BaseException) -> list[tuple[str, str]]:
    return [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__]


def _follow(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
    return value
