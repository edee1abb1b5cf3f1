"""What the service and its client say to each other, apart from cases. Nothing here knows of HTTP or SQL."""
