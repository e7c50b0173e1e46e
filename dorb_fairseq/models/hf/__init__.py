"""Pretrained models of transformers as fairseq models: `hf_seq2seq` and `hf_causal`."""
