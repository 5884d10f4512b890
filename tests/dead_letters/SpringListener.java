import java.util.Map;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.util.backoff.FixedBackOff;

/** Runs a Spring Kafka listener. Arguments: BROKERS NAME INPUT_TOPIC DEAD_LETTER_TOPIC. */
public final class SpringListener {
    private SpringListener() {}

    public static void main(String[] arguments) throws InterruptedException {
        var producers = new DefaultKafkaProducerFactory<>(
                Map.of("bootstrap.servers", arguments[0]), new ByteArraySerializer(), new ByteArraySerializer());
        var recoverer = new DeadLetterPublishingRecoverer(
                new KafkaTemplate<>(producers), (record, _) -> new TopicPartition(arguments[3], record.partition()));

        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                "group.id", arguments[1],
                "auto.offset.reset", "earliest",
                "isolation.level", "read_committed",
                "fetch.max.wait.ms", 20);
        var consumers = new DefaultKafkaConsumerFactory<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        var properties = new ContainerProperties(arguments[2]);
        MessageListener<byte[], byte[]> listener = record -> Orders.process(record.key(), record.value());
        properties.setMessageListener(listener);

        var container = new KafkaMessageListenerContainer<>(consumers, properties);
        container.setCommonErrorHandler(new DefaultErrorHandler(recoverer, new FixedBackOff(0, 0)));
        container.start();
        Thread.currentThread().join();
    }
}
