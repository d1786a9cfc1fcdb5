"""The reports' charts, as SVG."""
