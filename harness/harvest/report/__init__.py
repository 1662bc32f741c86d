"""This package draws tables, plots and the HTML page."""
