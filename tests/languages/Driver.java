import static example.Contract.JSON;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import example.Contract;
import example.Fleet;
import java.time.Duration;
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
                var calls = turn.get("calls").valueStream().map(ObjectNode.class::cast).toList();
                Object result;
                try {
                    var replies = fleet.call(calls, Duration.ofMillis(turn.get("timeout_ms").asLong()));
                    result = Map.of("replies", replies, "texts", replies.stream().map(Contract::textForModel).toList());
                } catch (Exception error) {
                    result = Map.of("error", error.getMessage());
                }
                System.out.write(JSON.writeValueAsBytes(result));
                System.out.println();
            }
        }
    }
}
