import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.cli.ConnectStandalone;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** Runs a standalone Kafka Connect worker with one sink. Arguments: BROKERS NAME INPUT_TOPIC DEAD_LETTER_TOPIC. */
public final class ConnectSink extends SinkConnector {
    public static void main(String[] arguments) throws IOException {
        Path worker = Files.writeString(Path.of("worker.properties"), """
                bootstrap.servers=%s
                key.converter=org.apache.kafka.connect.storage.StringConverter
                value.converter=org.apache.kafka.connect.json.JsonConverter
                value.converter.schemas.enable=false
                consumer.isolation.level=read_committed
                offset.storage.file.filename=offsets
                listeners=http://127.0.0.1:0
                plugin.discovery=service_load
                """.formatted(arguments[0]));
        Path connector = Files.writeString(Path.of("connector.properties"), """
                connector.class=ConnectSink
                name=%s
                topics=%s
                errors.tolerance=all
                errors.deadletterqueue.topic.name=%s
                errors.deadletterqueue.context.headers.enable=true
                """.formatted(arguments[1], arguments[2], arguments[3]));
        ConnectStandalone.main(new String[] {worker.toString(), connector.toString()});
    }

    @Override
    public String version() {
        return "1";
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public Class<? extends Task> taskClass() {
        return OrderTask.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int maxTasks) {
        return List.of(Map.of());
    }

    @Override
    public void start(Map<String, String> properties) {}

    @Override
    public void stop() {}

    public static final class OrderTask extends SinkTask {
        @Override
        public String version() {
            return "1";
        }

        @Override
        public void put(Collection<SinkRecord> records) {
            for (SinkRecord record : records) {
                try {
                    Orders.process((String) record.key(), (String) ((Map<?, ?>) record.value()).get("quantity"));
                } catch (IllegalArgumentException error) {
                    context.errantRecordReporter().report(record, error);
                }
            }
        }

        @Override
        public void start(Map<String, String> properties) {}

        @Override
        public void stop() {}
    }
}
