"""Text to token IDs, always those of Hugging Face `tokenizers`."""
