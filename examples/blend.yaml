# Two weighted sources, ready for a trainer. It needs no network.
#   shardwright run examples/blend.yaml
#   python examples/train.py examples/build/blend/mix
output: build/blend

steps:
  - each:
      prose: {topics: [essay, nature, science, world]}
      technical: {topics: [code, computing, howto, maths]}
    steps:
      - type: source
        path: ../data/sample.jsonl
        where:
          topic: ${topics}

      - type: tokenize
        tokenizer: ../data/tokenizer

      - type: write-shard
        splits: {validation: 20%}

  - type: read-dataset
    name: mix
    input: {prose: 70%, technical: 30%}
    sequence_length: 32
    token_budget: 8k
