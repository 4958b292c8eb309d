"""What an operator can do, free of any user interface: the CLI and the GUI call these."""
