"""Rewards that ask a frozen Hugging Face model. Only these need torch."""
