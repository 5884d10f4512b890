import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Instant;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.api.RecordMetadata;

/** A processor with the sinks "output" and "faults". */
abstract class FaultingStage extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
  static final ObjectMapper JSON = new ObjectMapper();

  /** Carries no stack trace, so that a fault costs this peer as little as it can. */
  static final class Rejected extends RuntimeException {
    Rejected(String message) {
      super(message, null, false, false);
    }
  }

  /** If {@code value} is null, the fault holds the record's bytes. */
  void forwardFault(Record<byte[], byte[]> record, ObjectNode value, Exception failure) {
    ObjectNode fault = value == null ? JSON.createObjectNode() : value;
    RecordMetadata source = context().recordMetadata().orElseThrow();
    ObjectNode error = fault.putObject("_error").put("what", failure.getMessage()).put("stage", "main");
    error.put("failed_at", Instant.now().toString());
    error.putObject("source").put("topic", source.topic()).put("partition", source.partition())
        .put("offset", source.offset()).put("timestamp", record.timestamp());
    if (value == null) error.put("raw", record.value());
    forwardJson(record, fault, "faults");
  }

  void forwardJson(Record<byte[], byte[]> record, ObjectNode value, String sink) {
    try {
      context().forward(record.withValue(JSON.writeValueAsBytes(value)), sink);
    } catch (IOException impossible) {
      throw new UncheckedIOException(impossible);
    }
  }
}
