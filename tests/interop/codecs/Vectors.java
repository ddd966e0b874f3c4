import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InputStream;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Random;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.ObjectSerializationCache;
import org.apache.kafka.common.record.internal.MemoryRecords;

/**
 * Prints messages as Kafka's generated classes write them: {@code <Name> <version> <default|random> <hex>}.
 *
 * <p>The schema in Kafka's jar says which fields a version has and which may be null. The fields are set by
 * reflection, and the generated class alone turns them into bytes. Versions marked unstable are left out.
 */
public final class Vectors {
    private static final List<String> CLASS_PATTERNS = List.of(
            "org.apache.kafka.common.message.%sData",
            "org.apache.kafka.common.message.%s",
            "org.apache.kafka.coordinator.group.generated.%s",
            "org.apache.kafka.coordinator.transaction.generated.%s",
            "org.apache.kafka.coordinator.share.generated.%s");
    /** Characters of one, two, three and four bytes in UTF-8. */
    private static final int[] ALPHABET = "abcxyzABC019._- \u00e9\u20ac\ud83c\udfb5".codePoints().toArray();
    /** The shortest length whose compact form takes two bytes. */
    private static final int TWO_BYTE_LENGTH = 127;

    private final Class<?> messageClass;
    private final JsonNode schema;
    private final short version;
    private final Random random;

    private Vectors(Class<?> messageClass, JsonNode schema, short version, Random random) {
        this.messageClass = messageClass;
        this.schema = schema;
        this.version = version;
        this.random = random;
    }

    public static void main(String[] args) throws IOException, ReflectiveOperationException {
        if (args.length < 3) {
            System.err.println("usage: Vectors.java SEED COUNT MESSAGE...");
            System.exit(2);
        }
        for (String name : Arrays.copyOfRange(args, 2, args.length)) {
            printMessage(name, Long.parseLong(args[0]), Integer.parseInt(args[1]));
        }
    }

    private static void printMessage(String name, long seed, int count)
            throws IOException, ReflectiveOperationException {
        Class<?> type = classOf(name);
        JsonNode schema = schemaOf(name);
        ApiMessage blank = (ApiMessage) create(type);
        int highest = blank.highestSupportedVersion() - (schema.path("latestVersionUnstable").asBoolean() ? 1 : 0);
        for (short version = blank.lowestSupportedVersion(); version <= highest; version++) {
            // Seeded apart, so that adding a message or a version leaves the other lines as they are.
            Vectors filler = new Vectors(type, schema, version, new Random((seed + name + version).hashCode()));
            printLine(name, version, "default", blank);
            for (int sample = 0; sample < count; sample++) {
                printLine(name, version, "random", (ApiMessage) filler.struct(type, schema.get("fields")));
            }
        }
    }

    private static void printLine(String name, short version, String kind, ApiMessage message) {
        ObjectSerializationCache cache = new ObjectSerializationCache();
        byte[] bytes = new byte[message.size(cache, version)];
        message.write(new ByteBufferAccessor(ByteBuffer.wrap(bytes)), cache, version);
        System.out.println(name + " " + version + " " + kind + " " + HexFormat.of().formatHex(bytes));
    }

    private static Class<?> classOf(String name) throws ClassNotFoundException {
        for (String pattern : CLASS_PATTERNS) {
            String className = pattern.formatted(name);
            if (ClassLoader.getSystemResource(className.replace('.', '/') + ".class") != null) {
                return Class.forName(className);
            }
        }
        throw new ClassNotFoundException("Kafka has no message named " + name);
    }

    private static JsonNode schemaOf(String name) throws IOException {
        try (InputStream source = ClassLoader.getSystemResourceAsStream("common/message/" + name + ".json")) {
            return new ObjectMapper().enable(JsonParser.Feature.ALLOW_COMMENTS).readTree(source);
        }
    }

    private static Object create(Class<?> type) throws ReflectiveOperationException {
        return type.getConstructor().newInstance();
    }

    private Object struct(Class<?> type, JsonNode fields) throws ReflectiveOperationException {
        Object struct = create(type);
        for (JsonNode spec : fields) {
            boolean present = covers(spec.has("versions") ? spec.get("versions") : spec.path("taggedVersions"));
            if (!present || (covers(spec.path("taggedVersions")) && oneIn(3))) {
                continue;
            }
            String name = spec.get("name").asText();
            Field field = type.getDeclaredField(Character.toLowerCase(name.charAt(0)) + name.substring(1));
            field.setAccessible(true);
            field.set(struct, covers(spec.path("nullableVersions")) && oneIn(4) ? null : value(spec, field.getType()));
        }
        return struct;
    }

    private Object value(JsonNode spec, Class<?> declared) throws ReflectiveOperationException {
        String type = spec.get("type").asText();
        if (!type.startsWith("[]")) {
            Object value = element(spec, type);
            return declared == ByteBuffer.class ? ByteBuffer.wrap((byte[]) value) : value;
        }
        // An array with a map key has a collection class of its own.
        Object items = declared == List.class ? new ArrayList<>() : create(declared);
        for (int left = random.nextInt(4); left > 0; left--) {
            Collection.class.getMethod("add", Object.class).invoke(items, element(spec, type.substring(2)));
        }
        return items;
    }

    private Object element(JsonNode spec, String type) throws ReflectiveOperationException {
        return switch (type) {
            case "bool" -> random.nextBoolean();
            case "int8" -> (byte) number();
            case "int16" -> (short) number();
            case "uint16" -> (int) (number() & 0xffff);
            case "int32" -> (int) number();
            case "uint32" -> number() & 0xffff_ffffL;
            case "int64" -> number();
            case "float64" -> random.nextGaussian();
            case "uuid" -> new Uuid(random.nextLong(), random.nextLong());
            case "string" -> string();
            case "bytes" -> bytes();
            case "records" -> MemoryRecords.readableRecords(ByteBuffer.wrap(bytes()));
            default -> struct(Class.forName(messageClass.getName() + "$" + type), fieldsOf(spec, type));
        };
    }

    private JsonNode fieldsOf(JsonNode spec, String type) {
        for (JsonNode shared : schema.path("commonStructs")) {
            if (shared.get("name").asText().equals(type)) {
                return shared.get("fields");
            }
        }
        return spec.get("fields");
    }

    /** Often -1, 0 or 1, since those are the usual defaults. */
    private long number() {
        return oneIn(4) ? random.nextInt(3) - 1 : random.nextLong();
    }

    private String string() {
        int[] characters = random.ints(length(), 0, ALPHABET.length).map(index -> ALPHABET[index]).toArray();
        return new String(characters, 0, characters.length);
    }

    private byte[] bytes() {
        byte[] bytes = new byte[length()];
        random.nextBytes(bytes);
        return bytes;
    }

    private int length() {
        return oneIn(40) ? TWO_BYTE_LENGTH : random.nextInt(6);
    }

    private boolean oneIn(int chances) {
        return random.nextInt(chances) == 0;
    }

    /** Whether a range such as "3", "3-7", "3+" or "none" holds the version. An absent range holds none. */
    private boolean covers(JsonNode range) {
        String text = range.asText("none");
        if (text.equals("none")) {
            return false;
        }
        String[] bounds = text.replace("+", "-" + Short.MAX_VALUE).split("-");
        return Short.parseShort(bounds[0]) <= version && version <= Short.parseShort(bounds[bounds.length - 1]);
    }
}
