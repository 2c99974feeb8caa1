// Generated from contracts/schemas by `npm run types`. Do not edit.

/**
 * One send of a call. Unknown fields are ignored, and null means absent.
 */
export interface Request {
  v?: number | null;
  /**
   * The idempotency key, chosen by the orchestrator. With `tenant` it identifies the call.
   */
  id: string;
  tenant: string;
  tool: string;
  /**
   * An object, or the model's raw text. Absent or blank means no arguments.
   */
  arguments?:
    | {
        [k: string]: unknown;
      }
    | string
    | null;
  /**
   * Without it, every tool that is not a read answers `not_permitted`.
   */
  allow_writes?: boolean | null;
  /**
   * The model's own id for the call. Only echoed.
   */
  call_id?: string | null;
  /**
   * Equals `id` when absent. The same on a blind resend, new on a deliberate retry.
   */
  request_id?: string | null;
  session_id?: string | null;
  user_id?: string | null;
  /**
   * What the person asked for, for approvers and the audit trail.
   */
  user_request?: string | null;
  /**
   * A small object of the orchestrator's own, for policy and gates.
   */
  context?: {
    [k: string]: unknown;
  } | null;
  /**
   * The topic to answer on: `NS.replies`, the default, or `NS.replies.<name>`.
   */
  reply_to?: string | null;
  /**
   * The partition to answer on. When absent, the one that the tenant hashes to.
   */
  reply_partition?: number | null;
  /**
   * No attempt starts after it, and it shortens the tool's timeout.
   */
  deadline?: string | null;
}

/**
 * An answer to one request. Replies come duplicated and in any order: match on tenant, id and request_id.
 */
export interface Reply {
  v?: number;
  id: string;
  request_id: string;
  tenant: string;
  /**
   * Empty only when an invalid request named no tool that could be read.
   */
  tool?: string;
  call_id?: string | null;
  final: boolean;
  ok: boolean;
  /**
   * The tool's result, raw. Wrap it before a model sees it, unless `trust` is `trusted`.
   */
  content?: unknown;
  trust?: "trusted" | "untrusted";
  /**
   * The answer came from the ledger: no handler ran for this delivery.
   */
  replayed?: boolean;
  /**
   * The tool succeeded, but its result was too large or not JSON, so `content` is cut or described.
   */
  truncated?: boolean;
  images?: Image[];
  effects?: EffectRecord[];
  /**
   * The tool's own one-line account of what it did.
   */
  summary?: string | null;
  /**
   * An error code. Tolerate codes that you do not know.
   */
  error?: string | null;
  /**
   * For `failed`: `backend`, `transport` or `other`.
   */
  kind?: string | null;
  detail?: string | null;
  issues?: Issue[];
  /**
   * The same `id` with a new `request_id` is safe and may succeed.
   */
  retryable?: boolean;
  retry_after_ms?: number | null;
  attempts?: number | null;
  duration_ms?: number | null;
}
/**
 * A picture for the model to look at.
 */
export interface Image {
  media_type: string;
  /**
   * Base64.
   */
  data: string;
}
/**
 * Something that a tool says it changed.
 */
export interface EffectRecord {
  type: string;
  resource: string;
  reversible?: boolean;
}
/**
 * One problem with a request or its arguments.
 */
export interface Issue {
  /**
   * A JSON Pointer, with `/` for the whole.
   */
  path: string;
  message: string;
}
