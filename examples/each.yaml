# The same steps for several kinds of text. This writes two datasets, prose-corpus and code-corpus.
#   shardwright run examples/each.yaml
output: build/each

steps:
  - each:
      prose: {topics: [essay, nature, science]}
      code: {topics: [code]}
    steps:
      - type: source
        path: ../data/sample.jsonl
        where:
          topic: ${topics}

      - type: tokenize
        tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
        eos: <|endoftext|>  # this tokenizer's own end marker, <|im_end|>, ends a chat turn

      - type: write-shard
