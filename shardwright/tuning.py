"""The sizes of batches, blocks and tasks. None of them changes a dataset's bytes.

Code reads each as `tuning.NAME` where it is used, so that a test can shrink it and reach every edge with little data.
"""

# Indexes and tokens
INDEX_CHUNK = 1 << 16  # entries at a time: enough to hide Python, few enough to stay in the processor's cache
PIECES_AT_ONCE = 1 << 17  # pieces that are cut at a time
SHARD_BATCH_BYTES = 1 << 20  # stays in the processor's cache; 4 MB batches scan a third slower
TOKEN_BLOCK = 1 << 19  # tokens read at a time; larger blocks cost more in page faults than they save
LAZY_BATCH_TOKENS = 1 << 23  # in one `LazyDocuments`, which bounds its sequences and spans too
COLUMN_BYTES = 1 << 21  # a column that is larger spills to disk
SMALLEST_SCAN_BYTES = 64 << 20  # `validate` cuts no shard into smaller tasks

# Storage
GATHER_WINDOW_BYTES = 1 << 22  # reads that lie this close may share a request
MAX_MAPPINGS = 8192  # mapped files; Linux allows a process 65,530

# Sources and tokenizers
HUB_REQUEST_BYTES = 32 << 20  # and about the size of a hub file's units: the hub limits requests, not bytes
MAX_ROW_BYTES = 512 << 20  # a longer row is refused
IDS_AT_ONCE = 1 << 14  # of `exclude_ids`, that are Python objects at one time while it is read
FAST_ENGINE_CHARACTERS = 1 << 20  # a longer text reaches the engine in pieces
REFERENCE_ENGINE_CHARACTERS = 1 << 15  # likewise, for `tokenizers`
MEMORY_CHECK_CHARACTERS = 1_048_576  # between two looks at the process's size
RELOAD_CHARACTERS = 67_108_864  # between reloads of the engine, where that size can't be read

# The shard writer
INCREMENT_TOKENS = 1 << 25  # of stored documents, copied by one task
SHUFFLE_BATCH_DOCUMENTS = 1 << 17  # gathered from all shards at a time
MOST_SHARDS = 250_000  # each is three files while it is built, so that no folder gets a million
PART_READ_BYTES = 1 << 22  # smaller blocks are slower to write: the kernel caches them in smaller pieces
OUTLINE_DOCUMENTS = 1 << 16  # about, in one outline of a part
SMALL_FILE_SHARE = 0.01  # of a source's bytes: such a file is cheap to hash again, so the journal omits its digests
CUSTOM_STEP_TOKENS = 1 << 19  # of stored documents, in one task of a custom step, which may be slow
DECODED_TOKENS = 1 << 22  # of stored documents, in one task that decodes and tokenizes them with no custom step

# Index steps
TABLE_UNIT_BYTES = 16 << 20  # of the table that `annotate` reads, in one task
SCAN_DOCUMENTS = 1 << 20  # in one task of a scan
SORT_RECORDS = 1 << 20  # in one task of a sort
SORT_FAN_IN = 64  # sorted inputs that one task merges
MINHASH_TOKENS = 1 << 24  # about, in one task of `deduplicate` that hashes documents
MINHASH_DOCUMENTS = 1 << 17  # at most, in such a task
COMPARED_PAIRS = 1 << 16  # candidates in one task that compares them
COMPARED_TOKENS = 1 << 18  # of pairs that are compared at a time
HISTOGRAM_BITS = 12  # of a key, settled by each round of the search for a cut-off

# Words
WORD_BLOCK_TOKENS = 1 << 17  # whose words are hashed at a time; smaller blocks lose to the cost of a call
WORD_SCAN_TOKENS = 1 << 24  # about, in one task of `decontaminate`
NGRAMS_AT_ONCE = 1 << 16  # that are looked up among the items of benchmarks, or compared word by word
PHRASE_BYTES = 1 << 20  # of joined tokens whose words are remembered; then the table starts anew

# Reading
ENTRIES_CHECKED_ON_OPENING = 1 << 22  # each later shard is checked before its first use
REPLAY_TABLE_BYTES = 1 << 30  # of the tables that Megatron's replay keeps
EPOCH_BATCH_SEQUENCES = 128  # that a loop over an epoch loads together
EPOCH_BATCH_TOKENS = 1 << 19  # if they hold more, they are loaded one by one
SEARCH_BLOCK_TOKENS = 1 << 22  # searched at a time: few are candidates, so a smaller block is mostly overhead
SEARCH_PIECE_TOKENS = 1 << 18  # a longer document is searched in pieces of this size
SEARCH_BYTES = 64 << 20  # about, of tokens in one task of `search`
SEARCH_DOCUMENTS = 1 << 14  # at most, in such a task, since its result may list them all

# Trainer configs
FAST_LLM_SHUFFLED_DOCUMENTS = 1 << 25  # in shards that Fast-LLM shuffles as one, which it does in a GPU's memory

# Copying to a bucket
UPLOAD_PART_BYTES = 32 << 20  # in one request; S3 takes no part below 5 MiB
DUPLICATED_PART_BYTES = 1 << 30  # that one request copies within a bucket; S3 allows 5 GiB

# Planning
LOGIN_NODE_BYTES = 10**9  # what `plan` may hash where the work belongs on a cluster
