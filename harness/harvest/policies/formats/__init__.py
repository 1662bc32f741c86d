"""What a policy file may hold, one module for each system."""
