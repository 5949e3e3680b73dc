"""Static HTML for notebooks, and tables for terminals. Each `render_*` function of `views` returns a full output."""
