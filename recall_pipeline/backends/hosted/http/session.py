"""Make HTTP requests with a time limit on the whole request, which `requests` doesn't offer."""

import logging
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from recall_pipeline.backends.waiting import TICK_SECONDS, Waiter

_SECONDS_TO_CONNECT = 10
_SECONDS_BEFORE_LOGGING = 8


class _SocketTrackingAdapter(HTTPAdapter):
    """Records its sockets so that they can be shut down. A read timeout restarts at every byte, so it isn't enough."""

    def __init__(self) -> None:
        super().__init__()
        self.sockets: dict[str, socket.socket] = {}
        self._last_pool: tuple[str | None, Any] | None = None

    def get_connection_with_tls_context(self, request: Any, *arguments: Any, **options: Any) -> Any:
        """Return the pool of connections for a request. The session's other arguments follow from its URL."""
        if self._last_pool and self._last_pool[0] == request.url:
            return self._last_pool[1]  # Looking it up is a tenth of a request's work.
        pool: Any = super().get_connection_with_tls_context(request, *arguments, **options)
        self._last_pool = (request.url, pool)
        if "ConnectionCls" not in vars(pool):
            sockets = self.sockets

            class TrackedConnection(pool.ConnectionCls):
                def connect(self) -> None:
                    super().connect()
                    sockets[f"{self.host}:{self.port}"] = self.sock

            pool.ConnectionCls = TrackedConnection
        return pool


@dataclass
class _InFlight:
    started: float
    seconds: float
    is_aborted: bool = False


class HttpSession:
    """One thread's persistent connection to a provider."""

    def __init__(self, name: str, waiter: Waiter) -> None:
        self._name = name
        self._waiter = waiter
        self._session = requests.Session()
        self._adapter = _SocketTrackingAdapter()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, self._adapter)
        # Proxies and certificates, which requests would look up in the environment for every call.
        self._settings = lru_cache(maxsize=4)(
            lambda url: self._session.merge_environment_settings(url, {}, None, None, None)
        )
        self._blank_request = lru_cache(maxsize=4)(
            lambda method, url: requests.Request(method, url, headers=self._session.headers).prepare()
        )
        self._watch_lock = threading.Lock()
        self._in_flight: _InFlight | None = None
        self._has_watcher = False

    def exchange(self, method: str, url: str, seconds: float, **options: Any) -> requests.Response:
        """Send a request and return its response. Raise requests.Timeout if the whole takes longer than `seconds`."""
        flight = _InFlight(time.monotonic(), seconds)
        self._watch(flight)
        try:
            timeout = (min(_SECONDS_TO_CONNECT, seconds), seconds)
            request = self._prepare(method, url, **options)
            response = self._session.send(request, timeout=timeout, allow_redirects=False, **self._settings(url))
            if not flight.is_aborted:
                return response
        except requests.RequestException:
            if not flight.is_aborted:
                raise
        finally:
            with self._watch_lock:
                self._in_flight = None
        self._waiter.check()
        raise requests.Timeout

    def _prepare(
        self, method: str, url: str, auth: Any, json: Any = None, data: Any = None, files: Any = None
    ) -> requests.PreparedRequest:
        """Build the request without `Session.prepare_request`, whose merging of settings is a third of its cost."""
        request = self._blank_request(method, url).copy()
        if self._session.cookies:
            request.prepare_cookies(self._session.cookies.copy())
        request.prepare_body(data, files, json)
        return auth(request)

    def _watch(self, flight: _InFlight) -> None:
        """Have a thread enforce the request's time limit. It serves later requests too, until it finds none."""
        with self._watch_lock:
            self._in_flight = flight
            if not self._has_watcher:
                threading.Thread(target=self._enforce_deadlines, daemon=True).start()
                self._has_watcher = True

    def _enforce_deadlines(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._watch_lock:
                flight = self._in_flight
                if flight is None:
                    self._has_watcher = False
                    return
                waited = time.monotonic() - flight.started
                if waited >= flight.seconds or self._waiter.out_of_grace:
                    flight.is_aborted = True
                    for open_socket in list(self._adapter.sockets.values()):
                        with suppress(OSError):
                            open_socket.shutdown(socket.SHUT_RDWR)
                elif waited > _SECONDS_BEFORE_LOGGING:
                    self._waiter.say(f"a reply from {self._name}", f"up to {flight.seconds:.0f} s", logging.INFO)
