// Prints src/types.ts.
import { readFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

console.log("// Generated from contracts/schemas by `npm run types`. Do not edit.");
for (const name of ["request", "status", "completion"]) { // A status holds a reply.
  const schema = JSON.parse(readFileSync(new URL(`../../schemas/${name}.json`, import.meta.url), "utf8"));
  for (const object of [schema, ...Object.values(schema.$defs ?? {})]) {
    object.additionalProperties = false; // In the types only, so that a misspelt field does not compile.
    for (const field of Object.values(object.properties)) {
      delete field.title; // Each would become a type of its own.
      if (!field.type && !field.anyOf && !field.$ref) field.tsType = "unknown";
    }
  }
  process.stdout.write(`\n${await compile(schema, name, { bannerComment: "" })}`);
}
