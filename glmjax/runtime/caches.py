"""Caches of bounded size, which also drop what belongs to a family that is no longer in use.

A cache's keys hold a family's facts strongly, and so do JAX's tree structures, so the facts never die by themselves.
Their `Owner` does: every family outside a trace holds it, and no key does. Dropping an entry too early costs only the
time to make it again.
"""

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from jax.tree_util import PyTreeDef

Value = TypeVar("Value")

# The newest owners live on, so that a loop which makes an equal family on each turn compiles only once.
RECENT_OWNERS = 2


class Owner:
    """While it lives, cache entries whose keys mention its subject are kept. Made by `owner_of`."""

    def __init__(self, subject: Hashable) -> None:
        self.subject = subject

    def __reduce__(self) -> tuple[Callable[..., "Owner"], tuple[Hashable]]:
        return owner_of, (self.subject,)


class Cache(Generic[Value]):
    """A table that drops its least recently used entry when full. Safe to share between threads."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        _caches.add(self)

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Return the value of a key, calling `make` if there is none."""
        with _lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
            _drop_ownerless()
        value = make()
        with _lock:
            value = self._entries.setdefault(key, value)
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
        return value

    def drop(self, subject: Hashable) -> None:
        """Drop the entries whose keys mention a subject."""
        with _lock:
            for key in [key for key in self._entries if _mentions(key, subject)]:
                del self._entries[key]


_lock = threading.RLock()
_caches: weakref.WeakSet[Cache] = weakref.WeakSet()
_owners: weakref.WeakValueDictionary[Hashable, Owner] = weakref.WeakValueDictionary()
_recent: deque[Owner] = deque(maxlen=RECENT_OWNERS)
_ownerless: deque[Hashable] = deque()


def owner_of(subject: Hashable) -> Owner:
    """Return the one owner of all subjects that equal this one."""
    with _lock:
        owner = _owners.get(subject)
        if owner is None:
            owner = Owner(subject)
            _owners[subject] = owner
            _recent.append(owner)
            # The collector may run in the middle of a change to a cache, so the entries go at the next miss.
            weakref.finalize(owner, _ownerless.append, subject)
        return owner


def _drop_ownerless() -> None:
    while _ownerless:
        subject = _ownerless.popleft()
        if subject not in _owners:
            for cache in _caches:
                cache.drop(subject)


def _mentions(key: Any, subject: Hashable) -> bool:
    """Return whether the subject is in a key of nested tuples and tree structures."""
    if isinstance(key, PyTreeDef):
        return _mentions((key.node_data(), *key.children()), subject)
    if isinstance(key, tuple):
        return any(_mentions(part, subject) for part in key)
    return type(key) is type(subject) and key == subject
