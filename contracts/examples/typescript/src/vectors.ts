// Checks contract.ts against contracts/vectors.
import { deriveId, isCompletion, isReply, isRequest, isStatus, partitionFor, readContract, toJson } from "./contract.js";

function check(file: string, passes: (vector: any) => boolean): void {
  const vectors: unknown[] = readContract(`vectors/${file}`);
  const failed = vectors.filter((vector) => !passes(vector));
  console.log(`${file}: ${vectors.length - failed.length} of ${vectors.length}`);
  for (const vector of failed) {
    console.error(`failed: ${toJson(vector)}`);
    process.exitCode = 1;
  }
}

check("request.json", (v) => isRequest(v.message) === v.valid);
check("reply.json", (v) => isReply(v.message) === v.valid);
check("status.json", (v) => isStatus(v.message) === v.valid);
check("completion.json", (v) => isCompletion(v.message) === v.valid);
check("partition.json", (v) => partitionFor(v.tenant, v.partitions) === v.partition);
check("derived-id.json", (v) => deriveId(v.session_id, v.turn, v.position, v.call_id) === v.id);
