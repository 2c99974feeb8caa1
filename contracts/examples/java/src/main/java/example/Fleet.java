package example;

import static example.Contract.JSON;
import static example.Contract.nameOf;
import static example.Contract.rank;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.MissingNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.BiConsumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Sends one tenant's requests and waits for their replies. For one thread at a time, as a KafkaConsumer is. */
public final class Fleet implements AutoCloseable {
    private final KafkaProducer<byte[], byte[]> producer;
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final String namespace;
    private final String tenant;

    public Fleet(String kafka, String namespace, String tenant) {
        this.namespace = namespace;
        this.tenant = tenant;
        producer = new KafkaProducer<>(
                Map.of("bootstrap.servers", kafka), new ByteArraySerializer(), new ByteArraySerializer());
        // No group.id: a group would share our replies out among its members.
        consumer = new KafkaConsumer<>(
                Map.of("bootstrap.servers", kafka, "allow.auto.create.topics", false, "fetch.max.wait.ms", 100),
                new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    /**
     * Runs calls at once, and returns for each, in order, its final reply, or one that waits for a person:
     * {@code pending_approval}, or {@code waiting} with an {@code auth_url}. It sits out any other {@code waiting}.
     */
    public List<JsonNode> call(List<ObjectNode> calls, Duration timeout)
            throws IOException, InterruptedException, ExecutionException, TimeoutException {
        return call(calls, timeout, (id, update) -> {});
    }

    /** {@code onUpdate} gets the id and each update of calls with {@code "progress": true}. */
    public List<JsonNode> call(List<ObjectNode> calls, Duration timeout, BiConsumer<String, JsonNode> onUpdate)
            throws IOException, InterruptedException, ExecutionException, TimeoutException {
        TopicPartition replies = locate(namespace + ".replies");
        List<ObjectNode> requests = calls.stream()
                .map(call -> call.deepCopy().put("tenant", tenant).put("reply_partition", replies.partition()))
                .toList();

        // The position comes first, or a fast reply would be missed. seekToEnd() is lazy, and would not do.
        consumer.assign(List.of(replies));
        consumer.seek(replies, consumer.endOffsets(List.of(replies)).get(replies));
        send(requests);

        var best = new HashMap<List<String>, JsonNode>();
        var latest = new HashMap<List<String>, JsonNode>();
        for (ObjectNode request : requests) best.put(nameOf(request), MissingNode.getInstance());
        long deadline = System.nanoTime() + timeout.toNanos();
        while (true) {
            List<String> unanswered = requests.stream()
                    .filter(request -> rank(best.get(nameOf(request))) == 0)
                    .map(request -> request.get("id").asText())
                    .toList();
            if (unanswered.isEmpty()) return requests.stream().map(request -> best.get(nameOf(request))).toList();
            if (System.nanoTime() - deadline > 0) {
                throw new TimeoutException("no final reply to " + String.join(", ", unanswered)
                        + ". It may still run: ask again with the same id");
            }
            for (var record : consumer.poll(Duration.ofMillis(200))) {
                JsonNode reply = readReply(record.value());
                if (reply == null || !best.containsKey(nameOf(reply))) continue;
                if (rank(reply) > rank(best.get(nameOf(reply)))) best.put(nameOf(reply), reply);
                JsonNode update = reply.path("progress");
                if (update.isObject() && Contract.follows(update, latest.get(nameOf(reply)))) {
                    latest.put(nameOf(reply), update);
                    onUpdate.accept(reply.get("id").asText(), update);
                }
            }
        }
    }

    /** Returns once Kafka has the call. Its answer is kept for {@link #status}, even if it is a read. */
    public void submit(ObjectNode call) throws IOException, InterruptedException, ExecutionException {
        send(List.of(call.deepCopy().put("tenant", tenant).put("keep", true)));
    }

    /** Where a call stands, with its reply once it has finished. {@code userId} is the call's own, or null. */
    public JsonNode status(String id, String userId, Duration timeout)
            throws IOException, InterruptedException, ExecutionException, TimeoutException {
        ObjectNode question = JSON.createObjectNode()
                .put("id", UUID.randomUUID().toString()).put("tool", "toolfleet_status").put("user_id", userId);
        question.putObject("arguments").put("id", id);
        JsonNode reply = call(List.of(question), timeout).get(0);
        if (!reply.get("ok").asBoolean() || !Contract.STATUS.validate(reply.path("content")).isEmpty()) {
            throw new IOException("no status of " + id + ": " + reply.path("error") + ": " + reply.path("detail"));
        }
        return reply.get("content");
    }

    /** Ends a call of this tenant's that waits for a completion. After a timeout, send it again with the same id. */
    public void complete(ObjectNode completion, String id, Duration timeout)
            throws IOException, InterruptedException, ExecutionException, TimeoutException {
        ObjectNode request = JSON.createObjectNode().put("id", id).put("tool", "toolfleet_complete");
        request.set("context", completion);
        JsonNode reply = call(List.of(request), timeout).get(0);
        if (!reply.get("ok").asBoolean()) {
            throw new IOException("the completion was not taken: " + reply.path("error") + ": " + reply.path("detail"));
        }
    }

    private void send(List<ObjectNode> requests) throws IOException, InterruptedException, ExecutionException {
        // All are checked before any is sent. A worker cannot answer a request whose id it cannot read.
        for (ObjectNode request : requests) {
            var problems = Contract.REQUEST.validate(request);
            if (!problems.isEmpty()) throw new IllegalArgumentException("not a valid request: " + problems);
        }
        for (ObjectNode request : requests) {
            byte[] value = JSON.writeValueAsBytes(request);
            producer.send(new ProducerRecord<>(namespace + ".calls", tenant.getBytes(UTF_8), value)).get();
        }
    }

    private TopicPartition locate(String topic) {
        int partitions = consumer.partitionsFor(topic).size();
        if (partitions == 0) throw new IllegalStateException("no topic " + topic + ": run `toolfleet topics create`");
        return new TopicPartition(topic, Contract.partitionFor(tenant, partitions));
    }

    /** Others share the partition, so a record that is no reply is passed over. */
    private static JsonNode readReply(byte[] value) {
        if (value == null) return null;
        try {
            JsonNode message = JSON.readTree(value);
            return message.isObject() && Contract.REPLY.validate(message).isEmpty() ? message : null;
        } catch (IOException notJson) {
            return null;
        }
    }

    @Override
    public void close() {
        producer.close();
        consumer.close();
    }
}
