"""gigatoken by itself, which encodes into memory and writes nothing: bare_engine.py CORPUS TOKENIZER"""

import sys

import gigatoken


def main(corpus: str, tokenizer: str) -> None:
    documents = gigatoken.Tokenizer(tokenizer).encode_files(gigatoken.JsonlFileSource([corpus], field="text"))
    print(len(documents), "documents")


if __name__ == "__main__":
    main(*sys.argv[1:])
