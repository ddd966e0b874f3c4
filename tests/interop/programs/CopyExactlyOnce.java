import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * A read-process-write loop that copies each record to the same partition of another topic, exactly once. Arguments: the
 * brokers' addresses, the source, the target, and the group protocol. The consumer group and the transactional id are
 * named after the source. Only a rebalance may abort a transaction; any other error ends the program.
 */
public final class CopyExactlyOnce {
    private CopyExactlyOnce() {}

    public static void main(String[] arguments) {
        String source = arguments[1];
        Map<String, Object> writing = Map.of("bootstrap.servers", arguments[0], "transactional.id", source);
        Map<String, Object> reading = Map.of(
                "bootstrap.servers", arguments[0],
                "group.id", source,
                "group.protocol", arguments[3],
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false);
        try (var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer());
                var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of(source));
            while (true) {
                copyOnePoll(consumer, producer, arguments[2]);
            }
        }
    }

    private static void copyOnePoll(Consumer<String, String> consumer, Producer<String, String> producer, String target) {
        ConsumerRecords<String, String> records = consumer.poll(Duration.ofSeconds(1));
        if (records.isEmpty()) {
            return;
        }
        producer.beginTransaction();
        try {
            for (ConsumerRecord<String, String> record : records) {
                producer.send(new ProducerRecord<>(target, record.partition(), record.key(), record.value()));
            }
            producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
            producer.commitTransaction();
        } catch (CommitFailedException rebalance) {
            producer.abortTransaction();
            for (TopicPartition partition : records.partitions()) {
                consumer.seek(partition, records.records(partition).get(0).offset());
            }
        }
    }
}
