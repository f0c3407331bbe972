"""A fit: the record of what was learned, the driver that makes one, and what it gives for rows."""
