import java.io.IOException;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.Properties;

/** The settings of every Kafka Streams peer: exactly once, with larger batches than the defaults. */
final class StreamsSettings {
  private StreamsSettings() {}

  /** Each of the arguments from {@code firstOverrideIndex} on is KEY=VALUE. */
  static Properties create(String brokers, String applicationId, String[] arguments, int firstOverrideIndex)
      throws IOException {
    Properties settings = new Properties();
    settings.put("bootstrap.servers", brokers);
    settings.put("application.id", applicationId);
    settings.put("state.dir", Files.createTempDirectory("streams").toString());
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("producer.batch.size", "262144");
    settings.put("producer.send.buffer.bytes", "-1");
    settings.put("consumer.receive.buffer.bytes", "-1");
    settings.put("consumer.max.poll.records", "5000");
    settings.put("buffered.records.per.partition", "20000");
    Arrays.stream(arguments).skip(firstOverrideIndex)
        .forEach(pair -> settings.put(pair.split("=")[0], pair.split("=")[1]));
    return settings;
  }
}
