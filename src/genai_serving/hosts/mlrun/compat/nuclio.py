"""The private names of Nuclio's asynchronous Python wrapper, which comes with the platform, unpinned."""

import asyncio
import sys
from typing import Any

import nuclio_sdk

_NEEDED = ("_resolve_event", "_resolve_unpacker", "_event_deserializer_kind")


def async_wrapper(context: Any) -> Any:
    """The wrapper that has started this function, if it is the one that serves many connections."""
    callback = getattr(getattr(context, "platform", None), "_control_callback", None)
    wrapper = getattr(callback, "__self__", None)
    return wrapper if hasattr(wrapper, "_process_connection") else None


def unpack_events_apart(wrapper: Any) -> bool:
    """It feeds all connections to one unpacker, which two large bodies corrupt for good. False if changed."""
    disconnected = getattr(sys.modules[type(wrapper).__module__], "EventSocketDisconnected", None)
    if not (disconnected and all(hasattr(wrapper, name) for name in _NEEDED)):
        return False

    async def read_event(connection: Any, size: int) -> Any:
        unpacker = wrapper._resolve_unpacker()
        while size:
            if not (piece := await asyncio.get_running_loop().sock_recv(connection, size)):
                raise disconnected("the connection closed inside an event")
            unpacker.feed(piece)
            size -= len(piece)
        return nuclio_sdk.Event.deserialize(next(unpacker), kind=wrapper._event_deserializer_kind)

    wrapper._resolve_event = read_event
    return True
