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
  /**
   * Keep the answer for `toolfleet_status`, even a read's or a refusal. A kept read runs once at a time.
   */
  keep?: boolean | null;
  /**
   * Send what the handler reports, in `in_progress` replies.
   */
  progress?: boolean | null;
  /**
   * Which of this tenant's waiting calls go first. It is no part of what an `id` stands for. A number is ignored.
   */
  priority?: ("high" | "normal" | "low") | number | null;
}

/**
 * Where a call stands: the `content` of a reply from `toolfleet_status`.
 */
export interface CallStatus {
  /**
   * `not_found` may mean that the call is still queued. Another tenant or user is always told `not_found`.
   */
  state: "not_found" | "running" | "waiting" | "pending_approval" | "finished";
  /**
   * The latest update, until the call has finished.
   */
  progress?: Progress | null;
  /**
   * Only while it is `waiting`: the page on which the user must sign in before its next step can run.
   */
  auth_url?: string | null;
  /**
   * The final reply, once the call has finished. Its `request_id` is the call's `id`.
   */
  reply?: Reply | null;
}
/**
 * What a running handler has reported. Its text is untrusted.
 */
export interface Progress {
  attempt: number;
  /**
   * Counts an attempt's updates from 1. Skip one unless its `attempt` and `seq` come after the last that you took.
   */
  seq: number;
  /**
   * With `total` and `message`: the latest that the handler gave.
   */
  done?: number | null;
  total?: number | null;
  message?: string | null;
  /**
   * The text that the handler has put out since the update before.
   */
  output?: string;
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
  /**
   * How many more images the tool returned, which did not fit the reply or were malformed.
   */
  images_left_out?: number;
  /**
   * The whole result, as JSON. `content` is then a preview of it, and `truncated` is true.
   */
  stored?: Stored | null;
  /**
   * With `stored`: those of the images that were left out which are in the store.
   */
  stored_images?: Stored[] | null;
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
  /**
   * With `auth_required`, or `waiting` if the next step needs it: the page on which the user signs in.
   */
  auth_url?: string | null;
  attempts?: number | null;
  duration_ms?: number | null;
  /**
   * Only with `in_progress`, and only if the request asked for it.
   */
  progress?: Progress | null;
  /**
   * Only with `in_progress`: the call has started, and now waits for a time or a completion, perhaps for days.
   */
  waiting?: boolean;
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
 * An object in the store.
 */
export interface Stored {
  /**
   * Opaque. It works only for the tenant and the user whose call it came from.
   */
  ref: string;
  bytes: number;
  media_type: string;
  sha256: string;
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

/**
 * The `context` of a request for `toolfleet_complete`. Unlike arguments, that is never in the audit trail.
 */
export interface Completion {
  /**
   * The handler's `ctx.completion_token`.
   */
  token: string;
  /**
   * The `content` of the call's reply, if the work succeeded.
   */
  result?: unknown;
  /**
   * In place of a `result` that is too large for a request: where `client.complete` has uploaded it.
   */
  ref?: string | null;
  /**
   * What went wrong, if it failed.
   */
  error?: string | null;
  /**
   * With `error`: false if the work is known to have had no effect.
   */
  applied?: boolean | null;
}
