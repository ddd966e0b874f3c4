"""The command line that the Python drivers share. ../README.md describes it."""

import asyncio
import os
import sys
from collections.abc import Callable

Action = Callable[..., object]


def given_settings() -> dict[str, str]:
    return dict(line.split("=", 1) for line in os.environ.get("CLIENT_SETTINGS", "").splitlines())


def dispatch(create: Action, configure: Action, produce: Action, consume: Action) -> None:
    """Calls the action that the arguments name, which may be a coroutine function."""
    match sys.argv[1:]:
        case [address, "create", topic, partitions]:
            result = create(address, topic, int(partitions))
        case [address, "configure", topic, key, value]:
            result = configure(address, topic, key, value)
        case [address, "produce", topic, codec]:
            result = produce(address, topic, codec, sys.stdin.buffer.read().splitlines())
        case [address, "consume", topic, group, count, *protocol]:
            result = consume(address, topic, group, int(count), *protocol)
        case arguments:
            sys.exit(f"unknown command: {arguments}")
    if asyncio.iscoroutine(result):
        asyncio.run(result)
