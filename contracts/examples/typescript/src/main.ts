// Four calls against examples/shop.py. Give a session's name to resume it.
import { randomUUID } from "node:crypto";
import { deriveId, textForModel } from "./contract.js";
import { type Call, Fleet } from "./fleet.js";

const { TOOLFLEET_KAFKA = "127.0.0.1:9092", TOOLFLEET_NAMESPACE = "toolfleet" } = process.env;
const fleet = new Fleet(TOOLFLEET_KAFKA, TOOLFLEET_NAMESPACE, "acme");
const session = process.argv[2] ?? randomUUID();

async function run(label: string, turn: number, call: Omit<Call, "id">): Promise<void> {
  const [reply] = await fleet.call([{ ...call, id: deriveId(session, turn, 0), session_id: session }]);
  console.log(`# ${label}${reply.replayed ? " (replayed)" : ""}\n${textForModel(reply)}`);
}

try {
  const refund = { tool: "refund", arguments: { order_id: "A-1001", cents: 500, reason: "late" }, allow_writes: true };
  await run("a read", 1, { tool: "get_order", arguments: { order_id: "A-1001" }, priority: "high" });
  await run("a write", 2, refund);
  await run("that write again", 2, refund);
  await run("a bad call", 3, { ...refund, arguments: '{"order_id": "A-1001", "reason": "late"}' });
} finally {
  await fleet.close();
}
