"""The replay of a balancer and its servers."""
