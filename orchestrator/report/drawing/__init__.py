"""The plotly parts that all figures share."""
