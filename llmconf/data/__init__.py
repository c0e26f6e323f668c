"""From users' tables to checked rows."""
