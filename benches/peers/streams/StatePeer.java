import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The stateful benchmark's workloads as hand-written Kafka Streams code, exactly once, with state in RocksDB.
 *
 * <p>Arguments: BROKERS NAME WORKLOAD [KEY=VALUE ...]. The topics are NAME.input, NAME.other and
 * NAME.output. Values stay bytes wherever they need not be parsed, which is as cheap as this peer can be.
 */
public final class StatePeer {
  /** Stream time is one for all of a task's producers, so a short grace would drop records under a backlog. */
  private static final Duration GRACE = Duration.ofSeconds(60);

  private static JsonNode parseJson(byte[] value) {
    try {
      return FaultingStage.JSON.readTree(value);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static byte[] encodeText(Object text) {
    return text.toString().getBytes(StandardCharsets.UTF_8);
  }

  private static byte[] writeJson(JsonNode value) {
    try {
      return FaultingStage.JSON.writeValueAsBytes(value);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static byte[] addPrice(byte[] totals, byte[] price) {
    ByteBuffer before = ByteBuffer.wrap(totals);
    long cents = ByteBuffer.wrap(price).getLong();
    return ByteBuffer.allocate(24).putLong(before.getLong() + 1).putLong(before.getLong() + cents)
        .putLong(Math.max(before.getLong(), cents)).array();
  }

  private static KStream<byte[], byte[]> aggregateBids(KStream<byte[], byte[]> bids) {
    return bids.map((key, value) -> {
      JsonNode bid = parseJson(value);
      return KeyValue.pair(encodeText(bid.get("auction")), ByteBuffer.allocate(8).putLong(bid.get("price").asLong()).array());
    })
        .groupByKey().windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), GRACE))
        .emitStrategy(EmitStrategy.onWindowClose())
        .aggregate(() -> new byte[24], (key, price, totals) -> addPrice(totals, price))
        .toStream().map((window, totals) -> {
          ByteBuffer read = ByteBuffer.wrap(totals);
          ObjectNode row = FaultingStage.JSON.createObjectNode()
              .put("auction", Long.parseLong(new String(window.key(), StandardCharsets.UTF_8)))
              .put("window_start", window.window().startTime().toString())
              .put("window_end", window.window().endTime().toString())
              .put("bids", read.getLong()).put("total", read.getLong()).put("top", read.getLong());
          return KeyValue.pair(window.key(), writeJson(row));
        });
  }

  /** Remembers every key. It expires none, which spares it work that a real one must do. */
  private static final class Dedupe extends ContextualFixedKeyProcessor<byte[], byte[], byte[]> {
    @Override
    public void process(FixedKeyRecord<byte[], byte[]> record) {
      KeyValueStore<byte[], Long> seen = context().getStateStore("seen");
      if (seen.putIfAbsent(record.key(), record.timestamp()) == null) context().forward(record);
    }
  }

  /** Splices one JSON object into another, with no parsing. */
  private static byte[] nestObject(byte[] outer, String field, byte[] inner) {
    byte[] name = encodeText(",\"" + field + "\":");
    return ByteBuffer.allocate(outer.length + name.length + inner.length)
        .put(outer, 0, outer.length - 1).put(name).put(inner).put((byte) '}').array();
  }

  public static void main(String[] args) throws IOException {
    String name = args[1];
    StreamsBuilder builder = new StreamsBuilder();
    KStream<byte[], byte[]> input = builder.stream(name + ".input");
    KStream<byte[], byte[]> output = switch (args[2]) {
      case "window" -> aggregateBids(input);
      case "dedupe" -> {
        builder.addStateStore(
            Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("seen"), Serdes.ByteArray(), Serdes.Long()));
        yield input.processValues(Dedupe::new, "seen");
      }
      case "lookup" -> input.join(builder.<byte[], byte[]>globalTable(name + ".other"),
          (key, bid) -> encodeText(parseJson(bid).get("bidder")), (bid, person) -> nestObject(bid, "person", person));
      case "join" -> input.join(builder.<byte[], byte[]>stream(name + ".other"),
          (order, payment) -> nestObject(order, "payment", payment),
          JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(10), GRACE));
      default -> throw new IllegalArgumentException("no such workload: " + args[2]);
    };
    output.to(name + ".output");

    Properties settings = StreamsSettings.create(args[0], name, args, 3);
    settings.put("default.key.serde", Serdes.ByteArraySerde.class);
    settings.put("default.value.serde", Serdes.ByteArraySerde.class);
    settings.put("statestore.cache.max.bytes", String.valueOf(64 << 20));
    new KafkaStreams(builder.build(), settings).start();
  }
}
