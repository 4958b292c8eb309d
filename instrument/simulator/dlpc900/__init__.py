"""A strict byte-level DLPC900 emulator. It shares no code with the driver that it tests."""
