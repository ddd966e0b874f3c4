import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The driver for Kafka's Java client. ../README.md has the command line. */
public final class Driver {
    private final Map<String, Object> settings = new HashMap<>();
    private final String topic;

    private Driver(String address, String topic) {
        settings.put("bootstrap.servers", address);
        System.getenv().getOrDefault("CLIENT_SETTINGS", "").lines()
                .map(line -> line.split("=", 2))
                .forEach(setting -> settings.put(setting[0], setting[1]));
        this.topic = topic;
    }

    public static void main(String[] args) throws ExecutionException, InterruptedException {
        var driver = new Driver(args[0], args[2]);
        switch (args[1]) {
            case "create" -> driver.create(Integer.parseInt(args[3]));
            case "configure" -> driver.configure(args[3], args[4]);
            case "produce" -> driver.produce(args[3]);
            case "consume" -> {
                if (args.length > 5) {
                    driver.settings.put("group.protocol", args[5]);
                }
                driver.consume(args[3], Integer.parseInt(args[4]));
            }
            default -> throw new IllegalArgumentException("unknown command: " + args[1]);
        }
    }

    private void create(int partitions) throws ExecutionException, InterruptedException {
        try (var admin = Admin.create(settings)) {
            admin.createTopics(List.of(new NewTopic(topic, Optional.of(partitions), Optional.empty()))).all().get();
        }
    }

    private void configure(String key, String value) throws ExecutionException, InterruptedException {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var change = new AlterConfigOp(new ConfigEntry(key, value), AlterConfigOp.OpType.SET);
        try (var admin = Admin.create(settings)) {
            admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
        }
    }

    private void produce(String codec) throws ExecutionException, InterruptedException {
        settings.put("compression.type", codec);
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines();
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (var sent : lines.map(line -> producer.send(new ProducerRecord<>(topic, line))).toList()) {
                sent.get();
            }
        }
    }

    private void consume(String group, int count) {
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (int seen = 0; seen < count; ) {
                var records = consumer.poll(Duration.ofSeconds(1));
                records.forEach(record -> System.out.println(record.value()));
                seen += records.count();
            }
            consumer.commitSync();
        }
    }
}
