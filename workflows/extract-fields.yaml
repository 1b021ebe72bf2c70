# Reads each invoice of a folder, whether it is a PDF, a Word file or a photo, and adds them up.
#   atlas run extract-fields "Invoices that we were sent" --attach docs=./invoices --out invoices.xlsx
# For other documents, copy it and change the fields.
name: extract-fields
description: Take the same fields from every document in a folder, for a spreadsheet with a total

meta:
  title: Fields from documents
  kind: example
  category: document
  tags: [for_each, folder, script, check, export]
  estimated_calls: one for each document
  example_task: Invoices that we were sent this quarter

inputs:
  docs: { type: array, description: "A folder of documents" }

nodes:
  - id: fields
    type: llm
    prompt: >-
      Give this invoice's issuer, its date as YYYY-MM-DD, its currency as three letters, and its total.
      As `printed`, copy the total exactly as it stands there. Give null for what it does not say.
    for_each: { over: docs, max_items: 10000, max_failures: 20 }
    output_schema:
      type: object
      required: [issuer, date, currency, total, printed]
      additionalProperties: false
      properties:
        issuer: { type: [string, "null"] }
        date: { type: [string, "null"] }
        currency: { type: [string, "null"] }
        total: { type: [number, "null"] }
        printed: { type: [string, "null"] }
    check: |
      if (output.total === null) return true;
      const bare = (text) => text.normalize("NFKC").replace(/\s/g, "");
      const printed = bare(output.printed || "\0");
      const isScan = item.text.includes("[image ");
      if (!isScan && !bare(item.text).includes(printed)) return "`printed` does not occur in the document";
      // The last point or comma marks the decimals, or perhaps the thousands if three digits follow it.
      const readings = (printed.match(/\d+([.,'’]\d+)*/g) ?? []).flatMap((number) => {
        const groups = number.split(/\D/);
        const last = groups.pop();
        const asDecimal = groups.length ? [`${groups.join("")}.${last}`] : [last];
        return last.length === 3 ? [...asDecimal, groups.join("") + last] : asDecimal;
      });
      const isIt = (reading) => Number(reading) === Math.abs(output.total);
      return !readings.length || readings.some(isIt) || "`total` is not the number that `printed` shows";
    retry: 1

  - id: table
    type: script
    consumes: [fields.output]
    code: |
      const rows = inputs["fields.output"].map(({ path, output, error }) => {
        return { path, ...output, error: output?.total === null ? "no total was found" : error };
      });
      const priced = rows.filter((row) => typeof row.total === "number");
      const totals = [...Map.groupBy(priced, (row) => row.currency)].map(([currency, own]) => {
        const thousandths = own.reduce((sum, row) => sum + Math.round(row.total * 1000), 0);
        return { path: `Total of ${own.length} of ${rows.length}`, currency, total: thousandths / 1000 };
      });
      return [...rows, ...totals];

edges:
  - { from: fields, to: table }
