"""The policy file, its interpreters and the catalogue of named policies."""
