import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableEnvironment;

/**
 * Runs one Flink SQL query from Kafka to Kafka, exactly once, in one process with a parallelism of 1.
 *
 * <p>Arguments: BROKERS OUTPUT_TOPIC SCRIPT [KEY_COLUMN...]. The last statement of SCRIPT is the query. With key columns
 * its rows are upserts. It may also be an INSERT into a table that SCRIPT declares. A system property flink.KEY overrides
 * the setting KEY.
 */
public final class FlinkPeer {
  private FlinkPeer() {}

  public static void main(String[] arguments) throws Exception {
    TableEnvironment flink = TableEnvironment.create(createConfiguration());
    List<String> statements = List.of(Files.readString(Path.of(arguments[2])).split(";\n"));
    statements.subList(0, statements.size() - 1).forEach(flink::executeSql);
    if (statements.getLast().startsWith("INSERT")) {
      flink.executeSql(statements.getLast()).await();
      return;
    }
    Table result = flink.sqlQuery(statements.getLast());
    List<String> keyColumns = List.of(arguments).subList(3, arguments.length);
    result.executeInsert(describeSink(result, arguments[0], arguments[1], keyColumns)).await();
    // The output is committed. Halting keeps the shutdown of the cluster out of the measurement.
    Runtime.getRuntime().halt(0);
  }

  private static Configuration createConfiguration() {
    Configuration configuration = Configuration.fromMap(Map.of(
        "parallelism.default", "1",
        "pipeline.object-reuse", "true",
        "restart-strategy.type", "none",
        "state.backend.type", "hashmap",
        "execution.checkpointing.interval", "10s",
        "execution.checkpointing.dir", Path.of(System.getProperty("java.io.tmpdir"), "checkpoints").toUri().toString(),
        "table.local-time-zone", "UTC",
        // The values of Nexmark's own configuration. They also enable two-phase aggregation.
        "table.exec.mini-batch.enabled", "true",
        "table.exec.mini-batch.allow-latency", "2s",
        "table.exec.mini-batch.size", "50000"));
    for (String key : List.of("rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host",
        "taskmanager.host", "taskmanager.bind-host")) {
      configuration.setString(key, "127.0.0.1");
    }
    System.getProperties().stringPropertyNames().stream().filter(name -> name.startsWith("flink."))
        .forEach(name -> configuration.setString(name.substring("flink.".length()), System.getProperty(name)));
    return configuration;
  }

  private static TableDescriptor describeSink(Table result, String brokers, String topic, List<String> keyColumns) {
    Schema.Builder schema = Schema.newBuilder();
    for (var column : result.getResolvedSchema().getColumns()) {
      var type = column.getDataType();
      schema.column(column.getName(), keyColumns.contains(column.getName()) ? type.notNull() : type);
    }
    TableDescriptor.Builder sink = TableDescriptor.forConnector(keyColumns.isEmpty() ? "kafka" : "upsert-kafka");
    if (!keyColumns.isEmpty()) {
      schema.primaryKey(keyColumns);
      sink.option("key.format", "json");
    }
    return sink.schema(schema.build())
        .option("topic", topic)
        .option("value.format", "json")
        .option("value.json.timestamp-format.standard", "ISO-8601")
        .option("sink.delivery-guarantee", "exactly-once")
        .option("sink.transactional-id-prefix", topic)
        .option("properties.bootstrap.servers", brokers)
        .option("properties.transaction.timeout.ms", "600000")
        .option("properties.batch.size", "262144")
        .option("properties.linger.ms", "100")
        .build();
  }
}
