"""Reaching Redis."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

from redmr import settings
from redmr.errors import JobError, Unreachable, mask_url, redact

T = TypeVar("T")

# What a restart, a failover or a cut cable looks like.
AWAY = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError, redis.exceptions.MasterDownError)
RedisError = redis.RedisError


def _options() -> dict[str, Any]:
    """We retry for ourselves, since only the caller knows whether to go on waiting."""
    timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), settings.REDIS_TIMEOUT)
    handshake = {"protocol": 2, "driver_info": None, "redis_connect_func": _greet}
    return {**timeouts, **handshake, "retry": Retry(NoBackoff(), 0)}


def _greet(connection: Any) -> None:
    """One round trip takes in TLS's session tickets, which redis-py's pool would mistake for a stray reply."""
    connection.on_connect()
    connection.send_command("PING")
    connection.read_response()


def client(url: str) -> redis.Redis:
    """redis-py's URLs, and redis+sentinel://[user:password@]host:port[,host:port]/service[/db]."""
    scheme, _, rest = url.partition("://")
    try:
        if not scheme.endswith("+sentinel"):
            return redis.Redis.from_url(url, **_options())
        parts = urlsplit(f"//{rest}")
        credentials, _, hosts = parts.netloc.rpartition("@")
        service, _, database = parts.path.strip("/").partition("/")
        plain = f"{scheme.removesuffix('+sentinel')}://{credentials}@master/{database or 0}?{parts.query}"
        options: dict[str, Any] = {**redis.connection.parse_url(plain), **_options()}
        del options["host"]
        if options.pop("connection_class", None):
            options["ssl"] = True
        of_sentinels = {name: value for name, value in options.items() if name.startswith(("ssl", "socket", "retry"))}
        for name in ("username", "password"):
            of_sentinels[name] = options.pop(f"sentinel_{name}", None)
        addresses = [
            (each.hostname or "", each.port or 26379) for each in (urlsplit(f"//{host}") for host in hosts.split(","))
        ]
        return Sentinel(addresses, sentinel_kwargs=of_sentinels).master_for(unquote(service), **options)  # type: ignore[no-any-return]
    except (ValueError, TypeError):
        raise JobError("the Redis URL is wrong; it should look like redis://:password@host:6379/0") from None


def twin(connection: redis.Redis) -> redis.Redis:
    """A client of the same server with a pool of its own. RQ lengthens its pool's time-outs to minutes."""
    pool = connection.connection_pool
    options = {name: value for name, value in pool.connection_kwargs.items() if "maint" not in name} | _options()
    options["connection_class"] = pool.connection_class
    if isinstance(pool, SentinelConnectionPool):
        del options["connection_pool"]
        return redis.Redis.from_pool(SentinelConnectionPool(pool.service_name, pool.sentinel_manager, **options))
    return redis.Redis.from_pool(redis.ConnectionPool(**options))


def connect(url: str) -> redis.Redis:
    """A client of a server that answers and that redmr can use."""
    connection = client(url)
    try:
        connection.ping()
        info: Any = {}
        with suppress(redis.ResponseError):  # not every server, or every user, has INFO
            info = connection.info()
    except (redis.AuthenticationError, redis.exceptions.NoPermissionError) as error:
        raise JobError(redact(f"Redis at {mask_url(url)} refused the user or password: {error}")) from None
    except (redis.RedisError, OSError, TypeError) as error:
        raise Unreachable(redact(f"cannot reach Redis at {mask_url(url)}: {error}")) from None
    if info.get("cluster_enabled"):
        raise JobError(
            redact(f"{mask_url(url)} is a Redis Cluster, which RQ cannot use; give a single server or Sentinel")
        )
    if [int(part) for part in re.findall(r"\d+", str(info.get("redis_version", 7)))] < [6, 2]:
        raise JobError(f"redmr needs Redis 6.2 or later, and this is {info['redis_version']}")
    return connection


def through_redis_outage(action: Callable[[], T], patience: float, unless: threading.Event | None = None) -> T:
    """Sit out an outage of Redis. The action must be safe to repeat."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return action()
        except AWAY as error:
            if time.monotonic() > deadline or (unless and unless.is_set()):
                raise Unreachable(redact(f"lost Redis: {error}")) from None
            time.sleep(settings.RETRY_EVERY)
