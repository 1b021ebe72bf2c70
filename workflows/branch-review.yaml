# Three models review what a branch changes, each on its own, and a script counts where they agree.
#   atlas run branch-review --set changes.workdir=. \
#     --set first.model=Anthropic:claude-sonnet-5-6 --set second.model=OpenAI:gpt-5.5 --set third.model=Deepseek:deepseek-flash
#
# It needs `atlas init --allow commands`, and changes nothing. A task, if you give one, says what to look for.
name: branch-review
description: Have three vendors review a git branch, and list their findings by how many agree

meta:
  title: Review of a branch
  kind: example
  category: code
  tags: [git, review, script]
  estimated_calls: 3
  example_task: Look hardest at error handling.

inputs:
  branch: { type: string, default: HEAD, description: "The branch to review" }
  base: { type: string, default: auto, description: "The branch that it is to be merged into. `auto` finds the usual one" }

nodes:
  - id: changes
    type: command
    workdir: demo-project
    consumes: [branch, base]
    run:
      - sh
      - -ec
      - |
        branch=$(cat "$ATLAS_INPUTS/branch")
        base=$(cat "$ATLAS_INPUTS/base")
        stop() { echo "$1" >&2; exit 1; }
        git rev-parse --git-dir >/dev/null 2>&1 || stop "This is not a git repository. Give one with --set changes.workdir=DIR."
        for usual in main master origin/HEAD trunk develop; do
          if [ "$base" = auto ] && git rev-parse --quiet --verify "$usual" >/dev/null; then base=$usual; fi
        done
        [ "$base" != auto ] || stop "There is no main or master. Name the base with --input base=BRANCH."
        diff=$(git diff --relative --no-prefix --unified=20 --end-of-options "$base...$branch" --)
        [ -n "$diff" ] || stop "$branch has no commit that $base lacks. Commit the work, or give --input branch=BRANCH."
        printf '%s\n' "$diff"

  - id: first
    type: llm
    prompt: &brief |
      Review this diff for faults that it brings in: wrong behaviour, lost data, security holes, and tests that prove nothing.
      Leave style alone. Give each finding's file, and its line in the new version. An empty list is a good answer.
    consumes: ["changes.output#/stdout"]
    consumes_optional: [task]
    retry: 1
    on_error: continue
    output_schema: &findings
      required: [findings]
      properties:
        findings:
          type: array
          items:
            type: object
            required: [file, line, severity, problem]
            properties:
              file: { type: string }
              line: { type: integer }
              severity: { enum: [high, medium, low] }
              problem: { type: string }

  - id: second
    type: llm
    prompt: *brief
    consumes: ["changes.output#/stdout"]
    consumes_optional: [task]
    retry: 1
    on_error: continue
    output_schema: *findings

  - id: third
    type: llm
    prompt: *brief
    consumes: ["changes.output#/stdout"]
    consumes_optional: [task]
    retry: 1
    on_error: continue
    output_schema: *findings

  - id: agreement
    type: script
    consumes_optional: [first.output, second.output, third.output]
    code: |
      const reviewers = ["first", "second", "third"].filter((name) => inputs[`${name}.output`]);
      if (reviewers.length === 0) throw new Error("no reviewer answered");
      const severities = ["high", "medium", "low"];
      const places = [];
      for (const reviewer of reviewers) {
        for (const finding of inputs[`${reviewer}.output`].findings) {
          const file = finding.file.replace(/^\.\//, "");
          // Two findings within three lines of each other are taken for one.
          let place = places.find((known) => known.file === file && Math.abs(known.line - finding.line) <= 3);
          if (!place) places.push((place = { file, line: finding.line, findings: [] }));
          place.findings.push({ ...finding, reviewer });
        }
      }
      const votes = (place) => new Set(place.findings.map((finding) => finding.reviewer)).size;
      const rank = (place) => Math.min(...place.findings.map((finding) => severities.indexOf(finding.severity)));
      places.sort((one, other) => votes(other) - votes(one) || rank(one) - rank(other));
      const sections = places.map((place) => {
        const heading = `## ${place.file}:${place.line} (${severities[rank(place)]}, ${votes(place)} of ${reviewers.length})`;
        return [heading, "", ...place.findings.map((finding) => `- ${finding.reviewer}: ${finding.problem}`)].join("\n");
      });
      const shared = places.filter((place) => votes(place) > 1).length;
      const summary = `Reviewers: ${reviewers.length}. Places with a finding: ${places.length}. Named by more than one: ${shared}.`;
      return [summary, ...sections].join("\n\n");

edges:
  - { from: changes, to: first }
  - { from: changes, to: second }
  - { from: changes, to: third }
  - { from: first, to: agreement }
  - { from: second, to: agreement }
  - { from: third, to: agreement }
