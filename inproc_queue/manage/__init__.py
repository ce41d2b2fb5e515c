"""What an operator sees and does. The dashboard, its JSON API and the command line are three faces of this."""
