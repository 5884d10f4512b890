import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Locale;
import java.util.Properties;
import java.util.function.BiConsumer;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.streams.processor.api.Record;

/** The Avro workloads on generic records. The schemas are given, so no time goes to a registry's client. */
final class AvroStage extends FaultingStage {
  private static final int PREFIX_BYTES = 5;

  private final BiConsumer<GenericRecord, GenericRecord> mapping;
  private final Schema outputSchema;
  private final byte[] outputPrefix;
  private final GenericDatumReader<GenericRecord> reader;
  private final GenericDatumWriter<GenericRecord> writer;
  /** For each output field, the index of the input field of the same name, or -1. */
  private final int[] sourceIndexes;
  private final ByteArrayOutputStream buffer = new ByteArrayOutputStream();
  private BinaryDecoder decoder;
  private BinaryEncoder encoder;

  AvroStage(String mappingName, Properties settings) {
    mapping = switch (mappingName) {
      case "wide" -> AvroStage::updateWideRecord;
      case "nested" -> AvroStage::updateNestedRecord;
      default -> AvroStage::enrichFlight;
    };
    Schema inputSchema = new Schema.Parser().parse(settings.getProperty("avro.input.schema"));
    outputSchema = new Schema.Parser().parse(settings.getProperty("avro.output.schema"));
    int outputId = Integer.parseInt(settings.getProperty("avro.output.id"));
    outputPrefix = ByteBuffer.allocate(PREFIX_BYTES).put((byte) 0).putInt(outputId).array();
    reader = new GenericDatumReader<>(inputSchema);
    writer = new GenericDatumWriter<>(outputSchema);
    sourceIndexes = outputSchema.getFields().stream()
        .map(field -> inputSchema.getField(field.name()))
        .mapToInt(source -> source == null ? -1 : source.pos())
        .toArray();
  }

  private static void enrichFlight(GenericRecord input, GenericRecord output) {
    if (!(input.get("air_time") instanceof Integer airTime && input.get("arr_delay") instanceof Integer delay)) {
      throw new Rejected("air_time or arr_delay is null");
    }
    output.put("route", input.get("origin") + "-" + input.get("dest"));
    output.put("speed_mph", Math.round((Integer) input.get("distance") * 60.0 / airTime));
    output.put("late", delay > 15);
    output.put("carrier", input.get("carrier").toString().toLowerCase(Locale.ROOT));
  }

  private static void updateWideRecord(GenericRecord input, GenericRecord output) {
    output.put("total", (Long) input.get("f0") + (Long) input.get("f294"));
    output.put("f151", input.get("f151").toString().toUpperCase(Locale.ROOT));
  }

  private static void updateNestedRecord(GenericRecord input, GenericRecord output) {
    GenericRecord leaf = input;
    while (leaf.hasField("child")) leaf = (GenericRecord) leaf.get("child");
    leaf.put("label", leaf.get("label").toString().toUpperCase(Locale.ROOT));
    output.put("total", (Long) input.get("id") + (Long) leaf.get("id"));
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    try {
      byte[] value = record.value();
      decoder = DecoderFactory.get().binaryDecoder(value, PREFIX_BYTES, value.length - PREFIX_BYTES, decoder);
      GenericRecord input = reader.read(null, decoder);
      GenericRecord output = new GenericData.Record(outputSchema);
      for (int index = 0; index < sourceIndexes.length; index++) {
        if (sourceIndexes[index] >= 0) output.put(index, input.get(sourceIndexes[index]));
      }
      mapping.accept(input, output);
      buffer.reset();
      buffer.write(outputPrefix);
      encoder = EncoderFactory.get().binaryEncoder(buffer, encoder);
      writer.write(output, encoder);
      encoder.flush();
      context().forward(record.withValue(buffer.toByteArray()), "output");
    } catch (IOException | Rejected failure) {
      forwardFault(record, null, failure);
    }
  }
}
