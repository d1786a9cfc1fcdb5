"""Files as tables of cells, and the dates, numbers and names in them."""
