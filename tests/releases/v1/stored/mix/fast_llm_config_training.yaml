config:
  type: memmap
  path: links/masked__masked_00000.fast_llm_dataset
metadata:
  num_tokens: 12
