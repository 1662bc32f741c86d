"""Starts real servers and puts them under load."""
