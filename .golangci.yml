version: "2"
run:
  timeout: 30m
  build-tags: [fleet]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
