"""The driver for aiokafka."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from command_line import dispatch


@asynccontextmanager
async def administration(address: str) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


async def create(address: str, topic: str, partitions: int) -> None:
    async with administration(address) as admin:
        await admin.create_topics([NewTopic(topic, partitions, 1)])


async def configure(address: str, topic: str, key: str, value: str) -> None:
    async with administration(address) as admin:
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {key: value})])


async def produce(address: str, topic: str, codec: str, values: list[bytes]) -> None:
    compression = None if codec == "none" else codec
    async with AIOKafkaProducer(bootstrap_servers=address, compression_type=compression) as producer:
        await asyncio.gather(*[await producer.send(topic, value) for value in values])


async def consume(address: str, topic: str, group: str, count: int) -> None:
    consumer = AIOKafkaConsumer(topic, bootstrap_servers=address, group_id=group, auto_offset_reset="earliest")
    async with consumer:
        for _ in range(count):
            print((await consumer.getone()).value.decode())
        await consumer.commit()


dispatch(create, configure, produce, consume)
