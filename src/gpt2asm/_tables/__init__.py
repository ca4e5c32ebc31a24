"""Users' rows: texts in from their files, and scores out as tables or as a page."""
