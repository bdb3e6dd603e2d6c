# A main phase, and an annealing phase with other weights that repeats none of its tokens. It needs no network.
#   shardwright run examples/phases.yaml
#   python examples/train_phases.py examples/build/checkpoint.pt examples/build/phases/main
#   python examples/train_phases.py examples/build/checkpoint.pt examples/build/phases/main examples/build/phases/anneal
output: build/phases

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

  - type: read-dataset
    name: main
    input: {prose: 80%, technical: 20%}
    sequence_length: 32
    token_budget: 2560

  - type: read-dataset
    name: anneal
    after: main
    input: {prose: 40%, technical: 60%}
    sequence_length: 32
    token_budget: 1280
