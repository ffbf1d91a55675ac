"""Takes events from Felix or from NATS, and checks the number and every byte of each."""

import asyncio
import os
import ssl
import sys

import nats
from nats.aio.msg import Msg
from progress import BATCH, report

import felix_fila

FILLER = bytes.fromhex(os.environ["BENCH_FILLER"])
taken = 0


def take(payload: bytes) -> None:
    global taken
    if payload != taken.to_bytes(8, "little") + FILLER:
        print(f"message {taken} was lost or damaged", file=sys.stderr, flush=True)
        os._exit(1)
    taken += 1
    if taken % BATCH == 0:
        report()


async def from_felix(addr: str, ca: str) -> None:
    async with felix_fila.connect(felix=addr, ca_file=ca).subscribe("bench.0") as events:
        report()
        async for item in events:
            take(item.payload if isinstance(item, felix_fila.Event) else b"")


async def from_nats(addr: str, ca: str) -> None:
    # nats-py's iterator makes a task for each message, so its callback is the faster way.
    async def callback(message: Msg) -> None:
        take(message.data)

    tls = ssl.create_default_context(cafile=ca) if ca else None
    client = await nats.connect(f"nats://{addr}", tls=tls)
    await client.subscribe("b", cb=callback)
    await client.flush()
    report()
    await asyncio.Event().wait()


if __name__ == "__main__":
    system, addr, ca = sys.argv[1:]
    asyncio.run((from_felix if system == "felix" else from_nats)(addr, ca))
