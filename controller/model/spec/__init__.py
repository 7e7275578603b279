"""The typed specs. Every field of every kind is declared here, once; validation, docs and digests are derived."""
