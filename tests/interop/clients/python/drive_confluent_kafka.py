"""The driver for confluent-kafka, and through it a current librdkafka."""

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from command_line import dispatch


def create(address: str, topic: str, partitions: int) -> None:
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic(topic, partitions)])[topic].result()


def configure(address: str, topic: str, key: str, value: str) -> None:
    admin = AdminClient({"bootstrap.servers": address})
    change = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[change])
    admin.incremental_alter_configs([resource])[resource].result()


def produce(address: str, topic: str, codec: str, values: list[bytes]) -> None:
    def check(error: object, _message: object) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": address, "compression.type": codec})
    for value in values:
        producer.produce(topic, value, on_delivery=check)
    producer.flush()


def consume(address: str, topic: str, group: str, count: int, protocol: str | None = None) -> None:
    settings = {"bootstrap.servers": address, "group.id": group, "auto.offset.reset": "earliest"}
    consumer = Consumer(settings | ({"group.protocol": protocol} if protocol else {}))
    consumer.subscribe([topic])
    for message in consumer.consume(count):
        if message.error():
            raise KafkaException(message.error())
        print(message.value().decode())
    consumer.commit(asynchronous=False)
    consumer.close()


dispatch(create, configure, produce, consume)
