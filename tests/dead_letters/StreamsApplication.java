import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.LogAndContinueProcessingExceptionHandler;
import org.apache.kafka.streams.kstream.Consumed;

/** Runs a Kafka Streams application. Arguments: BROKERS NAME INPUT_TOPIC DEAD_LETTER_TOPIC. */
public final class StreamsApplication {
    private StreamsApplication() {}

    public static void main(String[] arguments) throws InterruptedException {
        var builder = new StreamsBuilder();
        builder.stream(arguments[2], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray())).foreach(Orders::process);
        var config = new StreamsConfig(Map.of(
                "bootstrap.servers", arguments[0],
                "application.id", arguments[1],
                "state.dir", "state",
                "isolation.level", "read_committed",
                "processing.exception.handler", LogAndContinueProcessingExceptionHandler.class,
                "errors.dead.letter.queue.topic.name", arguments[3]));
        try (var streams = new KafkaStreams(builder.build(), config)) {
            streams.start();
            Thread.currentThread().join();
        }
    }
}
