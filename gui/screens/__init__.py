"""One module per screen. A screen displays a controller's state and forwards user input to it."""
