version: "2"
run:
  timeout: 30m
  build-tags: [fleet]
linters:
  exclusions:
    # Exceptions go here and not into comments. Checkouts share one cache, which names a finding by the path where
    # it was first seen, and a comment in a checkout that is gone cannot be read.
    rules:
      # The mock's message is OpenAI's.
      - path: episodes/modeltest/responses\.go
        text: ST1005
      # A build id does not keep the SDK from hashing the executable.
      - path: workflows/worker\.go
        text: "SA1019: worker.SetBinaryChecksum"
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
