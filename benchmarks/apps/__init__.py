"""The apps that measured workers and web servers load."""
