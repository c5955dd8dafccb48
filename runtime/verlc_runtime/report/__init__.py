"""Reports on one run or several, as a page and as Markdown. Nothing here loads torch."""
