# Gives each row of a table one of your labels, and a reason, as two new columns. Try ten rows, then run the rest:
#   atlas run label-table "What is each ticket about?" --attach rows=tickets.csv --input "labels=billing,bug,other" --sample 10
#   (the same, with --reuse --out labelled.xlsx in place of --sample 10)
name: label-table
description: Add a label and a reason to every row of a CSV or xlsx file

meta:
  title: Labels onto a table
  kind: example
  category: document
  tags: [for_each, table, check, export]
  estimated_calls: one for each row
  example_task: What is each support ticket about?

inputs:
  rows: { type: array, description: "A CSV, TSV, xlsx or JSON Lines file" }
  labels: { type: array, items: { type: string }, minItems: 2, description: "The labels to choose from" }

nodes:
  - id: label
    type: llm
    prompt: Answer the task for this row with exactly one of the labels, and a reason of at most 15 words.
    consumes: [task, labels]
    for_each: { over: rows, max_items: 100000, max_failures: 50 }
    output_schema:
      type: object
      required: [label, reason]
      additionalProperties: false
      properties:
        label: { type: string }
        reason: { type: string }
    check: return inputs.labels.includes(output.label) || "`label` must be one of the labels, spelled as it is there"
    retry: 1
