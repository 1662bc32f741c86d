"""Search methods that know no subject."""
