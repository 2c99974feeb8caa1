// Prints, for each file named, what the official parser finds wrong and the document with its references resolved.
import { fromFile, Parser } from "@asyncapi/parser";

const WARNING = 1;
const parser = new Parser();
const results = [];
for (const path of process.argv.slice(2)) {
  const { document, diagnostics } = await fromFile(parser, path).parse();
  const problems = diagnostics.filter(({ severity }) => severity <= WARNING);
  results.push({
    problems: problems.map(({ code, path, message }) => `${code} at ${path.join("/")}: ${message}`),
    document: document?.json() ?? null,
  });
}
console.log(JSON.stringify(results));
