"""The models' flags. Those of the papers' models default to the papers' settings."""

from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import FairseqDataclass

from dorb_fairseq.flags import flag, with_default


@dataclass
class LstmConfig(FairseqDataclass):
    embed_dim: int = flag(256, "width of a word's embedding", 1)
    encoder_hidden_size: int = flag(256, "width of the encoder, both directions together", 2)
    encoder_layers: int = flag(2, "layers of the encoder", 1)
    decoder_hidden_size: int = flag(256, "width of the decoder", 1)
    decoder_layers: int = flag(2, "layers of the decoder", 1)
    dropout: float = flag(0.3, "dropout between layers", 0, 1)


@dataclass
class WebNlgConfig(LstmConfig):
    word_dropout: float = flag(
        0.1, "chance that a source's word is shown as unknown, which teaches copying", 0, 1
    )


@dataclass
class QuestionConfig(LstmConfig):
    embed_dim: int = with_default(LstmConfig, "embed_dim", 300)
    encoder_hidden_size: int = with_default(LstmConfig, "encoder_hidden_size", 600)
    decoder_hidden_size: int = with_default(LstmConfig, "decoder_hidden_size", 600)
    bert_model: str = flag(
        "google-bert/bert-base-uncased", "the frozen Hugging Face encoder, by name or folder"
    )
    answer_embed_dim: int = flag(4, "width of the answer tag's embedding", 1)
    pos_embed_dim: int = flag(16, "width of the part-of-speech embedding; 0 for none", 0)
    ner_embed_dim: int = flag(16, "width of the named-entity embedding; 0 for none", 0)


@dataclass
class PointerGeneratorConfig(FairseqDataclass):
    embed_dim: int = with_default(LstmConfig, "embed_dim", 128)
    encoder_hidden_size: int = with_default(LstmConfig, "encoder_hidden_size", 512)
    encoder_layers: int = with_default(LstmConfig, "encoder_layers", 1)
    decoder_hidden_size: int = with_default(LstmConfig, "decoder_hidden_size", 256)
    attention_dim: int = flag(512, "width of the attention's hidden layer", 1)
    dropout: float = with_default(LstmConfig, "dropout", 0.0)
    coverage_weight: float = flag(1.0, "weight of the coverage loss beside cross-entropy", 0)


@dataclass
class TopDownConfig(FairseqDataclass):
    embed_dim: int = with_default(LstmConfig, "embed_dim", 1000)
    decoder_hidden_size: int = flag(1000, "width of the attention LSTM and the language LSTM", 1)
    attention_dim: int = with_default(PointerGeneratorConfig, "attention_dim", 512)
    region_embed_dim: int = flag(0, "width that regions are projected to; 0 for no projection", 0)
    dropout: float = with_default(LstmConfig, "dropout", 0.5)


@dataclass
class HuggingFaceConfig(FairseqDataclass):
    hf_model: Optional[str] = flag(
        None, "a Hugging Face model, by name or folder; by default the --hf-tokenizer"
    )
    dropout: Optional[float] = flag(None, "replaces all of the model's own dropout rates", 0, 1)
    lora_rank: int = flag(0, "train only LoRA adapters of this rank; 0 trains all weights", 0)
    lora_alpha: Optional[int] = flag(
        None, "adapters scale by alpha / rank; by default twice the rank", 1
    )
    lora_modules: Optional[str] = flag(
        None,
        "comma-separated layers to adapt, such as q,v; by default all linear ones but the last",
    )
    hf_blueprint: Optional[str] = flag(
        None, "not to be set: with it, a checkpoint loads without --hf-model's files"
    )
