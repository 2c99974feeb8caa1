import static example.Contract.JSON;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import example.Contract;
import example.Fleet;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Scanner;

/** Runs each line of input as a turn of the Java example, and prints a line of what came of it. */
class Driver {
    public static void main(String[] args) throws Exception {
        var env = System.getenv();
        // As JSON in ASCII, since Java reads variables in the locale's encoding.
        String tenant = JSON.readTree(env.get("TENANT")).asText();
        try (var fleet = new Fleet(env.get("TOOLFLEET_KAFKA"), env.get("TOOLFLEET_NAMESPACE"), tenant)) {
            for (var lines = new Scanner(System.in); lines.hasNextLine(); ) {
                JsonNode turn = JSON.readTree(lines.nextLine());
                Object result;
                try {
                    var timeout = Duration.ofMillis(turn.get("timeout_ms").asLong());
                    if (turn.get("complete") instanceof ObjectNode completion) {
                        fleet.complete(completion, turn.get("id").asText(), timeout);
                    }
                    result = turn.has("submit") ? fetch(fleet, turn.get("submit"), timeout) : call(fleet, turn, timeout);
                } catch (Exception error) {
                    result = Map.of("error", error.getMessage());
                }
                System.out.write(JSON.writeValueAsBytes(result));
                System.out.println();
            }
        }
    }

    static Object call(Fleet fleet, JsonNode turn, Duration timeout) throws Exception {
        var calls = turn.get("calls").valueStream().map(ObjectNode.class::cast).toList();
        var updates = new ArrayList<Object>();
        var replies = fleet.call(calls, timeout, (id, update) -> updates.add(List.of(id, update)));
        var texts = replies.stream().map(Contract::textForModel).toList();
        return Map.of("replies", replies, "updates", updates, "texts", texts);
    }

    static JsonNode fetch(Fleet fleet, JsonNode call, Duration timeout) throws Exception {
        fleet.submit((ObjectNode) call);
        while (true) {
            JsonNode status = fleet.status(call.get("id").asText(), call.path("user_id").textValue(), timeout);
            if (status.get("state").asText().equals("finished")) return status;
        }
    }
}
