# An agent changes a copy of a project, the project's own tests judge it, a model reviews it, and you approve it.
#   atlas run code-change "Fix the rounding." --set code.workdir=. --set tests.run="npm test"
#   atlas apply RUN --branch fix/rounding
#
# It needs `atlas init --allow agents,commands`. With no --set, it works on the demo project.
# Bind `review` to another vendor than `code`, so that they do not share blind spots.
name: code-change
description: Change code in a sandbox until the tests pass, have it reviewed, and ask for approval

meta:
  title: Code change
  kind: example
  category: code
  tags: [agent, tests, approval]
  estimated_calls: an agent and a review for each round
  example_task: Make the tests pass without changing them.
  requires: { workdir: true, human_approval: true }

nodes:
  # This costs nothing, and stops the run if the copy cannot run the tests at all.
  - id: before
    type: command
    baseline_of: tests

  - id: code
    type: coding_agent
    workdir: demo-project
    consumes: [task, before.output]
    prompt: |
      Make the change that the task asks for, and no other. `before.output` is how the tests stood before any change.
      If you are shown feedback, your earlier work is already in place: put right what it names.
      End with a short account of what you changed.

  - id: tests
    type: command
    workdir_from: code
    run: [python3, -m, unittest]

  - id: review
    type: llm
    prompt: Review the diff against the task. Pass it unless it has a fault, weakens a test, or does what was not asked.
    consumes: [task, code.diff, tests.output]
    retry: 1
    output_schema:
      required: [issues, verdict]
      properties:
        issues: { type: array, items: { type: string } }
        verdict: { enum: [pass, revise] }

  - id: approve
    type: human
    prompt: The tests pass, and the review is below. May this change be applied?
    approval_mode: routed
    consumes: [task, code.output, code.diff, tests.output, review.output]

edges:
  - { from: before, to: code }
  - { from: code, to: tests }
  - { from: tests, when: fail, to: code }
  - { from: tests, when: pass, to: review }
  - { from: review, when: revise, to: code }
  - { from: review, when: pass, to: approve }
  - { from: review, when: __exhausted__, to: approve }
  - { from: approve, when: __changes__, to: code }
  - { from: approve, to: END }

guards:
  max_iterations: 3
