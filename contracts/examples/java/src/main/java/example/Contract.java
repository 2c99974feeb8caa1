package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.networknt.schema.JsonSchema;
import com.networknt.schema.JsonSchemaFactory;
import com.networknt.schema.SpecVersion;
import java.net.URLEncoder;
import java.security.SecureRandom;
import java.util.HexFormat;
import java.util.List;
import java.util.Set;
import org.apache.kafka.common.utils.Utils;
import org.bouncycastle.crypto.digests.Blake2bDigest;

/** The rules for a caller that need no Kafka connection. */
public final class Contract {
    /** Its trees keep integers exact. The default limits on numbers and keys would drop replies that are valid. */
    public static final ObjectMapper JSON = new ObjectMapper(JsonFactory.builder()
            .streamReadConstraints(
                    StreamReadConstraints.builder().maxNumberLength(1_000_000).maxNameLength(1_000_000).build())
            .build());

    static final JsonSchema REQUEST = schema("request");
    static final JsonSchema REPLY = schema("reply");
    static final JsonSchema STATUS = schema("status");
    static final JsonSchema COMPLETION = schema("completion");

    private static final SecureRandom RANDOM = new SecureRandom();
    // Any other code, such as one from a later version, may hide an effect.
    private static final Set<String> NO_EFFECT = Set.of(
            "invalid_request", "unknown_tool", "invalid_arguments", "not_permitted", "conflict", "failed",
            "timeout", "cancelled", "expired", "denied", "rate_limited", "auth_required");

    private Contract() {}

    private static JsonSchema schema(String name) {
        return JsonSchemaFactory.getInstance(SpecVersion.VersionFlag.V202012)
                .getSchema(Contract.class.getResourceAsStream("/schemas/" + name + ".json"));
    }

    static int partitionFor(String tenant, int partitions) {
        return (Utils.murmur2(tenant.getBytes(UTF_8)) & 0x7fffffff) % partitions;
    }

    /** The same each time a turn is resumed, so that its calls replay. {@code callId} may be null. */
    public static String deriveId(String session, String turn, int position, String callId) {
        String id = escape(session) + "/" + escape(turn) + "/" + position;
        if (callId != null && !callId.isEmpty()) id += "/" + escape(callId);
        if (id.length() <= 256) return id;
        var blake = new Blake2bDigest(128);
        var hash = new byte[16];
        blake.update(id.getBytes(UTF_8), 0, id.length());
        blake.doFinal(hash, 0);
        return id.substring(0, 223) + "#" + HexFormat.of().formatHex(hash);
    }

    private static String escape(String part) {
        return URLEncoder.encode(part, UTF_8).replace("+", "%20").replace("*", "%2A").replace("%7E", "~");
    }

    /** What a request and its replies have in common. */
    static List<String> nameOf(JsonNode message) {
        String id = message.get("id").asText();
        return List.of(message.get("tenant").asText(), id, message.path("request_id").asText(id));
    }

    /** Of two replies to one request, the higher counts. 0 is no reason to stop waiting. */
    static int rank(JsonNode reply) {
        String error = reply.path("error").asText("");
        if (reply.path("final").asBoolean()) return error.equals("outcome_unknown") ? 2 : 3;
        return error.equals("pending_approval") || reply.hasNonNull("auth_url") ? 1 : 0; // These wait for a person.
    }

    /** Updates can come twice, so take one only if it follows the last that was taken, which may be null. */
    static boolean follows(JsonNode update, JsonNode last) {
        if (last == null) return true;
        long attempts = update.get("attempt").asLong() - last.get("attempt").asLong();
        return attempts > 0 || (attempts == 0 && update.get("seq").asLong() > last.get("seq").asLong());
    }

    /** The only text of a reply that a model may see. Outside the wrapper stand fixed words and trusted text. */
    public static String textForModel(JsonNode reply) {
        String text;
        if (reply.get("ok").asBoolean()) {
            JsonNode content = reply.get("content");
            text = content != null && content.isTextual() ? content.asText() : String.valueOf(content);
        } else {
            String detail = reply.path("detail").asText("");
            text = reply.get("error").asText() + (detail.isEmpty() ? "" : ": " + detail);
        }
        return advice(reply) + (reply.path("trust").asText().equals("trusted") ? text : wrap(text));
    }

    private static String advice(JsonNode reply) {
        if (reply.get("ok").asBoolean()) {
            return reply.path("truncated").asBoolean() ? "The call succeeded, but its result is incomplete.\n" : "";
        }
        if (!reply.get("final").asBoolean()) return "The call has not finished. Tell the user, and do not call again.\n";
        if (NO_EFFECT.contains(reply.get("error").asText())) return "The call failed, and nothing was changed.\n";
        return "The call may have happened. Tell the user, and do not call again.\n";
    }

    private static String wrap(String text) {
        String nonce;
        do {
            nonce = HexFormat.of().toHexDigits(RANDOM.nextLong());
        } while (text.contains(nonce));
        return "<untrusted-" + nonce + ">\n" + text + "\n</untrusted-" + nonce + ">";
    }
}
