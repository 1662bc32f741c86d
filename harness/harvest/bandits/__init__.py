"""Off-policy evaluation and learning, for any system's logged decisions."""
