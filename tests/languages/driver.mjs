// Runs each line of input as a turn of the TypeScript example, and prints a line of what came of it.
import { createInterface } from "node:readline";
import { fromJson, textForModel, toJson } from "../../contracts/examples/typescript/dist/contract.js";
import { Fleet } from "../../contracts/examples/typescript/dist/fleet.js";

const { TOOLFLEET_KAFKA, TOOLFLEET_NAMESPACE, TENANT } = process.env;
const fleet = new Fleet(TOOLFLEET_KAFKA, TOOLFLEET_NAMESPACE, JSON.parse(TENANT));
for await (const line of createInterface({ input: process.stdin })) {
  const { calls, timeout_ms, submit, complete, id } = fromJson(line);
  try {
    if (complete) await fleet.complete(complete, id);
    if (submit) {
      await fleet.submit(submit);
      let status;
      do status = await fleet.status(submit.id, submit.user_id);
      while (status.state !== "finished");
      console.log(toJson(status));
      continue;
    }
    const updates = [];
    const replies = await fleet.call(calls, timeout_ms, (id, update) => updates.push([id, update]));
    console.log(toJson({ replies, updates, texts: replies.map(textForModel) }));
  } catch (error) {
    console.log(toJson({ error: error.message }));
  }
}
await fleet.close();
