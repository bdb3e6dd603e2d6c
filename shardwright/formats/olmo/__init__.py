"""The files of OLMo and Dolma: bare tokens in a `.npy`, and a row for each document in a `.csv.gz`."""
