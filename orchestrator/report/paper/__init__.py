"""What goes into a paper: tables as Markdown and LaTeX, and single figures."""
