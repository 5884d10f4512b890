import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses the topic settings that a serverless Kafka service does. */
public final class ServerlessPolicy implements CreateTopicPolicy {
    private static final Set<String> FIXED_KEYS = Set.of("segment.ms", "delete.retention.ms");
    private static final int MAX_MESSAGE_BYTES = 8 << 20;

    @Override
    public void validate(RequestMetadata request) {
        request.configs().forEach((key, value) -> {
            if (FIXED_KEYS.contains(key)) {
                throw new PolicyViolationException("this service does not let you set " + key);
            }
            if (key.equals("max.message.bytes") && Integer.parseInt(value) > MAX_MESSAGE_BYTES) {
                throw new PolicyViolationException("this service allows no record over 8 MiB");
            }
        });
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
