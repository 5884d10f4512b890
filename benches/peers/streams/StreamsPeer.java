import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.time.OffsetDateTime;
import java.util.Locale;
import java.util.Properties;
import java.util.function.UnaryOperator;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Record;

/**
 * The workloads as hand-written Kafka Streams code, exactly once, with faults in the same transaction.
 *
 * <p>Arguments: BROKERS GROUP INPUT OUTPUT FAULTS MAPPING [KEY=VALUE ...]
 */
public final class StreamsPeer {
  private static double number(JsonNode record, String field) {
    JsonNode value = record.path(field);
    if (!value.isNumber()) throw new FaultingStage.Rejected(field + " is not a number");
    return value.doubleValue();
  }

  private static ObjectNode flights(ObjectNode flight) {
    long speed = Math.round(number(flight, "distance") * 60 / number(flight, "air_time"));
    boolean late = number(flight, "arr_delay") > 15;
    flight.put("route", flight.get("origin").textValue() + "-" + flight.get("dest").textValue());
    flight.put("speed_mph", speed).put("late", late);
    flight.put("carrier", flight.get("carrier").textValue().toLowerCase(Locale.ROOT));
    flight.remove("time_hour");
    return flight;
  }

  private static ObjectNode orders(ObjectNode order) {
    ObjectNode summary = FaultingStage.JSON.createObjectNode();
    ObjectNode customer = (ObjectNode) order.get("customer");
    summary.set("id", order.get("id"));
    summary.put("domain", customer.remove("email").textValue().split("@")[1]);
    summary.set("customer", customer);
    ArrayNode skus = summary.putArray("skus");
    long cents = 0;
    for (JsonNode item : order.get("items")) {
      long quantity = item.get("quantity").longValue();
      if (quantity > 0) skus.add(item.get("sku").textValue().toUpperCase(Locale.ROOT));
      cents += quantity * item.get("cents").longValue();
    }
    summary.put("cents", cents);
    summary.put("placed", OffsetDateTime.parse(order.get("placed_at").textValue()).toEpochSecond());
    summary.put("priority", switch (customer.get("tier").textValue()) {
      case "gold" -> 1;
      case "silver" -> 2;
      default -> 3;
    });
    return summary.put("note", order.path("note").asText(""));
  }

  private static final class JsonStage extends FaultingStage {
    private final UnaryOperator<ObjectNode> mapping;

    JsonStage(UnaryOperator<ObjectNode> mapping) {
      this.mapping = mapping;
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
      ObjectNode value = null;
      try {
        value = (ObjectNode) JSON.readTree(record.value());
        forwardJson(record, mapping.apply(value), "output");
      } catch (IOException | Rejected failure) {
        forwardFault(record, value, failure);
      }
    }
  }

  public static void main(String[] args) throws IOException {
    UnaryOperator<ObjectNode> mapping = args[5].equals("orders") ? StreamsPeer::orders : StreamsPeer::flights;
    Properties settings = StreamsSettings.create(args[0], args[1], args, 6);
    boolean isAvro = settings.containsKey("avro.input.schema");
    Topology topology = new Topology()
        .addSource("input", new ByteArrayDeserializer(), new ByteArrayDeserializer(), args[2])
        .addProcessor("stage", () -> isAvro ? new AvroStage(args[5], settings) : new JsonStage(mapping), "input")
        .addSink("output", args[3], new ByteArraySerializer(), new ByteArraySerializer(), "stage")
        .addSink("faults", args[4], new ByteArraySerializer(), new ByteArraySerializer(), "stage");
    KafkaStreams streams = new KafkaStreams(topology, settings);
    // By default a closing instance stays in its group until the session timeout, which would bias the recovery benchmark.
    CloseOptions leave = CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(leave)));
    streams.start();
  }
}
