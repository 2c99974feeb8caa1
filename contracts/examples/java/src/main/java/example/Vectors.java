package example;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.function.Predicate;

/** Checks Contract against contracts/vectors. */
public final class Vectors {
    public static void main(String[] args) throws IOException {
        int failed = check("request.json",
                v -> Contract.REQUEST.validate(v.get("message")).isEmpty() == v.get("valid").asBoolean());
        failed += check("reply.json",
                v -> Contract.REPLY.validate(v.get("message")).isEmpty() == v.get("valid").asBoolean());
        failed += check("status.json",
                v -> Contract.STATUS.validate(v.get("message")).isEmpty() == v.get("valid").asBoolean());
        failed += check("completion.json",
                v -> Contract.COMPLETION.validate(v.get("message")).isEmpty() == v.get("valid").asBoolean());
        failed += check("partition.json",
                v -> Contract.partitionFor(v.get("tenant").asText(), v.get("partitions").asInt())
                        == v.get("partition").asInt());
        failed += check("derived-id.json",
                v -> Contract.deriveId(v.get("session_id").asText(), v.get("turn").asText(),
                        v.get("position").asInt(), v.get("call_id").textValue()).equals(v.get("id").asText()));
        System.exit(failed == 0 ? 0 : 1);
    }

    private static int check(String file, Predicate<JsonNode> passes) throws IOException {
        JsonNode vectors = Contract.JSON.readTree(Vectors.class.getResourceAsStream("/vectors/" + file));
        var failed = vectors.valueStream().filter(passes.negate()).toList();
        System.out.println(file + ": " + (vectors.size() - failed.size()) + " of " + vectors.size());
        failed.forEach(vector -> System.err.println("failed: " + vector));
        return failed.size();
    }
}
