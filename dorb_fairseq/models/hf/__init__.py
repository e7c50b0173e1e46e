"""`--arch hf_seq2seq`: a pretrained encoder-decoder of transformers as a fairseq model."""
