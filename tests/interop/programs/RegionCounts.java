import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.KTable;

/**
 * An exactly-once Kafka Streams application. It joins the topic "visits", whose values are users, with the table
 * "regions", and writes each region's running count to "counts". Arguments: the broker's address, a state folder.
 */
public final class RegionCounts {
    private RegionCounts() {}

    public static void main(String[] arguments) {
        StreamsBuilder builder = new StreamsBuilder();
        KTable<String, String> regions = builder.table("regions");
        builder.<String, String>stream("visits")
                .selectKey((key, user) -> user)
                .join(regions, (user, region) -> region)
                .groupBy((user, region) -> region)
                .count()
                .toStream()
                .mapValues(count -> count.toString())
                .to("counts");

        KafkaStreams streams = new KafkaStreams(builder.build(), settings(arguments[0], arguments[1]));
        streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.SHUTDOWN_CLIENT);
        streams.start();
    }

    private static Properties settings(String address, String stateFolder) {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, "region-counts");
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, address);
        settings.put(StreamsConfig.STATE_DIR_CONFIG, stateFolder);
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        // Without a cache every step of a count is written, so that a step taken twice shows.
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 0);
        // Often enough that DeleteRecords takes part in a short run.
        settings.put(StreamsConfig.REPARTITION_PURGE_INTERVAL_MS_CONFIG, 1000);
        return settings;
    }
}
