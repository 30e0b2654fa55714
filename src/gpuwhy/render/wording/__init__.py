"""Words and table cells that text, Markdown and HTML have in common."""
