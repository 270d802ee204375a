"""Growing tables: an index from ids to slots, the rows in those slots, and how a new row starts."""
