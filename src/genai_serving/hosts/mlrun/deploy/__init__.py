"""What makes a function, and sends it to a cluster."""
