"""Local models through transformers. Importing a module of this folder imports torch."""
