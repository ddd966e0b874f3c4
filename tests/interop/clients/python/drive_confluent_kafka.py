"""The driver for confluent-kafka, and through it a current librdkafka."""

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from command_line import dispatch, given_settings


def common(address: str) -> dict[str, object]:
    def give_up_if_refused(error: KafkaError) -> None:
        """librdkafka would try again for five minutes."""
        if error.code() == KafkaError._AUTHENTICATION or "SSL alert" in error.str():
            raise KafkaException(error)

    return {"bootstrap.servers": address, "error_cb": give_up_if_refused, **given_settings()}


def create(address: str, topic: str, partitions: int) -> None:
    admin = AdminClient(common(address))
    admin.create_topics([NewTopic(topic, partitions)])[topic].result()


def configure(address: str, topic: str, key: str, value: str) -> None:
    admin = AdminClient(common(address))
    change = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[change])
    admin.incremental_alter_configs([resource])[resource].result()


def produce(address: str, topic: str, codec: str, values: list[bytes]) -> None:
    def check(error: object, _message: object) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer(common(address) | {"compression.type": codec})
    for value in values:
        producer.produce(topic, value, on_delivery=check)
    while len(producer):  # flush would not let the error callback end it
        producer.poll(0.1)


def consume(address: str, topic: str, group: str, count: int, protocol: str | None = None) -> None:
    settings = common(address) | {"group.id": group, "auto.offset.reset": "earliest"}
    consumer = Consumer(settings | ({"group.protocol": protocol} if protocol else {}))
    consumer.subscribe([topic])
    for message in consumer.consume(count):
        if message.error():
            raise KafkaException(message.error())
        print(message.value().decode())
    consumer.commit(asynchronous=False)
    consumer.close()


dispatch(create, configure, produce, consume)
