"""datatrove, with one task and one input file for each core: datatrove_megatron.py FOLDER TOKENIZER EOS CORES"""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import MegatronDocumentTokenizer

BATCH_SIZE = 1000  # documents; as fast as the default of 10,000, in less memory


def main(folder: str, tokenizer: str, eos: str, cores: str) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the tasks already fill the cores
    writer = MegatronDocumentTokenizer("tokens", tokenizer_name_or_path=tokenizer, eos_token=eos, batch_size=BATCH_SIZE)
    pipeline = [JsonlReader(folder), writer]
    LocalPipelineExecutor(pipeline, tasks=int(cores), logging_dir="logs", start_method="fork").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
