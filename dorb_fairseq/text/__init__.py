"""Facts about plain text that readers, vocabularies and rewards all need."""
