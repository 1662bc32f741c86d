"""SMALL: load indices, and policies that move jobs between sites."""
