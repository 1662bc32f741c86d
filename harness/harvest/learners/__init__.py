"""This package has the search methods that know no subject."""
