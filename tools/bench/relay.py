"""Stands between a mount and its server: adds a round-trip time, and counts requests.

Usage: relay.py MILLISECONDS PORT...

It serves each port on the second loopback address, so that FTP's data connections pass through it
too. For each line on its input it prints how many requests the first port has had.
"""

import asyncio
import re
import sys
from collections.abc import Callable
from typing import Optional, cast

NEAR, FAR = "127.0.0.2", "127.0.0.1"
HTTP_REQUEST = re.compile(rb"(GET|PUT|HEAD|POST|DELETE) /")
FTP_COMMAND = re.compile(rb"^[A-Z]{3,4}(?: [^\r\n]*)?\r$", re.MULTILINE)
MOST_HELD = 64 << 20


class Side(asyncio.Protocol):
    """One connection. What it receives leaves through the other side, half a round trip later."""

    requests = 0

    def __init__(self, delay: float, counts: bool = False) -> None:
        self.loop, self.delay, self.counts = asyncio.get_running_loop(), delay, counts
        self.queue: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        self.writable, self.held, self.earliest = asyncio.Event(), 0, 0.0
        self.writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.counts:
            commands = FTP_COMMAND.findall(data) if len(data) < 2000 else []
            Side.requests += 1 if HTTP_REQUEST.match(data) else len(commands)
        self.held += len(data)
        if self.held > MOST_HELD:
            self.transport.pause_reading()
        self.queue.put_nowait((max(self.loop.time(), self.earliest) + self.delay, data))

    def eof_received(self) -> bool:
        self.data_received(b"")
        return True

    def connection_lost(self, _: Optional[Exception]) -> None:
        self.writable.set()
        self.data_received(b"")

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    async def forward_to(self, other: "Side") -> None:
        while True:
            due, data = await self.queue.get()
            if due > self.loop.time():
                await asyncio.sleep(due - self.loop.time())
            await other.writable.wait()
            if not data or other.transport.is_closing():
                break
            other.transport.write(data)
            self.held -= len(data)
            self.transport.resume_reading()
        try:
            other.transport.write_eof()
        except OSError:
            other.transport.abort()


async def join(near: Side, port: int) -> None:
    # The client's handshake would have taken a round trip.
    near.earliest = near.loop.time() + 2 * near.delay
    try:
        _, far = await near.loop.create_connection(lambda: Side(near.delay), FAR, port)
        far.earliest = near.earliest
        await asyncio.gather(near.forward_to(far), far.forward_to(near))
        far.transport.close()
    except OSError:
        pass
    near.transport.close()


async def main(delay: float, ports: list[int]) -> None:
    loop = asyncio.get_running_loop()
    running: set[asyncio.Task[None]] = set()

    def acceptor(port: int) -> Callable[[], Side]:
        def accept() -> Side:
            near = Side(delay, counts=port == ports[0])
            task = loop.create_task(join(near, port))
            running.add(task)
            task.add_done_callback(running.discard)
            return near

        return accept

    for port in ports:
        await loop.create_server(acceptor(port), NEAR, port, reuse_address=True, backlog=512)
    while await loop.run_in_executor(None, sys.stdin.readline):
        print(Side.requests, flush=True)


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1]) / 2000, [int(word) for word in sys.argv[2:]]))
