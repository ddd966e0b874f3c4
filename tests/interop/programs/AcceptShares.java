import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A share consumer that accepts every record. For each delivery it prints the partition, the offset, and "accepted" if
 * the broker has confirmed the acknowledgement, or else "unconfirmed". Arguments: the brokers' addresses, the topic. The
 * group is named after the topic.
 */
public final class AcceptShares {
    private AcceptShares() {}

    public static void main(String[] arguments) {
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0], "group.id", arguments[1]);
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(arguments[1]));
            while (true) {
                ConsumerRecords<String, String> records = consumer.poll(Duration.ofSeconds(1));
                List<Integer> confirmed = consumer.commitSync().entrySet().stream()
                        .filter(result -> result.getValue().isEmpty())
                        .map(result -> result.getKey().partition())
                        .toList();
                for (ConsumerRecord<String, String> record : records) {
                    String outcome = confirmed.contains(record.partition()) ? "accepted" : "unconfirmed";
                    System.out.println(record.partition() + " " + record.offset() + " " + outcome);
                }
            }
        }
    }
}
