// The rules for a caller that need no Kafka connection.
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { blake2b } from "@noble/hashes/blake2.js";
import { murmur2 } from "@platformatic/kafka";
import { Ajv2020 } from "ajv/dist/2020.js";
import { isInteger, parse, stringify } from "lossless-json";
import type { CallStatus, Completion, Progress, Reply, Request } from "./types.js";

/** JSON.parse would round an integer past 2^53. Here it becomes a bigint. */
export function fromJson(text: string): unknown {
  return parse(text, null, (digits) => {
    const number = Number(digits);
    return isInteger(digits) && !Number.isSafeInteger(number) ? BigInt(digits) : number;
  });
}

export function toJson(value: unknown): string {
  return stringify(value) ?? "null";
}

export function readContract(path: string): any {
  return fromJson(readFileSync(new URL(`../../../${path}`, import.meta.url), "utf8"));
}

const ajv = new Ajv2020({ allowUnionTypes: true, validateFormats: false });
export const isRequest = ajv.compile<Request>(readContract("schemas/request.json"));
export const isReply = ajv.compile<Reply>(readContract("schemas/reply.json"));
export const isStatus = ajv.compile<CallStatus>(readContract("schemas/status.json"));
export const isCompletion = ajv.compile<Completion>(readContract("schemas/completion.json"));

export function partitionFor(tenant: string, partitions: number): number {
  return (murmur2(Buffer.from(tenant)) & 0x7fffffff) % partitions;
}

/** The same each time a turn is resumed, so that its calls replay. */
export function deriveId(session: string, turn: string | number, position: number, callId?: string | null): string {
  const escape = (character: string) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`;
  const parts = [session, turn, position, ...(callId ? [callId] : [])];
  const id = parts.map((part) => encodeURIComponent(part).replace(/[!'()*]/g, escape)).join("/");
  if (id.length <= 256) return id;
  return `${id.slice(0, 223)}#${Buffer.from(blake2b(Buffer.from(id), { dkLen: 16 })).toString("hex")}`;
}

/** What a request and its replies have in common. */
export function nameOf(message: Request | Reply): string {
  return JSON.stringify([message.tenant, message.id, message.request_id ?? message.id]);
}

/** Of two replies to one request, the higher counts. 0 is no reason to stop waiting. */
export function rank(reply: Reply | undefined): number {
  if (reply?.final) return reply.error === "outcome_unknown" ? 2 : 3;
  return reply?.error === "pending_approval" || reply?.auth_url ? 1 : 0; // These wait for a person.
}

/** Updates can come twice, so take one only if it follows the last that was taken. */
export function follows(update: Progress, last: Progress | undefined): boolean {
  return !last || update.attempt > last.attempt || (update.attempt === last.attempt && update.seq > last.seq);
}

// Any other code, such as one from a later version, may hide an effect.
const NO_EFFECT = new Set([
  "invalid_request", "unknown_tool", "invalid_arguments", "not_permitted", "conflict", "failed",
  "timeout", "cancelled", "expired", "denied", "rate_limited", "auth_required",
]);

/** The only text of a reply that a model may see. Outside the wrapper stand fixed words and trusted text. */
export function textForModel(reply: Reply): string {
  const content = typeof reply.content === "string" ? reply.content : toJson(reply.content);
  const text = reply.ok ? content : [reply.error, reply.detail].filter(Boolean).join(": ");
  return advice(reply) + (reply.trust === "trusted" ? text : wrap(text));
}

function advice(reply: Reply): string {
  if (reply.ok) return reply.truncated ? "The call succeeded, but its result is incomplete.\n" : "";
  if (!reply.final) return "The call has not finished. Tell the user, and do not call again.\n";
  if (NO_EFFECT.has(reply.error ?? "")) return "The call failed, and nothing was changed.\n";
  return "The call may have happened. Tell the user, and do not call again.\n";
}

function wrap(text: string): string {
  let nonce;
  do nonce = randomBytes(8).toString("hex");
  while (text.includes(nonce));
  return `<untrusted-${nonce}>\n${text}\n</untrusted-${nonce}>`;
}
