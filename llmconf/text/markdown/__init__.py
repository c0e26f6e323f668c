"""Long answers as Markdown: their blocks and sentences, what leans on what, and edits that leave them well-formed."""
