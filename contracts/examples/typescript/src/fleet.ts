// Sends one tenant's requests and waits for their replies.
import { randomUUID } from "node:crypto";
import { compressionsAlgorithms, Consumer, Producer } from "@platformatic/kafka";
import { decompress } from "fzstd";
import { follows, fromJson, isReply, isRequest, isStatus, nameOf, partitionFor, rank, toJson } from "./contract.js";
import type { CallStatus, Completion, Progress, Reply, Request } from "./types.js";

// Large replies come in zstd. The client leaves that to Node, which has it only from 22.15.
if (!compressionsAlgorithms.zstd.available) {
  Object.assign(compressionsAlgorithms.zstd, { decompressSync: (data: Buffer) => Buffer.from(decompress(data)) });
}

export type Call = Omit<Request, "tenant" | "reply_to" | "reply_partition">;

export class Fleet {
  private readonly producer: Producer;
  private readonly consumer: Consumer;

  constructor(kafka: string, private readonly namespace: string, private readonly tenant: string) {
    const options = { clientId: "toolfleet-example", bootstrapBrokers: kafka.split(","), autocreateTopics: false };
    this.producer = new Producer({ ...options, acks: -1 });
    // The client demands a group's name, but fetch() never joins it. A group would share our replies out.
    this.consumer = new Consumer({ ...options, groupId: "unused" });
  }

  /**
   * Runs calls at once, and returns for each, in order, its final reply, or one that waits for a person:
   * `pending_approval`, or `waiting` with an `auth_url`. It sits out any other `waiting`.
   * `onUpdate` gets the updates of calls with `progress: true`.
   */
  async call(calls: Call[], timeoutMs = 60_000, onUpdate?: (id: string, update: Progress) => void): Promise<Reply[]> {
    if (calls.length === 0) return [];
    const repliesTopic = `${this.namespace}.replies`;
    const from = await this.locate(repliesTopic);
    const requests = calls.map((call) => ({ ...call, tenant: this.tenant, reply_partition: from.partition }));

    // The position comes first, or a fast reply would be missed.
    const ends = await this.consumer.listOffsets({ topics: [repliesTopic] });
    let offset = ends.get(repliesTopic)![from.partition];
    await this.send(requests);

    const latest = new Map<string, Progress>();
    const best = new Map<string, Reply | undefined>(requests.map((request) => [nameOf(request), undefined]));
    const unanswered = () => requests.filter((request) => rank(best.get(nameOf(request))) === 0);
    const deadline = performance.now() + timeoutMs;
    while (unanswered().length > 0) {
      if (performance.now() > deadline) {
        const ids = unanswered().map((request) => request.id);
        throw new Error(`no final reply to ${ids.join(", ")}. It may still run: ask again with the same id`);
      }
      for (const batch of await this.fetch(repliesTopic, offset)) {
        for (const { offsetDelta, value } of batch.records) {
          const reply = batch.firstOffset + BigInt(offsetDelta) < offset ? undefined : readReply(value);
          if (!reply || !best.has(nameOf(reply))) continue;
          if (rank(reply) > rank(best.get(nameOf(reply)))) best.set(nameOf(reply), reply);
          if (reply.progress && follows(reply.progress, latest.get(nameOf(reply)))) {
            latest.set(nameOf(reply), reply.progress);
            onUpdate?.(reply.id, reply.progress);
          }
        }
        offset = batch.firstOffset + BigInt(batch.lastOffsetDelta + 1);
      }
    }
    return requests.map((request) => best.get(nameOf(request))!);
  }

  /** Returns once Kafka has the call. Its answer is kept for `status`, even if it is a read. */
  async submit(call: Call): Promise<void> {
    await this.send([{ ...call, tenant: this.tenant, keep: true }]);
  }

  /** Where a call stands, with its reply once it has finished. `userId` is the one that it was sent with. */
  async status(id: string, userId?: string): Promise<CallStatus> {
    const question = { id: randomUUID(), tool: "toolfleet_status", arguments: { id }, user_id: userId };
    const [reply] = await this.call([question]);
    if (!reply.ok || !isStatus(reply.content)) throw new Error(`no status of ${id}: ${reply.error}: ${reply.detail}`);
    return reply.content;
  }

  /** Ends a call of this tenant's that waits for a completion. After a timeout, send it again with the same `id`. */
  async complete(completion: Completion, id: string = randomUUID()): Promise<void> {
    const [reply] = await this.call([{ id, tool: "toolfleet_complete", context: { ...completion } }]);
    if (!reply.ok) throw new Error(`the completion was not taken: ${reply.error}: ${reply.detail}`);
  }

  async close(): Promise<void> {
    await Promise.all([this.producer.close(), this.consumer.close()]);
  }

  private async send(requests: Request[]): Promise<void> {
    // All are checked before any is sent. A worker cannot answer a request whose id it cannot read.
    if (!requests.every((request) => isRequest(request))) {
      throw new Error(`not a valid request: ${toJson(isRequest.errors)}`);
    }
    const topic = `${this.namespace}.calls`;
    const record = { topic, partition: (await this.locate(topic)).partition, key: Buffer.from(this.tenant) };
    for (const request of requests) {
      // One by one, since together they could be more than Kafka takes in a batch.
      await this.producer.send({ messages: [{ ...record, value: Buffer.from(toJson(request)) }] });
    }
  }

  private async locate(name: string) {
    const topic = (await this.consumer.metadata({ topics: [name] })).topics.get(name)!;
    const partition = partitionFor(this.tenant, topic.partitionsCount);
    return { topicId: topic.id, partition, node: topic.partitions[partition].leader };
  }

  private async fetch(name: string, fetchOffset: bigint) {
    const { topicId, partition, node } = await this.locate(name);
    const partitions = [{ partition, fetchOffset, partitionMaxBytes: 1e6, currentLeaderEpoch: -1, lastFetchedEpoch: -1 }];
    const { responses } = await this.consumer.fetch({ node, maxWaitTime: 200, topics: [{ topicId, partitions }] });
    return responses[0]?.partitions[0]?.records ?? [];
  }
}

/** Others share the partition, so a record that is no reply is passed over. */
function readReply(value: Buffer | null): Reply | undefined {
  try {
    const message = fromJson(String(value));
    return isReply(message) ? message : undefined;
  } catch {
    return undefined;
  }
}
