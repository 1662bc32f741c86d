"""The one reader of users' tables.

`sources` turns a file into blocks of lines, and `reader` turns those into a `Table`. To get at its
contents, `columns` finds the column for a role, `units` knows what a heading's unit means, and
`durations` and `dates` read times. `quoting` says how much of a file a message may show.
"""
