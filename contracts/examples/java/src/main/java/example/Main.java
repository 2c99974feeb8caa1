package example;

import static example.Contract.JSON;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.List;
import java.util.UUID;

/** Four calls against examples/shop.py. Give a session's name to resume it. */
public record Main(Fleet fleet, String session) {
    public static void main(String[] args) throws Exception {
        String kafka = System.getenv().getOrDefault("TOOLFLEET_KAFKA", "127.0.0.1:9092");
        String namespace = System.getenv().getOrDefault("TOOLFLEET_NAMESPACE", "toolfleet");

        ObjectNode read = JSON.createObjectNode().put("tool", "get_order").put("priority", "high");
        read.putObject("arguments").put("order_id", "A-1001");
        ObjectNode refund = JSON.createObjectNode().put("tool", "refund").put("allow_writes", true);
        refund.putObject("arguments").put("order_id", "A-1001").put("cents", 500).put("reason", "late");
        ObjectNode bad = refund.deepCopy().put("arguments", "{\"order_id\": \"A-1001\", \"reason\": \"late\"}");

        try (var fleet = new Fleet(kafka, namespace, "acme")) {
            var agent = new Main(fleet, args.length > 0 ? args[0] : UUID.randomUUID().toString());
            agent.run("a read", "1", read);
            agent.run("a write", "2", refund);
            agent.run("that write again", "2", refund);
            agent.run("a bad call", "3", bad);
        }
    }

    private void run(String label, String turn, ObjectNode call) throws Exception {
        call.put("id", Contract.deriveId(session, turn, 0, null)).put("session_id", session);
        JsonNode reply = fleet.call(List.of(call), Duration.ofSeconds(60)).get(0);
        System.out.println("# " + label + (reply.path("replayed").asBoolean() ? " (replayed)" : ""));
        System.out.println(Contract.textForModel(reply));
    }
}
