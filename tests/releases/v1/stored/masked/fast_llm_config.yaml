config:
  type: memmap
  path: masked_00000.fast_llm_dataset
metadata:
  num_tokens: 12
  tokens:
    data_type: uint16
    num_documents: 3
    num_tokens: 12
  loss_masking_spans:
    num_documents: 3
    num_ranges: 2
