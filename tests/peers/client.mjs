// Drives Atlas with an official TypeScript MCP client, and prints what it got as JSON.
// usage: client.mjs v1|v2 BINARY|URL MODEL

const [version, target, model] = process.argv.slice(2);

const modules =
  version === "v1"
    ? ["index.js", "stdio.js", "streamableHttp.js"].map((name) => `@modelcontextprotocol/sdk/client/${name}`)
    : ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(name)))));

const client = new sdk.Client({ name: "test", version: "0" }, { versionNegotiation: { mode: "auto" } });
await client.connect(
  target.startsWith("http")
    ? new sdk.StreamableHTTPClientTransport(new URL(target))
    : new sdk.StdioClientTransport({ command: target, args: ["mcp"], env: process.env }),
);

const { tools } = await client.listTools();
const called = new Set();

async function call(name, args = {}) {
  called.add(name);
  const result = await client.callTool({ name: `atlas_${name}`, arguments: args });
  return result.isError ? JSON.parse(result.content[0].text) : result.structuredContent;
}

await call("list_models");
await call("list_workflows");
const { yaml } = await call("validate_workflow", { workflow_id: "pros-and-cons" });
const saved = await call("save_workflow", { workflow_id: "copy", yaml });
const request = { workflow_id: "copy", task: "Should I cycle to work?", model };
const preview = await call("dry_run_workflow", request);
const { run_id } = await call("run_workflow", { ...request, expected_execution_sha256: preview.execution_sha256 });
const run = await call("get_run", { run_id, wait_s: 50, node: "advice" });
await call("list_runs", { brief: true });
await call("get_cost", { by: "model" });
await call("compare_runs", { run_a: run_id, run_b: "last" });
await call("resume_run", { run_id });
await call("delete_workflow", { workflow_id: "copy", expected_sha256: saved.file_sha256 });
const report = {
  output: run.outputs.advice.text,
  input: (await call("read_artifact", { run_id, name: "advice.input" })).text,
  unexported: (await call("export", { run_id, path: "advice.sh" })).code,
  refusal: (await call("cancel_run", { run_id })).code,
  unapplied: (await call("apply_patch", { run_id })).code,
  script: (await call("run_script", { script: "export const meta = {name: 'sum'}; return 1 + 1;" })).status,
};
console.log(JSON.stringify({ tools: tools.length, called: called.size, ...report }));
await client.close();
