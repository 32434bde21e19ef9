"""Which views a report has, and the HTML page that holds them."""
