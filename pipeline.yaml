# The demo of every step. It needs no network: `make run`, or `shardwright run` in this folder.
# A step takes what the one before it gives, unless it names an `input`.
output: build
vars: {length: 64}  # try --set length=128

steps:
  # Read rows of text, and keep each one's language beside its tokens.
  - type: source
    path: data/sample.jsonl
    attributes: [language]

  # Turn each row into a document of token IDs, with an end marker.
  - type: tokenize
    tokenizer: data/tokenizer

  # Store the documents as Megatron shards in build/corpus, and hold some out.
  - type: write-shard
    name: corpus
    documents_per_shard: 32
    splits: {validation: 10%}

  # Check every token, index entry and checksum. An error stops the run.
  - type: validate

  # Drop short and repeated documents. This writes a new index, and copies no tokens.
  - type: reindex
    name: clean
    drop_shorter_than: 16
    deduplicate: true

  # Cut long documents into pieces, also with an index alone.
  - type: resegment
    name: short
    max_tokens: ${length}

  # Make training samples, and a config for each trainer.
  - type: read-dataset
    name: mix
    sequence_length: ${length}

  # Copy the corpus into Fast-LLM's format.
  - type: convert
    name: fast
    input: corpus

  # Choose documents with a step of your own, from data/custom_steps.py.
  - type: data.custom_steps:KeepProse
    name: prose
    input: clean
    min_share: 0.9

  # Drop documents whose words are nearly those of another, and list them in build/unique/findings.
  - type: deduplicate
    name: unique
    input: corpus

  # Drop the documents that give away a question of a benchmark. See build/decontaminated/findings.
  - type: decontaminate
    input: clean
    benchmarks:
      quiz: {path: data/quiz.jsonl, columns: {id: id, text: question}}

  # Change your mind without tokenizing: keep the English documents, and train on the longest of them twice.
  - type: reindex
    name: english
    input: clean
    where: {language: en}
    repeat:
      - {where: {tokens: {top: 25%}}, times: 2}

  # Go on from step 2 of a Megatron run on `mix`, with the tokens that it has not seen, in longer samples.
  - type: read-dataset
    name: anneal
    input: clean
    after: {mixture: mix, samples: 16, replay: megatron}
    sequence_length: 128
    token_budget: 1024
    global_batch_size: 8

  # Join scores that were made later, by id. No token is touched.
  - type: annotate
    input: corpus
    path: data/scores.csv
    attributes: [variety]

  # Bring in tokens that are already on disk: here a bare file with no index.
  - type: open
    path: data/tokens.bin
    dtype: uint16
    tokenizer: data/tokenizer

  # Find its documents again, by their end markers.
  - type: resegment
    name: recovered
    by: token

  # Move a corpus to another tokenizer without its source: turn it into rows again, and tokenize those.
  - type: decode
    input: clean
  - type: tokenize
    tokenizer: data/fim-tokenizer
  - type: write-shard
    name: retokenized

  # Read conversations.
  - type: source
    path: data/chat.jsonl
    columns: {id: id, messages: messages, tools: tools}

  # Apply the chat template, and mask all but the assistant's turns.
  - type: tokenize
    tokenizer: data/tokenizer

  # Loss masks need Fast-LLM's format, so that is what this writes.
  - type: write-shard
    name: chat

  # Write them as Parquet, with the masks as labels, for TRL or Axolotl.
  - type: export
